#include "reference/base/pages.h"

#include <malloc.h>
#include <stdint.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

void ls_keep_freed_memory(void) {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 512 << 20);
#endif
}

void ls_return_freed_memory(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void ls_join_freed_blocks(void) {
#ifdef __GLIBC__
    mallopt(M_MXFAST, 0);
#endif
}

void ls_advise_pages(void *memory, size_t bytes, bool dense) {
    if (bytes < 2 * (size_t)HUGE_PAGE)
        return;
    const size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
    madvise((char *)memory + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE,
            dense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

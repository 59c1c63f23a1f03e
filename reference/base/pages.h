/* How the process takes memory from the kernel, and gives it back. These are only advice:
 * they change the time and memory that a run takes, and nothing else. */
#ifndef LS_BASE_PAGES_H
#define LS_BASE_PAGES_H

#include <stdbool.h>
#include <stddef.h>

/* A step frees and allocates the same buffers over and over. By default glibc hands them back to
 * the kernel, and every reuse then pays a fault per page. From now on the process keeps those under
 * 32 MiB; larger ones would leave holes that add up to more than a run needs. */
void ls_keep_freed_memory(void);
/* Hands back what was kept. */
void ls_return_freed_memory(void);
/* From now on a small block joins its neighbours when it is freed. By default glibc does that
 * later, for all at once, when a large tree of them has long left the cache. */
void ls_join_freed_blocks(void);
/* A large block that will be written densely is best faulted in by huge pages, and a sparse one by
 * small pages. */
void ls_advise_pages(void *memory, size_t bytes, bool dense);

#endif

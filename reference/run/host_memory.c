#include "reference/run/host_memory.h"

#include "reference/base/error.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

static void *allocate(ls_device *device, int rank, size_t bytes, ls_error *error) {
    (void)device;
    void *address = malloc(bytes > 0 ? bytes : 1);
    if (!address)
        ls_error_set(error, LS_FAILED, "out of memory: rank %d asked for %zu bytes", rank, bytes);
    return address;
}

static void release(ls_device *device, int rank, void *address) {
    (void)device, (void)rank;
    free(address);
}

static bool copy(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                 ls_error *error) {
    (void)device, (void)rank, (void)error;
    if (bytes > 0)
        memcpy(to, from, bytes);
    return true;
}

static bool finish(ls_device *device, ls_error *error) {
    (void)device, (void)error;
    return true;
}

/* A step frees and allocates the same large buffers over and over. By default glibc hands them
 * back to the kernel, and every reuse then pays a fault per page. This holds for the process. */
static void keep_freed_memory(void) {
#ifdef __GLIBC__
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 512 << 20);
#endif
}

void ls_use_host_memory(ls_device *device) {
    keep_freed_memory();
    device->allocate = allocate;
    device->release = release;
    device->upload = copy;
    device->download = copy;
    device->finish = finish;
}

bool ls_uses_host_memory(const ls_device *device) {
    return device->allocate == allocate;
}

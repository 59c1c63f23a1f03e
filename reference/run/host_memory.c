#include "reference/run/host_memory.h"

#include "reference/base/error.h"
#include "reference/base/pages.h"

#include <stdlib.h>
#include <string.h>

static void *allocate(ls_device *device, int rank, size_t bytes, ls_error *error) {
    (void)device;
    void *address = malloc(bytes > 0 ? bytes : 1);
    if (address)
        ls_advise_pages(address, bytes, true);
    else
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

void ls_use_host_memory(ls_device *device) {
    ls_keep_freed_memory();
    device->allocate = allocate;
    device->release = release;
    device->upload = copy;
    device->download = copy;
    device->finish = finish;
}

bool ls_uses_host_memory(const ls_device *device) {
    return device->allocate == allocate;
}

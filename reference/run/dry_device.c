#include "reference/run/dry_device.h"

#include "reference/base/error.h"

#include <stdlib.h>

/* Any address will do, since nothing is ever read or written there. */
static void *allocate(ls_device *device, int rank, size_t bytes, ls_error *error) {
    (void)rank, (void)bytes, (void)error;
    return device;
}

static void release(ls_device *device, int rank, void *address) {
    (void)device, (void)rank, (void)address;
}

static bool copy(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                 ls_error *error) {
    (void)device, (void)rank, (void)to, (void)from, (void)bytes, (void)error;
    return true;
}

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    (void)device, (void)rank, (void)call, (void)error;
    return true;
}

static bool run_collective(ls_device *device, const ls_collective *collective, ls_error *error) {
    (void)device, (void)collective, (void)error;
    return true;
}

static bool finish(ls_device *device, ls_error *error) {
    (void)device, (void)error;
    return true;
}

static void close_device(ls_device *device) {
    free(device);
}

ls_device *ls_open_dry_device(ls_error *error) {
    ls_device *device = malloc(sizeof *device);
    if (!device)
        return ls_no_memory(error);
    *device = (ls_device){.name = "dry",
                          .allocate = allocate,
                          .release = release,
                          .upload = copy,
                          .download = copy,
                          .run = run,
                          .collective = run_collective,
                          .finish = finish,
                          .close = close_device};
    return device;
}

bool ls_is_dry_device(const ls_device *device) {
    return device->allocate == allocate;
}

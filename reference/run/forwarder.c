#include "reference/run/forwarder.h"

#include <string.h>

static ls_device *inner(ls_device *device) {
    return ((ls_forwarder *)device)->inner;
}

static const ls_property *describe(ls_device *device) {
    return inner(device)->describe(inner(device));
}

static void *allocate(ls_device *device, int rank, size_t bytes, ls_error *error) {
    return inner(device)->allocate(inner(device), rank, bytes, error);
}

static void release(ls_device *device, int rank, void *address) {
    inner(device)->release(inner(device), rank, address);
}

static bool upload(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                   ls_error *error) {
    return inner(device)->upload(inner(device), rank, to, from, bytes, error);
}

static bool download(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                     ls_error *error) {
    return inner(device)->download(inner(device), rank, to, from, bytes, error);
}

static bool finish(ls_device *device, ls_error *error) {
    return inner(device)->finish(inner(device), error);
}

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    return inner(device)->run(inner(device), rank, call, error);
}

static bool run_collective(ls_device *device, const ls_collective *collective, ls_error *error) {
    return inner(device)->collective(inner(device), collective, error);
}

void ls_forward(ls_forwarder *forwarder, ls_device *inner, const ls_extension *extension) {
    forwarder->inner = inner;
    forwarder->device = (ls_device){.name = inner->name,
                                    .gpu = inner->gpu,
                                    .simulated = inner->simulated,
                                    .liberties = inner->liberties,
                                    .describe = inner->describe ? describe : NULL,
                                    .allocate = allocate,
                                    .release = release,
                                    .upload = upload,
                                    .download = download,
                                    .run = run,
                                    .collective = inner->collective ? run_collective : NULL,
                                    .finish = finish,
                                    .extension = extension};
}

bool ls_device_has(const ls_device *device, const char *feature) {
    const char *const *name = device->extension ? device->extension->features : NULL;
    while (name && *name && strcmp(*name, feature) != 0)
        name++;
    return name && *name;
}

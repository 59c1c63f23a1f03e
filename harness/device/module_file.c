#include "harness/device/module_file.h"

#include "kernels/module.h"
#include "reference/base/arena.h"
#include "reference/run/forwarder.h"

#include <errno.h>
#include <limits.h>
#include <sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    ls_forwarder forwarder;
    char path[PATH_MAX], bytes[24], hash[SHA256_DIGEST_STRING_LENGTH];
    ls_arena description;
} module_file;

/* The file's properties come first, so that the module's own cannot take their place. */
static const ls_property *describe(ls_device *device) {
    module_file *self = (module_file *)device;
    ls_device *inner = self->forwarder.inner;
    const ls_property file[] = {
        {"module_path", self->path}, {"module_bytes", self->bytes}, {"module_sha256", self->hash}};
    const ls_property *own = inner->describe ? inner->describe(inner) : NULL;
    int count = 0;
    while (own && own[count].key)
        count++;
    ls_arena_free(&self->description);
    ls_property *all = LS_NEW(&self->description, ls_property, LS_LENGTH(file) + count + 1);
    for (int i = 0; all && i < LS_LENGTH(file) + count; i++)
        all[i] = i < LS_LENGTH(file) ? file[i] : own[i - LS_LENGTH(file)];
    return all;
}

static void close_device(ls_device *device) {
    module_file *self = (module_file *)device;
    self->forwarder.inner->close(self->forwarder.inner);
    ls_arena_free(&self->description);
    free(self);
}

static bool identify(module_file *self, const char *path, ls_error *error) {
    struct stat status;
    if (!realpath(path, self->path) || stat(self->path, &status) != 0 ||
        (S_ISREG(status.st_mode) && !SHA256File(self->path, self->hash)))
        return ls_fail(error, LS_INVALID, "cannot open %s: %s", path, strerror(errno));
    snprintf(self->bytes, sizeof self->bytes, "%lld", (long long)status.st_size);
    return true;
}

ls_device *ls_open_module_file(const char *path, const ls_device_config *config, ls_error *error) {
    module_file *self = calloc(1, sizeof *self);
    ls_device *device = (self || ls_out_of_memory(error)) && identify(self, path, error)
                            ? ls_open_module(path, config, error)
                            : NULL;
    if (!device) {
        free(self);
        return NULL;
    }
    ls_forward(&self->forwarder, device, device->extension);
    self->forwarder.device.describe = describe;
    self->forwarder.device.close = close_device;
    return &self->forwarder.device;
}

#include "kernels/module.h"

#include "reference/base/error.h"
#include "reference/graph/op.h"
#include "reference/run/forwarder.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_elf(const char *path) {
    char magic[SELFMAG];
    FILE *file = fopen(path, "rb");
    const bool read = file && fread(magic, 1, SELFMAG, file) == SELFMAG;
    if (file)
        fclose(file);
    return read && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

static bool load(const char *path, const ls_module **module, ls_extender **extend,
                 ls_error *error) {
    char absolute[PATH_MAX]; /* dlopen would look for a bare name among the system's libraries */
    if (!realpath(path, absolute))
        return ls_fail(error, LS_INVALID, "cannot open %s: %s", path, strerror(errno));
    if (!is_elf(absolute))
        return ls_fail(error, LS_INVALID, "%s is not a readable shared object", path);
    void *library = dlopen(absolute, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return ls_fail(error, LS_UNAVAILABLE, "cannot load %s: %s", path, dlerror());
    *module = dlsym(library, "lockstep_module");
    if (!*module)
        return ls_fail(error, LS_INVALID,
                       "%s is not a device module: it exports no lockstep_module", path);
    *extend = (ls_extender *)dlsym(library, "lockstep_extend");
    if ((*module)->version < 1 || (*module)->version > LS_DEVICE_VERSION)
        return ls_fail(error, LS_INVALID,
                       "%s was built for version %d of the device interface, but this lockstep has "
                       "version %d: rebuild it against this lockstep's <lockstep/device.h>",
                       path, (*module)->version, LS_DEVICE_VERSION);
    return (*module)->open || ls_fail(error, LS_INVALID, "%s: lockstep_module.open is NULL", path);
}

static const char *missing_member(const ls_device *device) {
    const struct {
        const char *name;
        bool present;
    } members[] = {
        {"name", device->name},     {"allocate", device->allocate}, {"release", device->release},
        {"upload", device->upload}, {"download", device->download}, {"run", device->run},
        {"finish", device->finish}, {"close", device->close},
    };
    for (int index = 0; index < LS_LENGTH(members); index++)
        if (!members[index].present)
            return members[index].name;
    return NULL;
}

/* A module's ls_device ends where its version of the header ended, so lockstep uses its own. */
typedef struct {
    ls_forwarder forwarder;
    ls_extension extension;
} module_device;

static void close_module(ls_device *device) {
    ls_device *inner = ((ls_forwarder *)device)->inner;
    inner->close(inner);
    free(device);
}

/* A module that was built before an op existed may take it for another, or crash on it. */
static bool expect_named(const ls_device *device, const char *op, ls_error *error) {
    const ls_op_def *def = ls_find_op(op);
    return !def || !(def->flags & LS_OP_FEATURE) || ls_device_has(device, op) ||
           ls_fail(error, LS_UNSUPPORTED, "%s does not name %s among its features", device->name,
                   op);
}

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    ls_device *inner = ((ls_forwarder *)device)->inner;
    return expect_named(device, call->op, error) && inner->run(inner, rank, call, error);
}

static bool run_collective(ls_device *device, const ls_collective *call, ls_error *error) {
    ls_device *inner = ((ls_forwarder *)device)->inner;
    return expect_named(device, call->op, error) && inner->collective(inner, call, error);
}

static ls_device *wrap(ls_device *device, ls_extender *extend, ls_error *error) {
    module_device *self = calloc(1, sizeof *self);
    if (!self) {
        device->close(device);
        return ls_no_memory(error);
    }
    const ls_extension *told = extend ? extend(device) : NULL;
    if (told)
        memcpy(&self->extension, told, told->size < sizeof *told ? told->size : sizeof *told);
    ls_forward(&self->forwarder, device, &self->extension);
    self->forwarder.device.run = run;
    self->forwarder.device.collective = device->collective ? run_collective : NULL;
    if (!ls_device_has(&self->forwarder.device, "scaled_matmul")) { /* these were padding once */
        self->forwarder.device.liberties.fp8_sum_bits = 0;
        self->forwarder.device.liberties.fp8_sum_span = 0;
    }
    self->forwarder.device.close = close_module;
    return &self->forwarder.device;
}

ls_device *ls_open_module(const char *path, const ls_device_config *config, ls_error *error) {
    const ls_module *module = NULL;
    ls_extender *extend = NULL;
    if (!load(path, &module, &extend, error))
        return NULL;
    ls_error_set(error, LS_FAILED, "%s did not open, and did not say why", path);
    ls_device *device = module->open(config, error);
    if (!device)
        return NULL;
    const char *missing = missing_member(device);
    if (!missing) {
        *error = (ls_error){LS_OK};
        return wrap(device, extend, error);
    }
    ls_error_set(error, LS_INVALID, "%s: its device leaves `%s` NULL", path, missing);
    if (device->close)
        device->close(device);
    return NULL;
}

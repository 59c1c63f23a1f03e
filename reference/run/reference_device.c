#include "reference/run/reference_device.h"

#include "reference/run/host_memory.h"

#include <stdlib.h>

typedef struct {
    ls_device device;
    ls_evaluation evaluation;
} reference_device;

ls_evaluation *ls_reference_evaluation(ls_device *device) {
    return &((reference_device *)device)->evaluation;
}

static const ls_property *describe(ls_device *device) {
    static const ls_property properties[] = {
        {"arithmetic", "f64, rounded once for each output"},
        {NULL, NULL},
    };
    (void)device;
    return properties;
}

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    (void)rank;
    return ls_evaluate(call, ls_reference_evaluation(device), error);
}

static bool run_collective(ls_device *device, const ls_collective *collective, ls_error *error) {
    return ls_evaluate_collective(collective, ls_reference_evaluation(device), error);
}

static void close_device(ls_device *device) {
    free(device);
}

ls_device *ls_open_reference_device(const ls_device_config *config, ls_error *error) {
    if (config && config->n_options > 0)
        return ls_fail_null(error, LS_INVALID, "the reference device has no option '%s'",
                            config->options[0].key);
    static const ls_extension extension = {sizeof extension, .features = ls_dtype_names};
    reference_device *self = calloc(1, sizeof *self);
    if (!self)
        return ls_no_memory(error);
    self->device = (ls_device){.name = "reference",
                               .describe = describe,
                               .run = run,
                               .collective = run_collective,
                               .close = close_device,
                               .extension = &extension};
    ls_use_host_memory(&self->device);
    self->evaluation = (ls_evaluation){LS_NEAREST, &self->device.liberties};
    return &self->device;
}

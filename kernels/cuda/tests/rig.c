#include "kernels/cuda/tests/rig.h"

#include "reference/ops/evaluate.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 8 };

void *rig_symbol(const char *module, const char *name) {
    char path[4096];
    ck_assert_ptr_nonnull(getenv("LOCKSTEP_BUILD"));
    snprintf(path, sizeof path, "%s/kernels/cuda/%s", getenv("LOCKSTEP_BUILD"), module);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    ck_assert_msg(library, "%s", dlerror());
    return dlsym(library, name);
}

ls_device *rig_try_open(const char *module, const char *options, const ls_device_config *config,
                        ls_error *error) {
    char text[256], *rest;
    const ls_module *entry = rig_symbol(module, "lockstep_module");
    ck_assert(entry && entry->version == LS_DEVICE_VERSION);

    ls_property pairs[MAX_OPTIONS];
    ls_device_config own =
        config ? *config : (ls_device_config){.only_rank = -1, .timeout_seconds = 200};
    own.options = pairs;
    snprintf(text, sizeof text, "%s", options);
    for (char *pair = strtok_r(text, " ", &rest); pair; pair = strtok_r(NULL, " ", &rest)) {
        const char *key = strsep(&pair, "=");
        pairs[own.n_options++] = (ls_property){key, pair};
    }
    return entry->open(&own, error);
}

ls_device *rig_open(const char *module, const char *options) {
    ls_error error;
    ls_device *device = rig_try_open(module, options, NULL, &error);
    ck_assert_ok(device, error);
    return device;
}

void rig_expect_property(ls_device *device, const char *key, const char *text) {
    const ls_property *property = device->describe(device);
    while (property->key && strcmp(property->key, key) != 0)
        property++;
    ck_assert_msg(property->key, "no property %s", key);
    ck_assert_msg(strstr(property->value, text), "%s is '%s', without '%s'", key, property->value,
                  text);
}

ls_sample rig_sample(const char *op, ls_args args, int n_inputs, const ls_type *inputs) {
    ls_sample sample = {.n_inputs = n_inputs, .args = args};
    for (int i = 0; i < n_inputs; i++)
        sample.inputs[i] = inputs[i].dtype == LS_I64
                               ? (ls_sample_input){inputs[i], LS_DRAW_WHOLE, 0, 40}
                               : (ls_sample_input){inputs[i]};
    ls_error error;
    const ls_signature signature = {n_inputs, inputs, &args};
    ck_assert_ok(ls_infer(ls_find_op(op), &signature, false, &sample.outputs, &error), error);
    return sample;
}

static size_t shift(const rig *setup, const ls_type *type) {
    return setup->shifted ? ls_dtype_size(type->dtype) : 0;
}

static bool put(const rig *setup, int rank, const ls_tensor *host, ls_tensor *copy,
                ls_error *error) {
    const size_t bytes = ls_bytes(&host->type), offset = shift(setup, &host->type);
    char *address = setup->device->allocate(setup->device, rank, offset + bytes, error);
    *copy = (ls_tensor){host->type, address ? address + offset : NULL};
    return address &&
           setup->device->upload(setup->device, rank, copy->data, host->data, bytes, error);
}

/* Filled with NaNs, since the device's pool may hand out an earlier, correct result. */
static bool put_output(const rig *setup, int rank, const ls_type *type, ls_tensor *host,
                       ls_tensor *copy, ls_arena *arena, ls_error *error) {
    if (!ls_tensor_new(host, type, arena, error))
        return false;
    memset(host->data, 0xff, ls_bytes(type));
    return put(setup, rank, host, copy, error);
}

static void drop(const rig *setup, int rank, const ls_tensor *copy) {
    if (copy->data)
        setup->device->release(setup->device, rank, (char *)copy->data - shift(setup, &copy->type));
}

static bool get(const rig *setup, int rank, const ls_tensor *host, const ls_tensor *copy,
                ls_error *error) {
    return setup->device->download(setup->device, rank, host->data, copy->data,
                                   ls_bytes(&host->type), error);
}

static ls_evaluation new_audit(const rig *setup) {
    return (ls_evaluation){.mode = LS_AUDIT,
                           .liberties =
                               setup->liberties ? setup->liberties : &setup->device->liberties};
}

static bool is_right(const rig *setup, const ls_evaluation *audit, const char *op,
                     const ls_type *type, ls_error *error) {
    const ls_element *first = &audit->first;
    return audit->n_wrong == 0 ||
           ls_fail(
               error, LS_FAILED,
               "wrong %s of %s (seed %d, special %d): output %d[%lld] is %.17g, not %.17g +- %g",
               op, ls_type_text(type).text, (int)setup->seed, setup->special, first->output,
               (long long)first->index, first->got, first->want, first->bound);
}

bool rig_check_op(const rig *setup, const char *op, const ls_sample *sample, ls_error *error) {
    ls_device *device = setup->device;
    ls_arena arena = {0};
    const int n_inputs = sample->n_inputs, n_outputs = sample->outputs.count;
    /* Inputs, then outputs. */
    ls_tensor host[LS_MAX_SAMPLE_INPUTS + LS_MAX_OUTPUTS], copies[LS_LENGTH(host)] = {0};
    bool ok = ls_draw_sample(sample, setup->seed, setup->special, host, &arena, error);
    for (int i = 0; ok && i < n_inputs + n_outputs; i++)
        ok = i < n_inputs ? put(setup, 0, &host[i], &copies[i], error)
                          : put_output(setup, 0, &sample->outputs.types[i - n_inputs], &host[i],
                                       &copies[i], &arena, error);
    const ls_call call = {op, n_inputs, n_outputs, copies, copies + n_inputs, sample->args.attrs};
    ok = ok && device->run(device, 0, &call, error);
    for (int i = n_inputs; ok && i < n_inputs + n_outputs; i++)
        ok = get(setup, 0, &host[i], &copies[i], error);
    for (int i = 0; i < LS_LENGTH(copies); i++)
        drop(setup, 0, &copies[i]);
    const ls_call seen = {op, n_inputs, n_outputs, host, host + n_inputs, sample->args.attrs};
    ls_evaluation audit = new_audit(setup);
    ok = ok && device->finish(device, error) && ls_evaluate(&seen, &audit, error) &&
         is_right(setup, &audit, op, &host[0].type, error);
    ls_arena_free(&arena);
    return ok;
}

bool rig_check_collective(const rig *setup, const char *op, int size, ls_type type,
                          ls_error *error) {
    ls_device *device = setup->device;
    ls_arena arena = {0};
    const ls_sample sample = RIG_SAMPLE(op, RIG_INTS(LS_MESH_DP, size), type);
    const ls_type *result = &sample.outputs.types[0];
    ls_collective host = {op, size}, call = {op, size};
    bool ok = true;
    for (int rank = 0; ok && rank < size; rank++) {
        host.ranks[rank] = call.ranks[rank] = rank;
        call.inputs[rank].type = type;
        host.outputs[rank].type = call.outputs[rank].type = *result;
        ok = ls_draw_sample(&sample, setup->seed + rank, setup->special, &host.inputs[rank], &arena,
                            error);
        if (ok && (setup->only_rank == 0 || setup->only_rank == rank + 1))
            ok = put(setup, rank, &host.inputs[rank], &call.inputs[rank], error) &&
                 put_output(setup, rank, result, &host.outputs[rank], &call.outputs[rank], &arena,
                            error);
    }
    ok = ok && device->collective(device, &call, error);
    for (int rank = 0; rank < size; rank++) {
        /* The input is overwritten at once, as its next user might. */
        const ls_call spoil = {"fill", 0, 1, NULL, &call.inputs[rank]};
        if (ok && call.outputs[rank].data)
            ok = device->run(device, rank, &spoil, error) &&
                 get(setup, rank, &host.outputs[rank], &call.outputs[rank], error);
        drop(setup, rank, &call.inputs[rank]);
        drop(setup, rank, &call.outputs[rank]);
    }
    ls_evaluation audit = new_audit(setup);
    ok = ok && device->finish(device, error) && ls_evaluate_collective(&host, &audit, error) &&
         is_right(setup, &audit, op, &type, error);
    for (int rank = 1;
         ok && !setup->only_rank && !(ls_find_op(op)->flags & LS_OP_SCATTERS) && rank < size;
         rank++)
        ok = ls_first_difference(&host.outputs[0], &host.outputs[rank]) < 0 ||
             ls_fail(error, LS_FAILED, "wrong %s: ranks 0 and %d differ", op, rank);
    ls_arena_free(&arena);
    return ok;
}

/* Every call goes to the device first. If it answers LS_UNSUPPORTED, the inputs are downloaded, the
 * reference computes the outputs, and they are uploaded. The reference stands in, and not the cpu
 * device, because its results are correctly rounded and so lie within any device's liberties. The
 * judges therefore hold the device's own ops to its own liberties, and to nothing wider. */
#include "harness/device/borrower.h"

#include "reference/ops/evaluate.h"

#include <string.h>

static json_t *row_of(json_t **places, const char *op) {
    if (!*places)
        *places = json_object();
    if (!json_object_get(*places, op))
        json_object_set_new(*places, op, json_object());
    return json_object_get(*places, op);
}

static bool add_place(json_t **places, const char *op, const char *type, const char *place,
                      ls_error *error) {
    json_t *row = row_of(places, op);
    const char *before = json_string_value(json_object_get(row, type));
    return (before && place && strcmp(before, place) == 0) ||
           json_object_set_new(row, type, json_string(before ? "cpu; module" : place)) == 0 ||
           ls_out_of_memory(error);
}

bool ls_merge_places(json_t **places, json_t *more, ls_error *error) {
    const char *op = NULL, *type = NULL;
    json_t *row = NULL, *place = NULL;
    json_object_foreach(more, op, row) {
        json_object_foreach(row, type, place) {
            if (!add_place(places, op, type, json_string_value(place), error))
                return false;
        }
    }
    return true;
}

/* A call counts under the type of its first input, if that is floating, or else of its output. */
static bool note(ls_borrower *self, const char *op, const ls_tensor *input, const ls_tensor *output,
                 bool on_device, ls_error *error) {
    const ls_dtype dtype = (input && ls_is_float(input->type.dtype) ? input : output)->type.dtype;
    self->used_device |= on_device;
    self->used_cpu |= !on_device;
    return add_place(&self->places, op, ls_dtype_name(dtype), on_device ? "module" : "cpu", error);
}

static ls_tensor *host_tensors(const ls_tensor *like, int count, ls_arena *arena, ls_error *error) {
    ls_tensor *tensors = LS_NEW(arena, ls_tensor, count);
    for (int i = 0; tensors && i < count; i++) {
        tensors[i] = (ls_tensor){like[i].type, LS_NEW(arena, char, ls_bytes(&like[i].type))};
        tensors = tensors[i].data ? tensors : NULL;
    }
    if (!tensors)
        (void)ls_out_of_memory(error);
    return tensors;
}

static bool fetch(ls_device *device, int rank, const ls_tensor *to, const ls_tensor *from,
                  ls_error *error) {
    ls_error later;
    const bool ok =
        device->download(device, rank, to->data, from->data, ls_bytes(&to->type), error);
    return device->finish(device, ok ? error : &later) && ok;
}

static bool store(ls_device *device, int rank, const ls_tensor *to, const ls_tensor *from,
                  ls_error *error) {
    return device->upload(device, rank, to->data, from->data, ls_bytes(&to->type), error);
}

static bool borrow_op(ls_device *device, int rank, const ls_call *call, ls_arena *arena,
                      ls_error *error) {
    ls_call host = *call;
    host.inputs = host_tensors(call->inputs, call->n_inputs, arena, error);
    host.outputs = host_tensors(call->outputs, call->n_outputs, arena, error);
    bool ok = host.inputs && host.outputs;
    for (int i = 0; ok && i < call->n_inputs; i++)
        ok = fetch(device, rank, &host.inputs[i], &call->inputs[i], error);
    ok = ok && ls_evaluate(&host, &(ls_evaluation){LS_NEAREST, &(ls_liberties){0}}, error);
    for (int i = 0; ok && i < call->n_outputs; i++)
        ok = store(device, rank, &call->outputs[i], &host.outputs[i], error);
    return ok;
}

static bool borrow_collective(const ls_borrower *self, const ls_collective *call, ls_arena *arena,
                              ls_error *error) {
    ls_device *device = self->forwarder.inner;
    const size_t bytes = ls_bytes(&call->inputs[0].type);
    char *all = ls_arena_alloc(arena, (size_t)call->size, bytes);
    const ls_tensor *outputs = host_tensors(call->outputs, call->size, arena, error);
    bool ok = (all && outputs) || ls_out_of_memory(error);
    ls_collective host = *call;
    for (int i = 0; ok && i < call->size; i++) {
        host.inputs[i].data = all + (size_t)i * bytes;
        host.outputs[i] = outputs[i];
        if (call->inputs[i].data)
            ok = fetch(device, call->ranks[i], &host.inputs[i], &call->inputs[i], error) &&
                 (!self->peers || self->peers->gather(self->peers, call->ranks, call->size,
                                                      host.inputs[i].data, all, bytes, error));
    }
    ok = ok &&
         ls_evaluate_collective(&host, &(ls_evaluation){LS_NEAREST, &(ls_liberties){0}}, error);
    for (int i = 0; ok && i < call->size; i++)
        ok = !call->outputs[i].data ||
             store(device, call->ranks[i], &call->outputs[i], &outputs[i], error);
    return ok;
}

static bool run(ls_device *wrapper, int rank, const ls_call *call, ls_error *error) {
    ls_borrower *self = (ls_borrower *)wrapper;
    ls_device *device = self->forwarder.inner;
    ls_arena arena = {0};
    error->status = LS_FAILED;
    const bool on_device = device->run(device, rank, call, error);
    const bool ok = on_device || (error->status == LS_UNSUPPORTED &&
                                  borrow_op(device, rank, call, &arena, error));
    ls_arena_free(&arena);
    return ok && note(self, call->op, call->n_inputs > 0 ? call->inputs : NULL, call->outputs,
                      on_device, error);
}

static bool run_collective(ls_device *wrapper, const ls_collective *call, ls_error *error) {
    ls_borrower *self = (ls_borrower *)wrapper;
    ls_device *device = self->forwarder.inner;
    ls_arena arena = {0};
    error->status = device->collective ? LS_FAILED : LS_UNSUPPORTED;
    const bool on_device = device->collective && device->collective(device, call, error);
    const bool ok = on_device || (error->status == LS_UNSUPPORTED &&
                                  borrow_collective(self, call, &arena, error));
    ls_arena_free(&arena);
    return ok && note(self, call->op, call->inputs, call->outputs, on_device, error);
}

void ls_borrow_for(ls_borrower *self, ls_device *device) {
    ls_forward(&self->forwarder, device, device->extension);
    self->forwarder.device.run = run;
    self->forwarder.device.collective = run_collective;
}

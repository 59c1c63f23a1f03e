/* Every call goes to the device first. If it answers LS_UNSUPPORTED, the inputs are downloaded, the
 * reference computes the outputs, and they are uploaded. The reference stands in, and not the cpu
 * device, because its results are correctly rounded and so lie within any device's liberties. The
 * judges therefore hold the device's own ops to its own liberties, and to nothing wider. */
#include "harness/backend/borrower.h"

#include "harness/audit/op_call.h"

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

/* Fills in the inputs of the members that other processes run. */
static bool gather_inputs(ls_peers *peers, const ls_op_call *host, ls_arena *arena,
                          ls_error *error) {
    const size_t bytes = ls_bytes(&host->inputs[0].type);
    char *all = ls_arena_alloc(arena, (size_t)host->n_inputs, bytes);
    int own = 0;
    while (ls_is_absent(host, own))
        own++;
    const bool ok = all ? peers->gather(peers, host->ranks, host->n_inputs, host->inputs[own].data,
                                        all, bytes, error)
                        : ls_out_of_memory(error);
    for (int i = 0; ok && i < host->n_inputs; i++)
        memcpy(host->inputs[i].data, all + (size_t)i * bytes, bytes);
    return ok;
}

static bool borrow(const ls_borrower *self, const ls_op_call *call, ls_error *error) {
    ls_device *device = self->forwarder.inner;
    ls_arena arena = {0};
    ls_op_call host = *call;
    host.inputs = ls_tensors_like(call->inputs, call->n_inputs, &arena, error);
    host.outputs = ls_tensors_like(call->outputs, call->n_outputs, &arena, error);
    bool ok = host.inputs && host.outputs &&
              ls_download_tensors(device, call, host.inputs, call->inputs, call->n_inputs, error);
    ok = ls_settle(device, ok, error) &&
         (!call->absent || gather_inputs(self->peers, &host, &arena, error)) &&
         ls_evaluate_call(&host, &(ls_evaluation){LS_NEAREST, &(ls_liberties){0}}, error);
    for (int i = 0; ok && i < call->n_outputs; i++)
        ok = ls_is_absent(call, i) ||
             device->upload(device, ls_rank_of(call, i), call->outputs[i].data,
                            host.outputs[i].data, ls_bytes(&host.outputs[i].type), error);
    ls_arena_free(&arena);
    return ok;
}

/* A call counts under the type of its first input, if that is floating, or else of its output. */
static bool run_somewhere(ls_borrower *self, ls_op_call call, ls_error *error) {
    error->status = LS_FAILED;
    const bool on_device = ls_run_call(self->forwarder.inner, &call, error);
    if (!on_device && (error->status != LS_UNSUPPORTED || !borrow(self, &call, error)))
        return false;
    self->used_device |= on_device;
    self->used_cpu |= !on_device;
    const bool by_input = call.n_inputs > 0 && ls_is_float(call.inputs->type.dtype);
    const char *type = ls_dtype_name((by_input ? call.inputs : call.outputs)->type.dtype);
    return add_place(&self->places, call.def->name, type, on_device ? "module" : "cpu", error);
}

static bool run(ls_device *self, int rank, const ls_call *call, ls_error *error) {
    return run_somewhere((ls_borrower *)self, ls_op_call_of(ls_find_op(call->op), rank, call),
                         error);
}

static bool run_collective(ls_device *self, const ls_collective *call, ls_error *error) {
    return run_somewhere((ls_borrower *)self, ls_op_call_of_collective(ls_find_op(call->op), call),
                         error);
}

void ls_borrow_for(ls_borrower *self, ls_device *device) {
    ls_forward(&self->forwarder, device, device->extension);
    self->forwarder.device.run = run;
    self->forwarder.device.collective = run_collective;
}

/* Every call goes to the device first. If it answers LS_UNSUPPORTED, the inputs are downloaded, the
 * reference computes the outputs, and they are uploaded. The reference stands in, and not the cpu
 * device, because its results are correctly rounded and so lie within any device's liberties. The
 * judges therefore hold the device's own ops to its own liberties, and to nothing wider. */
#include "harness/backend/borrower.h"

#include "harness/base/json.h"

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
    LS_EACH_MEMBER(op, row, more) {
        LS_EACH_MEMBER(type, place, row) {
            if (!add_place(places, op, type, json_string_value(place), error))
                return false;
        }
    }
    return true;
}

/* A call counts under the type of its first input, if that is floating, or else of its output. */
static bool run_somewhere(ls_borrower *self, ls_op_call call, ls_error *error) {
    error->status = LS_FAILED;
    const bool on_device = ls_run_call(self->forwarder.inner, &call, error);
    if (!on_device && (error->status != LS_UNSUPPORTED ||
                       !ls_run_on_host(self->forwarder.inner, self->peers, &call, error)))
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

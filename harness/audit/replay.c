#include "harness/audit/replay.h"

#include "harness/audit/blame.h"

#include <string.h>

enum { MOST_PENDING_BYTES = 256 << 20 };

/* Elements are little-endian, as in safetensors. */
static inline uint64_t bits_at(const void *data, size_t size, int64_t index) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)data + (size_t)index * size, size);
    return bits;
}

static inline void add_sums(ls_fingerprint *print, const void *data, size_t size, int64_t count) {
    uint64_t sum = 0, moment = 0;
    for (int64_t i = count - 1; i >= 0; i--) {
        moment += sum;
        sum += bits_at(data, size, i);
    }
    print->sum = sum;
    print->moment = moment;
}

static ls_fingerprint take_fingerprint(const ls_tensor *tensor) {
    ls_fingerprint print = {ls_hash_tensor(0, tensor)};
    const int64_t count = ls_elements(&tensor->type);
    switch (ls_dtype_size(tensor->type.dtype)) { /* a constant size makes each load one move */
    case 1:
        add_sums(&print, tensor->data, 1, count);
        break;
    case 2:
        add_sums(&print, tensor->data, 2, count);
        break;
    case 4:
        add_sums(&print, tensor->data, 4, count);
        break;
    default:
        add_sums(&print, tensor->data, 8, count);
    }
    return print;
}

typedef struct {
    ls_watcher watcher;
    ls_recording *recording;
    int step;
    ls_tensor *pending; /* outputs whose downloads may not have ended */
    int n_pending;
    size_t pending_bytes;
    ls_arena arena; /* holds them */
} recorder;

static bool record_pending(recorder *self, ls_error *error) {
    ls_recording *recording = self->recording;
    for (int i = 0; i < self->n_pending; i++) {
        ls_fingerprint *items =
            ls_arena_grow(&recording->arena, recording->items, recording->count, sizeof *items);
        if (!items)
            return ls_out_of_memory(error);
        items[recording->count++] = take_fingerprint(&self->pending[i]);
        recording->items = items;
    }
    ls_arena_free(&self->arena);
    self->pending = NULL;
    self->n_pending = 0;
    self->pending_bytes = 0;
    return true;
}

static bool record_op_call(recorder *self, ls_device *device, int step, const ls_op_call *call,
                           ls_error *error) {
    const bool awaited = step != self->step; /* the executor ends each step with `finish` */
    self->step = step;
    if ((awaited || self->pending_bytes > MOST_PENDING_BYTES) &&
        !((awaited || device->finish(device, error)) && record_pending(self, error)))
        return false;
    const ls_tensor *copies = ls_tensors_like(call->outputs, call->n_outputs, &self->arena, error);
    if (!copies || !ls_run_call(device, call, error) ||
        !ls_download_tensors(device, call, copies, call->outputs, call->n_outputs, error))
        return false;
    for (int i = 0; i < call->n_outputs; i++) {
        if (ls_is_absent(call, i))
            continue;
        self->pending =
            ls_arena_grow(&self->arena, self->pending, self->n_pending, sizeof *self->pending);
        if (!self->pending)
            return ls_out_of_memory(error);
        self->pending[self->n_pending++] = copies[i];
        self->pending_bytes += ls_bytes(&copies[i].type);
    }
    return true;
}

static bool record_call(ls_watcher *watcher, ls_device *device, const ls_point *point,
                        const ls_call *device_call, ls_error *error) {
    const ls_op_call call = ls_op_call_of(point->op->def, point->rank, device_call);
    return record_op_call((recorder *)watcher, device, point->step, &call, error);
}

static bool record_collective(ls_watcher *watcher, ls_device *device, const ls_point *point,
                              const ls_collective *collective, ls_error *error) {
    const ls_op_call call = ls_op_call_of_collective(point->op->def, collective);
    return record_op_call((recorder *)watcher, device, point->step, &call, error);
}

ls_trace *ls_record_run(const ls_target *target, const ls_job *job, ls_recording *recording,
                        ls_error *error) {
    recorder self = {{record_call, record_collective}, recording};
    ls_trace *trace = ls_run_watched(target, job, &self.watcher, error);
    if (trace && !record_pending(&self, error)) {
        ls_trace_free(trace);
        trace = NULL;
    }
    ls_arena_free(&self.arena);
    return trace;
}

/* If changing one element turns `tensor` into the one that left `wanted`, does so and returns its
 * index; else -1. */
static int64_t restore_element(const ls_tensor *tensor, const ls_fingerprint *wanted) {
    const ls_fingerprint own = take_fingerprint(tensor);
    const uint64_t change = wanted->sum - own.sum, moment = wanted->moment - own.moment;
    const size_t size = ls_dtype_size(tensor->type.dtype);
    const int64_t count = ls_elements(&tensor->type);
    int64_t index = 0;
    while (index < count && (uint64_t)index * change != moment)
        index++;
    if (index == count)
        return -1;
    const uint64_t bits = bits_at(tensor->data, size, index) + change;
    memcpy((char *)tensor->data + (size_t)index * size, &bits, size);
    return ls_hash_tensor(0, tensor) == wanted->hash ? index : -1;
}

static bool reject(ls_op_check *check, const ls_op_call *seen, int output,
                   const ls_fingerprint *print) {
    const ls_tensor *second = &seen->outputs[output];
    const ls_tensor *first = ls_tensors_like(second, 1, &check->arena, check->error);
    if (!first)
        return false;
    memcpy(first->data, second->data, ls_bytes(&second->type));
    const int64_t index = restore_element(first, print);
    if (index < 0)
        return ls_blame(check, seen, &(ls_finding){"output", output},
                        "gave other bits, in several elements, when the job was run again");
    return ls_blame(check, seen, &(ls_finding){"output", output, second, first, index},
                    "gave other bits, in one element, when the job was run again");
}

bool ls_is_unrepeatable(const ls_device *device, const ls_op_def *def) {
    for (const char *const *op = device->liberties.unrepeatable; op && *op; op++)
        if (strcmp(*op, def->name) == 0)
            return true;
    return false;
}

bool ls_replay(ls_op_check *check, ls_recording *recording, const ls_op_call *seen, bool *differs) {
    for (int i = 0; i < seen->n_outputs; i++) {
        if (ls_is_absent(seen, i))
            continue;
        if (recording->next == recording->count)
            return ls_fail(check->error, LS_FAILED, "the job ran more ops the second time");
        const ls_fingerprint *print = &recording->items[recording->next++];
        if (ls_hash_tensor(0, &seen->outputs[i]) != print->hash) {
            *differs = true;
            return ls_is_unrepeatable(check->device, seen->def) || reject(check, seen, i, print);
        }
    }
    return true;
}

static bool reject_piece(ls_op_check *check, int step, const ls_piece *first,
                         const ls_piece *second, int64_t index) {
    const double *got = ls_tensor_doubles(&second->tensor, &check->arena, check->error);
    const double *want = ls_tensor_doubles(&first->tensor, &check->arena, check->error);
    if (!got || !want)
        return false;
    check->failure = ls_new_failure(ls_judge_name(check->judge), step,
                                    "%s had other bits when the job was run again, although no "
                                    "op's output did: it changed in memory or in a copy",
                                    first->name);
    check->failure.rank = first->rank;
    ls_failure_at_element(&check->failure, first->name, &first->tensor.type, got, want, index, 0);
    return true;
}

bool ls_compare_traces(ls_op_check *check, const ls_trace *first, const ls_trace *second) {
    for (int step = 0; step <= first->n_steps; step++) {
        const ls_step *a = &first->steps[step], *b = &second->steps[step];
        for (int i = 0; i < a->n_pieces || i < b->n_pieces; i++) {
            if (a->n_pieces != b->n_pieces ||
                !ls_same_type(&a->pieces[i].tensor.type, &b->pieces[i].tensor.type))
                return ls_fail(check->error, LS_FAILED,
                               "the job recorded other tensors the second time");
            const int64_t index = ls_first_difference(&a->pieces[i].tensor, &b->pieces[i].tensor);
            if (index >= 0)
                return reject_piece(check, step, &a->pieces[i], &b->pieces[i], index);
        }
    }
    return true;
}

/* The replay judge: a job that is run twice gives the same bits. The first run is left alone, since
 * waiting for each op can hide a race; it only downloads each output and keeps its fingerprint. The
 * second is watched, and its first output with another fingerprint names the op to blame. */
#include "harness/audit/replay.h"

#include "harness/audit/blame.h"

#include <string.h>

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

enum { BLOCK = 256 };

static bool record(ls_recording *recording, const ls_tensor *output) {
    const int block = (int)(recording->count / BLOCK);
    if (recording->count % BLOCK == 0) {
        ls_fingerprint **blocks =
            ls_arena_grow(&recording->arena, (void *)recording->blocks, block, sizeof(void *));
        if (!blocks)
            return false;
        recording->blocks = blocks;
        blocks[block] = LS_NEW(&recording->arena, ls_fingerprint, BLOCK);
        if (!blocks[block])
            return false;
    }
    recording->blocks[block][recording->count++ % BLOCK] = take_fingerprint(output);
    return true;
}

static bool record_pending(recorder *self, ls_error *error) {
    for (int i = 0; i < self->n_pending; i++)
        if (!record(self->recording, &self->pending[i]))
            return ls_out_of_memory(error);
    ls_arena_free(&self->arena);
    self->pending = NULL;
    self->n_pending = 0;
    self->pending_bytes = 0;
    return true;
}

static bool record_call(ls_watcher *watcher, ls_device *device, const ls_point *point,
                        const ls_op_call *call, ls_error *error) {
    recorder *self = (recorder *)watcher;
    /* The executor ends each step with `finish`. */
    if (point->step != self->step && !record_pending(self, error))
        return false;
    self->step = point->step;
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
    return self->pending_bytes <= LS_MOST_PENDING_BYTES ||
           (device->finish(device, error) && record_pending(self, error));
}

ls_trace *ls_record_run(const ls_target *target, const ls_job *job, ls_recording *recording,
                        ls_error *error) {
    recorder self = {{record_call}, recording};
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
        const ls_fingerprint *print =
            &recording->blocks[recording->next / BLOCK][recording->next % BLOCK];
        recording->next++;
        if (ls_hash_tensor(0, &seen->outputs[i]) != print->hash) {
            *differs = true;
            return ls_is_unrepeatable(check->device, seen->def) || reject(check, seen, i, print);
        }
    }
    return true;
}

/* `second` may have more pieces: a hook can hide some from a finished trace. */
static bool compare_steps(int step, const ls_step *first, const ls_step *second,
                          ls_failure *difference, ls_error *error) {
    const ls_piece *b = second->pieces, *end = b + second->n_pieces;
    for (int i = 0; i < first->n_pieces && !difference->failed; i++, b++) {
        const ls_piece *a = &first->pieces[i];
        while (b < end && strcmp(a->name, b->name) != 0)
            b++;
        if (b == end || !ls_same_type(&a->tensor.type, &b->tensor.type))
            return ls_fail(error, LS_FAILED, "the job recorded other tensors the second time");
        const int64_t index = ls_first_difference(&a->tensor, &b->tensor);
        if (index < 0)
            continue;
        *difference = ls_new_failure(ls_judge_name(LS_JUDGE_REPLAY), step,
                                     "%s had other bits when the job was run again, although no "
                                     "op's output did: it changed in memory or in a copy",
                                     a->name);
        difference->rank = a->rank;
        ls_failure_in_tensor(difference, a->name, &b->tensor, &a->tensor, index, 0);
    }
    return true;
}

/* With the first run's step before it, the new one stores only the pieces that differ. */
static bool run_step_again(ls_executor *executor, const ls_trace *first, int step,
                           ls_failure *difference, ls_error *error) {
    ls_trace *pair = ls_trace_new(1, first->n_ranks, error);
    if (!pair)
        return false;
    pair->steps[0] = first->steps[step];
    const bool ok = ls_execute_step(executor, pair, 1, error) &&
                    compare_steps(step, &pair->steps[0], &pair->steps[1], difference, error);
    ls_trace_free(pair);
    return ok;
}

bool ls_run_again(const ls_target *target, const ls_job *job, ls_watcher *watcher,
                  const ls_trace *first, ls_failure *difference, ls_error *error) {
    ls_prepared_run run;
    ls_executor *executor = ls_prepare_run(&run, target, job, watcher, error)
                                ? ls_new_executor(&run.execution, error)
                                : NULL;
    bool ok = executor;
    for (int step = 0; ok && step <= job->steps; step++)
        ok = run_step_again(executor, first, step, difference, error);
    ls_executor_free(executor);
    ls_close_prepared_run(&run);
    return ok;
}

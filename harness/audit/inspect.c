/* Stands between the executor and the device, and puts each op before the audit, the probe and the
 * replay in turn. Once something is known to be wrong, later ops only run.
 *
 * With peers, every process must make the same exchanges and collective probes in the same order.
 * So what is done to a collective never depends on what this process has found. */
#include "harness/audit/inspect.h"

#include "harness/audit/audit.h"
#include "harness/audit/observe.h"
#include "harness/audit/probe.h"
#include "harness/audit/replay.h"
#include "reference/number/random.h"

typedef struct {
    ls_watcher watcher;
    const ls_job *job;
    const ls_inspection *inspection;
    ls_verdict *verdict;
    ls_peers *peers;
    ls_op_check check;
    ls_recording recording;
    bool diverged;    /* from the first run, so that later differences say nothing */
    uint64_t *probed; /* the shapes of this run alone: a device may go bad at any time */
    int n_probed;
    ls_arena arena;
} inspector;

static bool has_failed(const inspector *self) {
    return ls_is_conclusive(&self->verdict->failure);
}

/* Gives the verdict what the check has found. */
static void report(inspector *self, const ls_point *point) {
    ls_failure *failure = &self->check.failure;
    ls_verdict_share(self->verdict, self->check.judge, 0);
    if (!failure->failed)
        return;
    failure->step = point->step;
    failure->position = point->position;
    ls_failure_at_op(failure, point->op);
    ls_verdict_fail(self->verdict, failure);
    failure->failed = false;
}

/* A collective passes a divergence on to all its members. */
static bool share_divergence(inspector *self, const ls_op_call *seen) {
    bool all[LS_MAX_RANKS];
    if (!self->peers->gather(self->peers, seen->ranks, seen->n_inputs, &self->diverged, all,
                             sizeof all[0], self->check.error))
        return false;
    for (int member = 0; member < seen->n_inputs; member++)
        self->diverged = self->diverged || all[member];
    return true;
}

static bool audit(inspector *self, const ls_op_call *seen) {
    if (seen->absent && !(ls_gather_members(self->peers, seen, seen->inputs, self->check.error) &&
                          ls_gather_members(self->peers, seen, seen->outputs, self->check.error)))
        return false;
    return has_failed(self) || ls_audit(&self->check, seen);
}

static bool replay(inspector *self, const ls_op_call *seen) {
    if (seen->absent && !share_divergence(self, seen))
        return false;
    if (self->diverged)
        return true;
    self->diverged = has_failed(self);
    if (self->diverged)
        return true;
    if (!ls_replay(&self->check, &self->recording, seen, &self->diverged))
        return false;
    if (self->diverged && !self->check.failure.failed)
        ls_verdict_note(self->verdict, LS_JUDGE_REPLAY,
                        "stopped at %s, which gave other bits, as the device declares it may",
                        seen->def->name);
    return true;
}

static bool report_inconclusive(inspector *self, const ls_op_call *seen) {
    const bool probed = self->inspection->probe && ls_can_probe(seen);
    return has_failed(self) || ls_report_inconclusive(&self->check, seen, probed, self->verdict);
}

/* Ranks count, since each may be another piece of hardware. */
static uint64_t hash_shape(const ls_op_call *call) {
    uint64_t hash =
        ls_hash_bytes(ls_hash_text(0, call->def->name), call->ranks, sizeof call->ranks);
    hash = ls_hash_bytes(hash, call->attrs.ints, sizeof call->attrs.ints);
    for (int i = 0; i < call->n_inputs; i++) {
        const ls_type *type = &call->inputs[i].type;
        hash = ls_hash_bytes(ls_hash_word(hash, type->dtype), type->shape,
                             (size_t)type->ndim * sizeof type->shape[0]);
    }
    return hash;
}

static bool probe(inspector *self, const ls_op_call *call) {
    const uint64_t shape = hash_shape(call);
    for (int i = 0; i < self->n_probed; i++)
        if (self->probed[i] == shape)
            return true;
    self->probed = ls_arena_grow(&self->arena, self->probed, self->n_probed, sizeof shape);
    if (!self->probed)
        return ls_out_of_memory(self->check.error);
    self->probed[self->n_probed++] = shape;
    return (has_failed(self) && !call->absent) ||
           ls_probe(&self->check, call, ls_hash_word(shape, (uint64_t)self->job->seed));
}

static bool apply_judge(inspector *self, ls_judge judge,
                        bool (*examine)(inspector *, const ls_op_call *), const ls_point *point,
                        const ls_op_call *call) {
    self->check.judge = judge;
    if (!examine(self, call))
        return false;
    report(self, point);
    return true;
}

static bool inspect_call(ls_watcher *watcher, ls_device *device, const ls_point *point,
                         const ls_op_call *call, ls_error *error) {
    inspector *self = (inspector *)watcher;
    const ls_inspection *asked = self->inspection;
    ls_op_check *check = &self->check;
    check->device = device;
    check->error = error;
    const bool audits =
        asked->audit && (!asked->ends_only || point->step <= 1 || point->step == self->job->steps);
    const bool probes = asked->probe && ls_can_probe(call);
    ls_op_call seen;
    check->judge = asked->audit ? LS_JUDGE_AUDIT : LS_JUDGE_REPLAY;
    check->evidence = has_failed(self) ? NULL : asked->evidence;
    bool ok = audits || asked->replay ? ls_observe(check, call, &seen)
                                      : ls_run_call(check->device, call, check->error);
    if (ok && check->failure.failed)
        report(self, point);
    ok = ok && (!audits || apply_judge(self, LS_JUDGE_AUDIT, audit, point, &seen)) &&
         (!probes || apply_judge(self, LS_JUDGE_PROBE, probe, point, call)) &&
         (!audits || apply_judge(self, LS_JUDGE_AUDIT, report_inconclusive, point, &seen)) &&
         (!asked->replay || apply_judge(self, LS_JUDGE_REPLAY, replay, point, &seen));
    ls_arena_free(&check->arena);
    return ok;
}

static void conclude(inspector *self, const ls_failure *difference) {
    const ls_inspection *asked = self->inspection;
    ls_verdict *verdict = self->verdict;
    if (asked->audit)
        ls_verdict_share(verdict, LS_JUDGE_AUDIT, self->check.share);
    if (asked->audit && asked->ends_only && self->job->steps > 2)
        ls_verdict_note(verdict, LS_JUDGE_AUDIT, "first and last step only");
    if (asked->probe && self->n_probed == 0)
        ls_verdict_note(verdict, LS_JUDGE_PROBE, "the job has no matmul or collective");
    if (!asked->replay || self->diverged || has_failed(self))
        return;
    ls_verdict_share(verdict, LS_JUDGE_REPLAY, 0);
    ls_verdict_fail(verdict, difference);
}

ls_trace *ls_inspect(const ls_target *target, const ls_job *job, const ls_inspection *inspection,
                     ls_verdict *verdict, ls_error *error) {
    inspector self = {{inspect_call}, job,           inspection,
                      verdict,        target->peers, .check.error = error};
    ls_failure difference = {0};
    ls_trace *trace = inspection->replay ? ls_record_run(target, job, &self.recording, error)
                                         : ls_run_watched(target, job, &self.watcher, error);
    const bool ok = trace && (!inspection->replay ||
                              ls_run_again(target, job, &self.watcher, trace, &difference, error));
    if (ok)
        conclude(&self, &difference);
    else
        ls_trace_free(trace);
    ls_arena_free(&self.check.arena);
    ls_arena_free(&self.recording.arena);
    ls_arena_free(&self.arena);
    return ok ? trace : NULL;
}

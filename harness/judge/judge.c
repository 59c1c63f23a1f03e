#include "harness/judge/judge.h"

#include "harness/judge/trace_check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The judges index the trace by the job's steps and ranks. */
static ls_trace *checked(ls_trace *trace, const ls_job *job, ls_error *error) {
    if (trace && (trace->n_steps != job->steps || trace->n_ranks != ls_job_ranks(job))) {
        ls_error_set(error, LS_FAILED, "the backend ran %d steps on %d ranks, not %d on %d",
                     trace->n_steps, trace->n_ranks, job->steps, ls_job_ranks(job));
        ls_trace_free(trace);
        return NULL;
    }
    return trace;
}

static bool is_on(const ls_run *run, ls_judge judge) {
    return !(run->judging.skipped & 1U << judge);
}

/* The audit, the probes and the replay do their work while the job runs. */
static ls_trace *run_and_inspect(ls_run *run, ls_error *error) {
    ls_backend *backend = run->backend;
    const ls_inspection inspection = {is_on(run, LS_JUDGE_AUDIT), is_on(run, LS_JUDGE_PROBE),
                                      is_on(run, LS_JUDGE_REPLAY), run->judging.slow,
                                      run->judging.evidence};
    if (backend->inspect && (inspection.audit || inspection.probe || inspection.replay))
        return backend->inspect(backend, run->job, &inspection, &run->verdict, error);
    return backend->run(backend, run->job, error);
}

static bool check_trace(ls_run *run, const ls_job *job, const ls_trace *trace, ls_judge judge,
                        bool (*examine)(ls_trace_check *check), ls_error *error) {
    error->status = LS_OK;
    const bool costly = examine == ls_judge_envelope;
    ls_trace_check check = {
        job, trace, run->backend, &run->verdict, judge, costly && run->judging.slow, error};
    const bool ok = examine(&check);
    ls_arena_free(&check.arena);
    return ok;
}

static bool is_wide(const ls_job *job) {
    LS_EACH_OP(op, job->graph)
        for (int i = 0; i < op->n_outputs; i++)
            if (ls_is_float(op->outputs[i]->type.dtype) && op->outputs[i]->type.dtype != LS_F64)
                return false;
    return !job->parallel.has_reduce_dtype || job->parallel.reduce_dtype == LS_F64;
}

static bool judge_replicas(ls_run *run, ls_error *error) {
    return check_trace(run, run->job, run->trace, LS_JUDGE_REPLICAS, ls_judge_replicas, error);
}

static bool judge_update(ls_run *run, ls_error *error) {
    return check_trace(run, run->job, run->trace, LS_JUDGE_UPDATE, ls_judge_update, error);
}

static bool judge_envelope(ls_run *run, ls_error *error) {
    if (!is_wide(run->job))
        return check_trace(run, run->job, run->trace, LS_JUDGE_ENVELOPE, ls_judge_envelope, error);
    ls_verdict_note(&run->verdict, LS_JUDGE_ENVELOPE, "an f64 run is its own twin");
    return true;
}

static bool try_widened(ls_run *run, ls_job *wide, ls_error *error) {
    if (run->judging.slow && wide->steps > 1) {
        ls_verdict_note(&run->verdict, LS_JUDGE_TWIN, "first step only");
        wide->steps = 1;
        wide->restart_after = 0;
    }
    ls_trace *trace = checked(run->backend->run(run->backend, wide, error), wide, error);
    if (!trace && error->status == LS_UNSUPPORTED) {
        ls_verdict_note(&run->verdict, LS_JUDGE_TWIN, "%s", error->message);
        return true;
    }
    const bool ok = trace && check_trace(run, wide, trace, LS_JUDGE_TWIN, ls_judge_envelope, error);
    ls_trace_free(trace);
    return ok || ls_fail_within(error, "with the job widened to f64");
}

static bool judge_twin(ls_run *run, ls_error *error) {
    if (is_wide(run->job))
        return check_trace(run, run->job, run->trace, LS_JUDGE_TWIN, ls_judge_envelope, error);
    if (run->verdict.failure.failed && run->verdict.failure.step <= 1) {
        ls_verdict_note(&run->verdict, LS_JUDGE_TWIN, "the run had failed already");
        return true;
    }
    ls_arena arena = {0};
    ls_job wide;
    const bool ok = ls_widen_job(run->job, &wide, &arena, error) && try_widened(run, &wide, error);
    ls_arena_free(&arena);
    return ok;
}

/* Cheap judges first: a failure spares the others the steps after it. */
static const struct {
    ls_judge judge;
    bool (*examine)(ls_run *run, ls_error *error); /* NULL for those of run_and_inspect */
} judges[] = {
    {LS_JUDGE_AUDIT},
    {LS_JUDGE_PROBE},
    {LS_JUDGE_REPLAY},
    {LS_JUDGE_REPLICAS, judge_replicas},
    {LS_JUDGE_UPDATE, judge_update},
    {LS_JUDGE_ENVELOPE, judge_envelope},
    {LS_JUDGE_TWIN, judge_twin},
};

static double first_value(const ls_step *step, const char *name, double otherwise) {
    const ls_piece *piece = ls_step_find(step, name);
    return piece && ls_elements(&piece->tensor.type) ? ls_tensor_get(&piece->tensor, 0) : otherwise;
}

/* What the twin rejects is the widened job, so that is the one to keep. */
static bool keep_failed_job(ls_run *run, ls_error *error) {
    ls_failure *failure = &run->verdict.failure;
    ls_arena arena = {0};
    ls_job job = *run->job;
    const bool ok = strcmp(failure->judge, ls_judge_name(LS_JUDGE_TWIN)) != 0 ||
                    ls_widen_job(run->job, &job, &arena, error);
    if (ok)
        run->backend->keep(run->backend, &job, run->judging.evidence, failure);
    ls_arena_free(&arena);
    return ok;
}

static bool judge_run(ls_run *run, ls_error *error) {
    ls_verdict *verdict = &run->verdict;
    verdict->n_steps = run->job->steps;
    verdict->steps = LS_NEW(&run->trace->arena, ls_step_record, verdict->n_steps + 1);
    if (!verdict->steps)
        return ls_out_of_memory(error);
    for (int i = 1; i <= verdict->n_steps; i++) {
        const ls_step *step = &run->trace->steps[i];
        verdict->steps[i] =
            (ls_step_record){first_value(step, LS_TRACE_LOSS, NAN), NAN, NAN,
                             .skipped = first_value(step, LS_TRACE_SKIPPED, 0) != 0};
    }
    for (int i = 0; i < LS_LENGTH(judges); i++) {
        if (!is_on(run, judges[i].judge))
            ls_verdict_note(verdict, judges[i].judge, "turned off");
        else if (!judges[i].examine && !run->backend->inspect)
            ls_verdict_note(verdict, judges[i].judge, "this backend's ops cannot be watched");
        else if (judges[i].examine && !judges[i].examine(run, error))
            return false;
    }
    if (verdict->failure.failed && run->backend->keep && run->judging.evidence)
        return keep_failed_job(run, error);
    return true;
}

ls_run *ls_run_job(ls_backend *backend, const ls_job *job, const ls_judging *judging,
                   ls_error *error) {
    ls_run *run = calloc(1, sizeof *run);
    if (!run) {
        (void)ls_out_of_memory(error);
        return NULL;
    }
    run->job = job;
    run->backend = backend;
    run->judging = *judging;
    run->trace = checked(run_and_inspect(run, error), job, error);
    if (run->trace && judge_run(run, error))
        return run;
    ls_failure broken = {0};
    if (error->status == LS_FAILED && backend->keep && judging->evidence)
        backend->keep(backend, job, judging->evidence, &broken);
    if (broken.saved[0])
        ls_error_set(error, LS_FAILED, "%s\nthe job is saved in %s", error->message, broken.saved);
    ls_run_free(run);
    return NULL;
}

void ls_run_free(ls_run *run) {
    if (run)
        ls_trace_free(run->trace);
    free(run);
}

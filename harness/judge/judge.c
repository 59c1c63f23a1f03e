/* The judges of ops watch the job while it runs. Those of traces then take turns on what it left,
 * the cheap ones first. All add to one verdict, which keeps the earliest failure. */
#include "harness/judge/judge.h"

#include "harness/judge/features.h"
#include "harness/judge/need.h"
#include "harness/judge/trace_check.h"
#include "reference/base/pages.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TRACE_ROW(judge, name, traits) [judge] = ls_judge_##name,
/* NULL for the judges of run_and_inspect. */
static bool (*const examiners[LS_JUDGES])(ls_trace_check *check) = {
    LS_JUDGE_ROWS(LS_NO_FUNCTION, TRACE_ROW)};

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

static bool apply_judge(ls_run *run, ls_judge judge, ls_error *error) {
    error->status = LS_OK;
    ls_trace_check check = {run->job,     run->trace,
                            run->backend, &run->verdict,
                            judge,        ls_judge_is_costly(judge) && run->judging.slow,
                            error};
    bool ok = true;
    if (!is_on(run, judge))
        ls_verdict_note(&run->verdict, judge, "turned off");
    else if (!examiners[judge] && !run->backend->inspect)
        ls_verdict_note(&run->verdict, judge, "this backend's ops cannot be watched");
    else if (judge == LS_JUDGE_ENVELOPE && ls_is_f64_job(run->job))
        ls_verdict_note(&run->verdict, judge, "an f64 run is its own twin");
    else if (examiners[judge])
        ok = examiners[judge](&check);
    ls_arena_free(&check.arena);
    return ok;
}

static double first_value(const ls_step *step, const char *name, double otherwise) {
    const ls_piece *piece = ls_step_find(step, name);
    return piece && ls_elements(&piece->tensor.type) ? ls_tensor_get(&piece->tensor, 0) : otherwise;
}

/* What the twin rejects is the widened job, so that is the one to keep. */
static bool keep_failed_job(ls_run *run, ls_error *error) {
    ls_failure *failure = &run->verdict.failure;
    ls_auto_arena arena = {0};
    ls_job job = *run->job;
    const bool ok = strcmp(failure->judge, ls_judge_name(LS_JUDGE_TWIN)) != 0 ||
                    ls_widen_job(run->job, &job, &arena, error);
    if (ok)
        run->backend->keep(run->backend, &job, run->judging.evidence, failure);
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
    for (int costly = 0; costly < 2; costly++) {
        for (ls_judge judge = 0; judge < LS_JUDGES; judge++)
            if (ls_judge_is_costly(judge) == costly && !apply_judge(run, judge, error))
                return false;
        if (!ls_is_small_job(run->job)) /* what follows takes blocks of other sizes */
            ls_return_freed_memory();
    }
    ls_note_idle_features(run);
    if (verdict->failure.failed && run->backend->keep && run->judging.evidence)
        return keep_failed_job(run, error);
    return true;
}

ls_run *ls_run_job(ls_backend *backend, const ls_job *job, const ls_judging *judging,
                   ls_error *error) {
    if (!ls_check_job(job, error) ||
        (!ls_is_small_job(job) && !ls_check_need(backend, job, judging, error)))
        return NULL;
    ls_run *run = calloc(1, sizeof *run);
    if (!run)
        return ls_no_memory(error);
    run->job = job;
    run->backend = backend;
    run->judging = *judging;
    run->trace = ls_trace_of_job(run_and_inspect(run, error), job, error);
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

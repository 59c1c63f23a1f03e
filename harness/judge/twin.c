/* The twin judge: the backend runs the job again with every floating tensor in f64, and the result
 * must agree with the plain single-card reference almost exactly. With rounding out of the way, any
 * difference is a mistake in the mathematics of the parallel plan, however small. The comparison is
 * the envelope judge's, whose bound shrinks to LS_F64_AGREEMENT on such a run. */
#include "harness/judge/trace_check.h"

bool ls_is_f64_job(const ls_job *job) {
    LS_EACH_OP(op, job->graph)
        for (int i = 0; i < op->n_outputs; i++)
            if (ls_is_float(op->outputs[i]->type.dtype) && op->outputs[i]->type.dtype != LS_F64)
                return false;
    return !job->parallel.has_reduce_dtype || job->parallel.reduce_dtype == LS_F64;
}

static bool judge_widened(ls_trace_check *check, ls_job *wide) {
    if (check->ends_only && wide->steps > 1) {
        ls_verdict_note(check->verdict, LS_JUDGE_TWIN, "first step only");
        wide->steps = 1;
        wide->restart_after = 0;
    }
    ls_error *error = check->error;
    ls_trace *trace =
        ls_trace_of_job(check->backend->run(check->backend, wide, error), wide, error);
    if (!trace && error->status == LS_UNSUPPORTED) {
        ls_verdict_note(check->verdict, LS_JUDGE_TWIN, "%s", error->message);
        return true;
    }
    if (trace)
        error->status = LS_OK;
    check->job = wide;
    check->trace = trace;
    const bool ok = trace && ls_judge_envelope(check);
    ls_trace_free(trace);
    return ok || ls_fail_within(error, "with the job widened to f64");
}

bool ls_judge_twin(ls_trace_check *check) {
    if (ls_is_f64_job(check->job))
        return ls_judge_envelope(check);
    if (check->verdict->failure.failed && check->verdict->failure.step <= 1) {
        ls_verdict_note(check->verdict, LS_JUDGE_TWIN, "the run had failed already");
        return true;
    }
    ls_arena arena = {0};
    ls_job wide;
    const bool ok =
        ls_widen_job(check->job, &wide, &arena, check->error) && judge_widened(check, &wide);
    ls_arena_free(&arena);
    return ok;
}

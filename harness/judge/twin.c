/* The twin judge: the backend runs the job again with every floating tensor in f64, and the result
 * must agree with the plain single-card reference almost exactly. With rounding out of the way, any
 * difference is a mistake in the mathematics of the parallel plan, however small. The comparison is
 * the envelope judge's, whose bound shrinks to LS_F64_AGREEMENT on such a run.
 *
 * An f64 trace is several times the size of the run's own. So a device in this process runs each
 * step only when the envelope reaches it, hands over only what that reads, and stops short of the
 * last update, which nothing would judge. */
#include "harness/backend/device_backend.h"
#include "harness/judge/trace_check.h"
#include "reference/base/glob.h"

bool ls_is_f64_job(const ls_job *job) {
    LS_EACH_OP(op, job->graph)
        for (int i = 0; i < op->n_outputs; i++)
            if (ls_is_float(op->outputs[i]->type.dtype) && op->outputs[i]->type.dtype != LS_F64)
                return false;
    return !job->parallel.has_reduce_dtype || job->parallel.reduce_dtype == LS_F64;
}

typedef struct {
    ls_step_source source;
    ls_executor *executor;
    ls_trace *window;    /* has the latest two steps, and no step 0 */
    ls_trace *latest[2]; /* hold them, by the step's parity */
    int reached;
} stepper;

bool ls_twin_reads(const char *name) {
    return ls_quantity_of(name)->stage == LS_STAGE_FORWARD ||
           ls_after_prefix(name, LS_TRACE_RAW_GRAD) ||
           (ls_is_state(name) && !ls_after_prefix(name, LS_TRACE_STATE) &&
            !ls_after_prefix(name, LS_TRACE_WEIGHT));
}

static bool reach(ls_step_source *source, int step, ls_error *error) {
    stepper *self = (stepper *)source;
    while (self->reached < step) {
        const int next = ++self->reached;
        ls_trace **own = &self->latest[next % 2];
        if (next > 2)
            self->window->steps[next - 2] = (ls_step){0};
        ls_trace_free(*own);
        *own = ls_trace_new(0, self->window->n_ranks, error);
        if (!*own || !ls_execute_step(self->executor, *own, 0, error))
            return false;
        self->window->steps[next] = (*own)->steps[0];
    }
    return true;
}

static bool judge_step_by_step(ls_trace_check *check, const ls_target *target) {
    ls_error *error = check->error;
    stepper self = {{reach}};
    ls_prepared_run run;
    ls_plan last_plan;
    if (ls_prepare_run(&run, target, check->job, NULL, error) &&
        ls_compile(check->job, &(ls_compile_options){target->policy, "sync"}, &last_plan,
                   &run.arena, error)) {
        run.execution.wanted = ls_twin_reads;
        run.execution.last_plan = &last_plan;
        self.window = ls_trace_new(check->job->steps, ls_job_ranks(check->job), error);
        self.executor = self.window ? ls_new_executor(&run.execution, error) : NULL;
    }
    check->trace = self.window;
    check->source = &self.source;
    const bool ok = self.executor && ls_execute_step(self.executor, NULL, 0, error) &&
                    reach(&self.source, 1, error) && ls_judge_envelope(check);
    check->source = NULL;
    ls_executor_free(self.executor);
    ls_close_prepared_run(&run);
    ls_trace_free(self.window);
    ls_trace_free(self.latest[0]);
    ls_trace_free(self.latest[1]);
    return ok;
}

static bool judge_whole_trace(ls_trace_check *check) {
    ls_backend *backend = check->backend;
    ls_trace *trace =
        ls_trace_of_job(backend->run(backend, check->job, check->error), check->job, check->error);
    if (!trace)
        return false;
    check->error->status = LS_OK;
    check->trace = trace;
    const bool ok = ls_judge_envelope(check);
    ls_trace_free(trace);
    return ok;
}

/* A hook may rewrite the plan, and amends a finished trace. */
const ls_target *ls_twin_target(const ls_backend *backend) {
    const ls_target *target = ls_backend_target(backend);
    return target && !target->hook ? target : NULL;
}

static bool judge_widened(ls_trace_check *check, ls_job *wide) {
    if (check->ends_only && wide->steps > 1) {
        ls_verdict_note(check->verdict, LS_JUDGE_TWIN, "first step only");
        wide->steps = 1;
        wide->restart_after = 0;
    }
    check->job = wide;
    const ls_target *target = ls_twin_target(check->backend);
    if (target && wide->steps == 1)
        wide->optimizer.kind = LS_NO_OPTIMIZER; /* which spares the device its state */
    if (target ? judge_step_by_step(check, target) : judge_whole_trace(check))
        return true;
    if (check->error->status != LS_UNSUPPORTED)
        return ls_fail_within(check->error, "with the job widened to f64");
    ls_verdict_note(check->verdict, LS_JUDGE_TWIN, "%s", check->error->message);
    return true;
}

bool ls_judge_twin(ls_trace_check *check) {
    if (ls_is_f64_job(check->job))
        return ls_judge_envelope(check);
    if (ls_is_conclusive(&check->verdict->failure) && check->verdict->failure.step <= 1) {
        ls_verdict_note(check->verdict, LS_JUDGE_TWIN, "the run had failed already");
        return true;
    }
    ls_auto_arena arena = {0};
    ls_job wide;
    return ls_widen_job(check->job, &wide, &arena, check->error) && judge_widened(check, &wide);
}

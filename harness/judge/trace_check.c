#include "harness/judge/trace_check.h"

#include "reference/graph/op.h"

#include <string.h>

ls_trace *ls_trace_of_job(ls_trace *trace, const ls_job *job, ls_error *error) {
    if (!trace || (trace->n_steps == job->steps && trace->n_ranks == ls_job_ranks(job)))
        return trace;
    ls_error_set(error, LS_FAILED, "the backend ran %d steps on %d ranks, not %d on %d",
                 trace->n_steps, trace->n_ranks, job->steps, ls_job_ranks(job));
    ls_trace_free(trace);
    return NULL;
}

/* At the step of a known failure, only a judge that ranks before its finder has more to say. */
static bool is_settled(const ls_trace_check *check) {
    const ls_failure *failure = &check->verdict->failure;
    if (!ls_is_conclusive(failure) || failure->step < 0 || check->step < failure->step)
        return false;
    for (ls_judge judge = 0; judge <= check->judge; judge++)
        if (strcmp(failure->judge, ls_judge_name(judge)) == 0)
            return true;
    return check->step > failure->step;
}

bool ls_next_step(ls_trace_check *check) {
    ls_arena_free(&check->arena);
    const int last = check->trace->n_steps;
    check->step++;
    if (check->ends_only && check->step > 1 && check->step < last) {
        ls_verdict_note(check->verdict, check->judge, "first and last step only");
        check->step = last;
    }
    return check->error->status == LS_OK && check->step <= last && !is_settled(check) &&
           (!check->source || check->source->reach(check->source, check->step, check->error));
}

bool ls_find_traced(ls_trace_check *check, int step, const char *name, const ls_type *shape,
                    ls_arena *arena, ls_tensor *tensor) {
    const char *judge = ls_judge_name(check->judge);
    ls_failure failure;
    if (!ls_step_find(&check->trace->steps[step], name)) {
        failure = ls_new_failure(judge, step, "the run has no %s", name);
    } else {
        if (!ls_step_gather(&check->trace->steps[step], name, tensor, arena, check->error))
            return false;
        if (!shape || ls_same_shape(&tensor->type, shape))
            return true;
        failure = ls_new_failure(judge, step, "%s is %s, but should have the shape of %s", name,
                                 ls_type_text(&tensor->type).text, ls_type_text(shape).text);
    }
    snprintf(failure.tensor, sizeof failure.tensor, "%s", name);
    ls_verdict_fail(check->verdict, &failure);
    return false;
}

const char *ls_check_text(ls_trace_check *check, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = ls_arena_vformat(&check->arena, format, arguments);
    va_end(arguments);
    if (!text)
        (void)ls_out_of_memory(check->error);
    return text ? text : "";
}

/* Looks through views and casts, which say little about where a value comes from. */
static const ls_op *maker_of(const ls_program *program, const char *name) {
    const ls_op *op = program ? ls_program_find(program, "fetch", name) : NULL;
    while (op && (ls_op_is(op, "fetch") || ls_op_is(op, "reshape") || ls_op_is(op, "cast")))
        op = op->inputs[0]->producer;
    return op;
}

void ls_reject_traced(ls_trace_check *check, ls_failure *failure, const char *name,
                      const ls_program *program) {
    failure->rank = ls_step_owner(&check->trace->steps[check->step], name, failure->index);
    const ls_op *maker = maker_of(program, name);
    if (maker)
        ls_failure_at_op(failure, maker);
    ls_verdict_fail(check->verdict, failure);
}

void ls_reject_tensor(ls_trace_check *check, ls_failure *failure, const char *name,
                      const ls_tensor *got, const ls_tensor *want, int64_t index, double bound,
                      const ls_program *program) {
    ls_failure_in_tensor(failure, name, got, want, index, bound);
    ls_reject_traced(check, failure, name, program);
}

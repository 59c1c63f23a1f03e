#include "harness/judge/envelope/dropout.h"

#include "reference/graph/op.h"

#include <math.h>

/* A fair mask fails each test with a chance below 2 exp(-MAX_SURPRISE), or 2e-13. */
enum { MAX_SURPRISE = 30 };

static double surprise_term(double seen, double expected) {
    return seen > 0 ? seen * log(seen / expected) : 0;
}

/* Chernoff's bound: a count this far from its mean has a chance of at most exp(-surprise). */
static double surprise(double hits, double count, double chance) {
    return surprise_term(hits, count * chance) + surprise_term(count - hits, count * (1 - chance));
}

static void reject(ls_trace_check *check, const ls_op *op, const char *name, ls_failure failure) {
    snprintf(failure.tensor, sizeof failure.tensor, "%s", name);
    ls_failure_at_op(&failure, op);
    ls_verdict_fail(check->verdict, &failure);
}

static void check_mask(ls_trace_check *check, const ls_op *op, const char *name) {
    const ls_values mask = ls_read_traced(check, check->step, name, &op->outputs[0]->type);
    if (!mask.x)
        return;
    const char *judge = ls_judge_name(check->judge);
    const double p = op->args.attrs.reals[0], count = (double)mask.count;
    double dropped = 0;
    for (int64_t i = 0; i < mask.count; i++)
        dropped += mask.x[i] == 0;
    if (surprise(dropped, count, p) > MAX_SURPRISE)
        reject(check, op, name,
               ls_new_failure(judge, check->step,
                              "dropout with p = %g dropped %.0f of %.0f elements, which chance "
                              "does not explain",
                              p, dropped, count));
    if (check->step == 1)
        return;

    const ls_values before = ls_read_traced(check, check->step - 1, name, &mask.type);
    if (!before.x)
        return;
    double changed = 0;
    for (int64_t i = 0; i < mask.count; i++)
        changed += (mask.x[i] == 0) != (before.x[i] == 0);
    if (surprise(changed, count, 2 * p * (1 - p)) > MAX_SURPRISE)
        reject(check, op, name,
               ls_new_failure(judge, check->step,
                              "the dropout mask is not drawn afresh: it differs from the last "
                              "step's in %.0f of %.0f elements",
                              changed, count));
}

void ls_check_dropout_masks(ls_trace_check *check) {
    LS_EACH_OP(op, check->job->graph) {
        if (!ls_op_is(op, "dropout"))
            continue;
        const char *name = ls_check_text(check, "dropout/%d", op->site.node);
        if (ls_step_find(&check->trace->steps[check->step], name))
            check_mask(check, op, name);
    }
}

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

/* Among the first `count` elements. */
static double count_differing(const ls_tensor *a, const ls_tensor *b, int64_t count) {
    double differing = 0;
    for (int64_t i = 0; i < count; i++)
        differing += (ls_tensor_get(a, i) == 0) != (ls_tensor_get(b, i) == 0);
    return differing;
}

/* Parts that share a random stream agree on their first elements, whatever their shapes. Each pair
 * is one more test, and the threshold grows to keep the chance of a false alarm. */
static void check_parts(ls_trace_check *check, const ls_op *op, const char *name) {
    const ls_step *step = &check->trace->steps[check->step];
    const double p = op->args.attrs.reals[0];
    int n_pieces = 0;
    LS_EACH_PIECE(piece, step, name)
        n_pieces++;
    LS_EACH_PIECE(a, step, name) {
        for (const ls_piece *b = ls_step_next(step, a); b; b = ls_step_next(step, b)) {
            if (ls_same_place(a, b))
                continue;
            const double count =
                fmin((double)ls_elements(&a->tensor.type), (double)ls_elements(&b->tensor.type));
            const double differing = count_differing(&a->tensor, &b->tensor, (int64_t)count);
            if (surprise(differing, count, 2 * p * (1 - p)) <= MAX_SURPRISE + 2 * log(n_pieces))
                continue;
            ls_failure failure = ls_new_failure(
                ls_judge_name(check->judge), check->step,
                "two parts of a dropout mask, on ranks %d and %d, are not drawn independently: "
                "they differ in %.0f of %.0f elements",
                a->rank, b->rank, differing, count);
            failure.rank = b->rank;
            reject(check, op, name, failure);
            return;
        }
    }
}

static void check_mask(ls_trace_check *check, const ls_op *op, const char *name, ls_arena *arena) {
    ls_tensor mask, before;
    if (!ls_find_traced(check, check->step, name, &op->outputs[0]->type, arena, &mask))
        return;
    const char *judge = ls_judge_name(check->judge);
    const int64_t elements = ls_elements(&mask.type);
    const double p = op->args.attrs.reals[0], count = (double)elements;
    double dropped = 0;
    for (int64_t i = 0; i < elements; i++)
        dropped += ls_tensor_get(&mask, i) == 0;
    if (surprise(dropped, count, p) > MAX_SURPRISE)
        reject(check, op, name,
               ls_new_failure(judge, check->step,
                              "dropout with p = %g dropped %.0f of %.0f elements, which chance "
                              "does not explain",
                              p, dropped, count));
    check_parts(check, op, name);
    if (check->step == 1 ||
        !ls_find_traced(check, check->step - 1, name, &mask.type, arena, &before))
        return;
    const double changed = count_differing(&mask, &before, elements);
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
        const char *name = ls_check_text(check, LS_TRACE_DROPOUT "%d", op->site.node);
        ls_auto_arena scratch = {0};
        if (ls_step_find(&check->trace->steps[check->step], name))
            check_mask(check, op, name, &scratch);
    }
}

/* The reference kernel recomputes the op from the device's own inputs, and holds each output to the
 * op's bound. Errors of earlier ops are part of those inputs, so only the op at fault fails. */
#include "harness/audit/audit.h"

#include "harness/audit/hint.h"

#include <math.h>
#include <string.h>

static bool reject(ls_op_check *check, const ls_op_call *seen, const ls_evaluation *found) {
    ls_op_call exact = *seen;
    exact.outputs = ls_tensors_like(seen->outputs, seen->n_outputs, &check->arena, check->error);
    if (!exact.outputs || !ls_evaluate_call(&exact, &(ls_evaluation){LS_NEAREST}, check->error))
        return false;
    const ls_element *first = &found->first;
    const int output = ls_is_collective(seen) ? first->member : first->output;
    const ls_finding site = {
        "output",     output,      &seen->outputs[output], &exact.outputs[output],
        first->index, first->bound};
    char problem[80];
    snprintf(problem, sizeof problem, "gave %lld wrong element%s for its own inputs",
             (long long)found->n_wrong, found->n_wrong == 1 ? "" : "s");
    if (!ls_blame_output(check, seen, &site, problem))
        return false;
    check->failure.want = first->want; /* the bound is about the value before its rounding */
    return true;
}

static bool hold_to_bounds(ls_op_check *check, const ls_op_call *seen, const ls_op_call *judged) {
    ls_evaluation evaluation = {LS_AUDIT, &check->device->liberties};
    if (!ls_evaluate_call(judged, &evaluation, check->error))
        return false;
    check->share = fmax(check->share, fmax(evaluation.share, evaluation.slope_share));
    check->n_inconclusive += evaluation.n_inconclusive;
    return evaluation.n_wrong == 0 || check->failure.failed || reject(check, seen, &evaluation);
}

static bool hold_member(ls_op_check *check, const ls_op_call *seen, int member) {
    ls_tensor outputs[LS_MAX_RANKS];
    for (int i = 0; i < seen->n_outputs; i++)
        outputs[i] = (ls_tensor){seen->outputs[i].type, i == member ? seen->outputs[i].data : NULL};
    ls_op_call alone = *seen;
    alone.outputs = outputs;
    return hold_to_bounds(check, seen, &alone);
}

/* Where two members differ, the blame goes to the one that is out of bounds, if either is. */
static bool audit_shared_result(ls_op_check *check, const ls_op_call *seen) {
    if (!hold_member(check, seen, 0))
        return false;
    for (int member = 1; member < seen->n_outputs; member++) {
        const ls_tensor *got = &seen->outputs[member], *want = &seen->outputs[0];
        const ls_finding site = {"output", member, got, want, ls_first_difference(got, want)};
        if (site.index >= 0)
            return hold_member(check, seen, member) &&
                   ls_blame(check, seen, &site, "gave a member other bits than it gave the first");
    }
    return true;
}

bool ls_audit(ls_op_check *check, const ls_op_call *seen) {
    check->n_inconclusive = 0;
    if (ls_is_collective(seen) && !(seen->def->flags & LS_OP_SCATTERS))
        return audit_shared_result(check, seen);
    return hold_to_bounds(check, seen, seen);
}

bool ls_report_inconclusive(ls_op_check *check, const ls_op_call *seen, bool probed,
                            ls_verdict *verdict) {
    const long long count = check->n_inconclusive;
    check->n_inconclusive = 0;
    if (count == 0 || check->failure.failed)
        return true;
    if (probed) {
        ls_verdict_note(verdict, LS_JUDGE_AUDIT,
                        "bounds of %s were too wide to tell, so an exact probe judged its shapes",
                        seen->def->name);
        return true;
    }
    char problem[96];
    snprintf(problem, sizeof problem,
             "is inconclusive: for %lld result%s the bound rivals the size", count,
             count == 1 ? "" : "s");
    const char *evidence = check->evidence;
    check->evidence = NULL; /* nothing is known to be wrong */
    check->judge = LS_JUDGE_AUDIT;
    const bool ok = ls_blame(check, seen, &(ls_finding){"output"}, problem);
    check->evidence = evidence;
    check->failure.inconclusive = true;
    snprintf(check->failure.hint, sizeof check->failure.hint, "%s",
             ls_is_matmul(seen)
                 ? "the probe judges a matmul of any length: leave it on"
                 : "rounding alone could account for any error on such data: try "
                   "shorter sums, terms of one sign, or rows without a large offset");
    return ok;
}

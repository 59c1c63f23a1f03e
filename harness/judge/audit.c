#include "harness/judge/audit.h"

#include "harness/judge/blame.h"

#include <math.h>
#include <string.h>

static bool reject(ls_bench *bench, const ls_work *seen, const ls_evaluation *found) {
    ls_work exact = *seen;
    exact.outputs = ls_tensors_like(seen->outputs, seen->n_outputs, &bench->arena, bench->error);
    if (!exact.outputs || !ls_evaluate_work(&exact, &(ls_evaluation){LS_NEAREST}, bench->error))
        return false;
    const ls_element *first = &found->first;
    const int output = ls_is_collective(seen) ? first->member : first->output;
    const ls_finding site = {
        "output",     output,      &seen->outputs[output], &exact.outputs[output],
        first->index, first->bound};
    char problem[80];
    snprintf(problem, sizeof problem, "gave %lld wrong element%s for its own inputs",
             (long long)found->n_wrong, found->n_wrong == 1 ? "" : "s");
    if (!ls_blame_output(bench, seen, &site, problem))
        return false;
    bench->failure.want = first->want; /* the bound is about the value before its rounding */
    return true;
}

static bool hold_to_bounds(ls_bench *bench, const ls_work *seen, const ls_work *judged) {
    ls_evaluation evaluation = {LS_AUDIT, &bench->device->liberties};
    if (!ls_evaluate_work(judged, &evaluation, bench->error))
        return false;
    bench->share = fmax(bench->share, evaluation.share);
    return evaluation.n_wrong == 0 || bench->failure.failed || reject(bench, seen, &evaluation);
}

static bool hold_member(ls_bench *bench, const ls_work *seen, int member) {
    ls_tensor outputs[LS_MAX_RANKS];
    for (int i = 0; i < seen->n_outputs; i++)
        outputs[i] = (ls_tensor){seen->outputs[i].type, i == member ? seen->outputs[i].data : NULL};
    ls_work alone = *seen;
    alone.outputs = outputs;
    return hold_to_bounds(bench, seen, &alone);
}

/* Where two members differ, the blame goes to the one that is out of bounds, if either is. */
static bool audit_shared_result(ls_bench *bench, const ls_work *seen) {
    if (!hold_member(bench, seen, 0))
        return false;
    for (int member = 1; member < seen->n_outputs; member++) {
        const ls_tensor *got = &seen->outputs[member], *want = &seen->outputs[0];
        const ls_finding site = {"output", member, got, want, ls_first_difference(got, want)};
        if (site.index >= 0)
            return hold_member(bench, seen, member) &&
                   ls_blame(bench, seen, &site, "gave a member other bits than it gave the first");
    }
    return true;
}

bool ls_audit(ls_bench *bench, const ls_work *seen) {
    if (ls_is_collective(seen) && strcmp(seen->def->name, "reduce_scatter") != 0)
        return audit_shared_result(bench, seen);
    return hold_to_bounds(bench, seen, seen);
}

/* The replicas judge: ranks that hold the same part of a tensor hold the same bits. The other
 * judges read only the lowest rank's copy, so this one also makes sure that no rank is missing:
 * what a stage of a pipeline has at all, each of its ranks has. */
#include "harness/judge/trace_check.h"
#include "reference/base/glob.h"

#include <stdio.h>

static void reject(ls_trace_check *check, const ls_piece *first, const ls_piece *copy,
                   int64_t index) {
    ls_failure failure =
        ls_new_failure("replicas", check->step, "rank %d's copy of %s differs from rank %d's",
                       copy->rank, copy->name, first->rank);
    ls_failure_in_tensor(&failure, copy->name, &copy->tensor, &first->tensor, index, 0);
    failure.index = ls_global_index(&copy->tensor.type, copy->region, index);
    failure.type = ls_global_type(&copy->tensor.type, copy->region);
    failure.rank = copy->rank;
    ls_verdict_fail(check->verdict, &failure);
}

static void check_piece(ls_trace_check *check, const ls_step *step, const ls_piece *piece) {
    unsigned holders = 0, stages = 0;
    LS_EACH_PIECE(other, step, piece->name) {
        holders |= 1U << other->rank;
        stages |= 1U << ls_axis_index(check->job, LS_MESH_PP, other->rank);
        if (other->rank <= piece->rank || !ls_same_place(piece, other))
            continue;
        const int64_t index = ls_first_difference(&piece->tensor, &other->tensor);
        if (index >= 0) {
            reject(check, piece, other, index);
            return;
        }
    }
    const unsigned missing = ls_ranks_at(check->job, LS_MESH_PP, stages) & ~holders;
    /* Only the owner of a shard of optimizer state need have it. */
    if (missing && !ls_after_prefix(piece->name, LS_TRACE_STATE)) {
        ls_failure failure = ls_new_failure("replicas", check->step, "rank %d has no %s",
                                            __builtin_ctz(missing), piece->name);
        failure.rank = __builtin_ctz(missing);
        snprintf(failure.tensor, sizeof failure.tensor, "%s", piece->name);
        ls_verdict_fail(check->verdict, &failure);
    }
}

bool ls_judge_replicas(ls_trace_check *check) {
    if (check->trace->n_ranks == 1) {
        ls_verdict_note(check->verdict, LS_JUDGE_REPLICAS, "there is one rank");
        return true;
    }
    ls_verdict_share(check->verdict, LS_JUDGE_REPLICAS, 0);
    for (check->step = -1; ls_next_step(check);) {
        const ls_step *step = &check->trace->steps[check->step];
        for (int i = 0; i < step->n_pieces; i++)
            if (!ls_quantity_is(step->pieces[i].name, LS_IS_LOCAL))
                check_piece(check, step, &step->pieces[i]);
    }
    return check->error->status == LS_OK;
}

/* The no-empty-pass rule for runs: one that computed nothing of interest proves nothing. */
#include "harness/judge/trace_check.h"
#include "reference/base/glob.h"

#include <math.h>

/* What a step lacks, from the gravest on. */
typedef enum { NONFINITE, SKIPPED, ZERO, INCONCLUSIVE, NOTHING } lack;

static const char *const complaints[] = {
    [NONFINITE] =
        "no step has a finite loss and finite gradients; allow = {\"nonfinite\"} waives this",
    [SKIPPED] = "the scaler skipped every update; allow = {\"nonfinite\"} waives this",
    [ZERO] = "no step has a finite gradient that is not all zero; allow = {\"zero\"} waives this",
    [INCONCLUSIVE] = ("in no step is the envelope tight enough to mean anything: rounding error is "
                      "as large as the gradients; allow = {\"zero\"} waives this"),
};

static bool find_lack(const ls_run *run, int number, unsigned allowed, lack *found,
                      ls_error *error) {
    const ls_step *step = &run->trace->steps[number];
    const ls_step_record *record = &run->verdict.steps[number];
    bool finite = isfinite(record->loss), nonzero = false;
    for (const ls_piece *piece = step->pieces; piece < step->pieces + step->n_pieces; piece++) {
        if (!ls_after_prefix(piece->name, "grad/"))
            continue;
        ls_arena scratch = {0};
        const double *g = ls_tensor_doubles(&piece->tensor, &scratch, error);
        const int64_t count = g ? ls_elements(&piece->tensor.type) : 0;
        for (int64_t i = 0; i < count; i++) {
            finite &= isfinite(g[i]) != 0;
            nonzero |= g[i] != 0;
        }
        ls_arena_free(&scratch);
        if (!g)
            return false;
    }
    const bool judged =
        run->verdict.judges[LS_JUDGE_ENVELOPE].ran || run->verdict.judges[LS_JUDGE_TWIN].ran;
    if (!finite || (record->skipped && run->job->optimizer.kind != LS_NO_OPTIMIZER))
        *found = allowed & LS_ALLOW_NONFINITE ? NOTHING : finite ? SKIPPED : NONFINITE;
    else if (allowed & LS_ALLOW_ZERO)
        *found = NOTHING;
    else
        *found = !nonzero ? ZERO : judged && !record->conclusive ? INCONCLUSIVE : NOTHING;
    return true;
}

/* A forward-only job may end with its result still split, and so use ranks with no collective. */
static bool leaves_result_split(const ls_run *run) {
    const ls_piece *out = ls_step_find(&run->trace->steps[1], "out");
    if (!out)
        return false;
    const ls_type global = ls_global_type(&out->tensor.type, out->region);
    return !ls_same_shape(&global, &out->tensor.type);
}

static const char *unused_feature(const ls_run *run) {
    const ls_job *job = run->job;
    const ls_op_counts *op_counts = &run->trace->steps[1].op_counts;
    if (!op_counts->entries)
        return NULL;
    bool recomputed = false, half = false, talked[LS_MESH_AXES] = {0};
    for (const ls_counted_op *op = op_counts->entries; op < op_counts->entries + op_counts->count;
         op++) {
        recomputed |= op->phase == LS_RECOMPUTE;
        half |= op->half;
        if (op->mesh_axis >= 0 && op->mesh_axis < LS_MESH_AXES)
            talked[op->mesh_axis] = true;
    }
    if (job->recompute.asked && !recomputed)
        return "recompute, but no op was recomputed";
    if (job->amp.level != LS_NO_AMP && !half)
        return "AMP, but no op ran in 16 bits";
    if (op_counts->model_only || leaves_result_split(run))
        return NULL;
    if (job->parallel.dp > 1 && !talked[LS_MESH_DP])
        return "data parallelism, but no collective ran for it";
    if (job->parallel.tp > 1 && !talked[LS_MESH_TP])
        return "tensor parallelism, but no collective ran for it (does a parameter have `tp`?)";
    return NULL;
}

bool ls_check_nonempty(const ls_run *run, unsigned allowed, ls_failure *failure, ls_error *error) {
    *failure = (ls_failure){0};
    lack least = run->job->forward_only ? NOTHING : NONFINITE;
    for (int step = 1; step <= run->job->steps && least != NOTHING; step++) {
        lack found = NONFINITE;
        if (!find_lack(run, step, allowed, &found, error))
            return false;
        least = found > least ? found : least;
    }
    const char *unused = allowed & LS_ALLOW_UNUSED ? NULL : unused_feature(run);
    if (least != NOTHING)
        *failure = ls_new_failure("empty", -1, "the run proves nothing: %s", complaints[least]);
    else if (unused)
        *failure = ls_new_failure("empty", -1,
                                  "the job asks for %s; allow = {\"unused\"} waives this", unused);
    return true;
}

/* The no-empty-pass rule for runs: one that computed nothing of interest proves nothing. */
#include "harness/judge/envelope/distance.h"
#include "harness/judge/features.h"
#include "reference/base/glob.h"

#include <math.h>

/* What a step lacks, from the gravest on. */
typedef enum { NONFINITE, SKIPPED, ZERO, INCONCLUSIVE, NOTHING } lack;

static const char *const complaints[] = {
    [NONFINITE] =
        "no step has a finite loss and finite gradients; allow = {\"nonfinite\"} waives this",
    [SKIPPED] = "the scaler skipped every update; allow = {\"nonfinite\"} waives this",
    [ZERO] = "no step has a finite gradient that is not all zero; allow = {\"zero\"} waives this",
    [INCONCLUSIVE] = ("in no step is the envelope tight enough to mean anything: some gradient is "
                      "lost to rounding or underflow; allow = {\"zero\"} waives this"),
};

static lack find_lack(const ls_run *run, int number, unsigned allowed) {
    const ls_step *step = &run->trace->steps[number];
    const ls_step_record *record = &run->verdict.steps[number];
    bool finite = isfinite(record->loss), nonzero = false;
    for (const ls_piece *piece = step->pieces; piece < step->pieces + step->n_pieces; piece++) {
        if (!ls_after_prefix(piece->name, LS_TRACE_GRAD))
            continue;
        const ls_l2_distance own = ls_distance_between(&piece->tensor, &piece->tensor);
        finite &= own.finite;
        nonzero |= own.norm > 0;
    }
    const bool judged =
        run->verdict.judges[LS_JUDGE_ENVELOPE].ran || run->verdict.judges[LS_JUDGE_TWIN].ran;
    if (!finite || (record->skipped && run->job->optimizer.kind != LS_NO_OPTIMIZER))
        return allowed & LS_ALLOW_NONFINITE ? NOTHING : finite ? SKIPPED : NONFINITE;
    if (allowed & LS_ALLOW_ZERO)
        return NOTHING;
    return !nonzero ? ZERO : judged && !record->conclusive ? INCONCLUSIVE : NOTHING;
}

ls_failure ls_check_nonempty(const ls_run *run, unsigned allowed) {
    lack least = run->job->forward_only ? NOTHING : NONFINITE;
    for (int step = 1; step <= run->job->steps && least != NOTHING; step++) {
        const lack found = find_lack(run, step, allowed);
        least = found > least ? found : least;
    }
    if (least != NOTHING) {
        ls_failure failure =
            ls_new_failure("empty", -1, "the run proves nothing: %s", complaints[least]);
        failure.inconclusive = least == INCONCLUSIVE;
        if (failure.inconclusive)
            snprintf(failure.hint, sizeof failure.hint, "%s",
                     run->verdict.judges[LS_JUDGE_ENVELOPE].note);
        return failure;
    }
    for (const ls_feature *feature = ls_features; feature->name; feature++)
        if (feature->consequence == LS_FAILS_THE_RUN && !(allowed & LS_ALLOW_UNUSED) &&
            feature->use(run, feature) == LS_IDLE)
            return ls_new_failure("empty", -1,
                                  "the job asks for %s; allow = {\"unused\"} waives this",
                                  feature->complaint);
    return (ls_failure){0};
}

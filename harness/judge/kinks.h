/* ReLU units that a run switched otherwise than its f64 twin would. The twin and the references
 * follow the run's masks, so each such unit must be shown to lie within rounding of zero. */
#ifndef LS_JUDGE_KINKS_H
#define LS_JUDGE_KINKS_H

#include "harness/judge/trial.h"

typedef struct {
    const char *input, *mask; /* names in the twin's trace and in the run's */
    int64_t index;
    double z; /* the twin's input */
} ls_kink;

/* Those not yet explained. They live in the trial's arena. */
typedef struct {
    ls_kink *items;
    int count;
    /* Some ReLU met a NaN, where frameworks differ over the gradient. */
    bool nan_in_twin, nan_in_run;
} ls_kinks;

ls_kinks ls_find_kinks(ls_trial *trial, const ls_step *twin);
/* Drops those that this reference's own error explains. */
void ls_explain_kinks(ls_trial *trial, ls_kinks *kinks, const ls_step *reference);
void ls_reject_kink(ls_trial *trial, const ls_kink *kink);

#endif

/* ReLU units that a run switched otherwise than its f64 twin would. The twin and the references
 * follow the run's masks, so each such unit must be shown to lie within rounding of zero. */
#ifndef LS_JUDGE_ENVELOPE_RELU_FLIPS_H
#define LS_JUDGE_ENVELOPE_RELU_FLIPS_H

#include "harness/judge/trace_check.h"

typedef struct {
    const char *input, *mask; /* names in the twin's trace and in the run's */
    int64_t index;
    double z; /* the twin's input */
} ls_relu_flip;

/* Those not yet explained. They live in the trial's arena. */
typedef struct {
    ls_relu_flip *items;
    int count;
    /* Some ReLU met a NaN, where frameworks differ over the gradient. */
    bool nan_in_f64, nan_in_run;
} ls_relu_flips;

ls_relu_flips ls_find_flips(ls_trace_check *check, const ls_step *f64_step);
/* Drops those that this reference's own error explains. */
void ls_explain_flips(ls_trace_check *check, ls_relu_flips *flips, const ls_step *reference);
void ls_reject_flip(ls_trace_check *check, const ls_relu_flip *flip);

#endif

/* ReLU units that a run switched otherwise than the f64 step would. That step and the references
 * follow the run's masks, so each such unit must be shown to lie within rounding of zero. */
#ifndef LS_JUDGE_ENVELOPE_RELU_FLIPS_H
#define LS_JUDGE_ENVELOPE_RELU_FLIPS_H

#include "harness/judge/trace_check.h"

typedef struct {
    const char *input, *mask; /* names in the f64 step's trace and in the run's */
    int64_t index;
    double z; /* the input in the f64 step */
} ls_relu_flip;

/* Those not yet explained. They live in the check's arena. */
typedef struct {
    ls_relu_flip *items;
    int count;
    bool met_nan; /* then frameworks differ over the gradient, and none is wrong */
} ls_relu_flips;

ls_relu_flips ls_find_flips(ls_trace_check *check, const ls_step *f64_step);
/* Drops those that this reference's own error explains. */
void ls_explain_flips(ls_trace_check *check, ls_relu_flips *flips, const ls_step *reference);
void ls_reject_flip(ls_trace_check *check, const ls_relu_flip *flip);

#endif

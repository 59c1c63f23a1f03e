/* Choices that a run made otherwise than the f64 step would: a ReLU unit that it switched, or an
 * element that it put among the top k in place of a rival. That step and the references follow the
 * run's masks, so each such choice must be shown to have been within rounding of a tie. */
#ifndef LS_JUDGE_ENVELOPE_FLIPS_H
#define LS_JUDGE_ENVELOPE_FLIPS_H

#include "harness/judge/trace_check.h"

typedef struct {
    const char *input, *mask; /* names in the f64 step's trace and in the run's */
    const ls_op *op;          /* in the job's graph */
    int64_t index, rival;     /* the rival of a ReLU unit is zero, which -1 stands for */
    double margin;            /* the input less its rival's, in the f64 step */
} ls_flip;

/* Those not yet explained. They live in the check's arena. */
typedef struct {
    ls_flip *items;
    int count;
    bool met_nan; /* in a ReLU; then frameworks differ over the gradient, and none is wrong */
} ls_flips;

ls_flips ls_find_flips(ls_trace_check *check, const ls_step *f64_step);
/* Drops those that this reference's own error explains. */
void ls_explain_flips(ls_trace_check *check, ls_flips *flips, const ls_step *reference);
void ls_reject_flip(ls_trace_check *check, const ls_flip *flip);

#endif

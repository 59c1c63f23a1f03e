/* Saying where two wide runs depart from each other, and why. Each function sets the finding. */
#ifndef LS_COMPARE_DEPARTURE_H
#define LS_COMPARE_DEPARTURE_H

#include "harness/compare/comparison.h"

typedef struct {
    ls_comparison_state *state;
    ls_recorded_step *a, *b;
    const ls_recorded_step *earlier; /* A's step before, which is empty at step 1 */
    int number;                      /* at exit, one past the last step */
    double allowed;                  /* the relative gap that rounding explains */
    double share;                    /* the largest part of a bound that was used */
    double used;                     /* the largest relative gap */
    ls_gaps weights, gradients, buffers, updates;
} ls_wide_step;

void ls_report_weights(const ls_wide_step *step);
void ls_report_gradients(const ls_wide_step *step);
void ls_report_buffers(const ls_wide_step *step);
void ls_report_updates(const ls_wide_step *step);
/* Only if the gradients were of other sizes before a clip that made them alike. */
void ls_report_hidden_factor(const ls_wide_step *step);

#endif

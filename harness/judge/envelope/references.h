/* Single steps on the exact kernels, from a traced state and with its masks, up to the point where
 * the gradients are summed: the f64 twin, and the references that round as a device may. */
#ifndef LS_JUDGE_ENVELOPE_REFERENCES_H
#define LS_JUDGE_ENVELOPE_REFERENCES_H

#include "harness/judge/trace_check.h"

typedef struct {
    const ls_trace_check *check;
    ls_job plain, rounded;
    ls_plan f64_plan, rounded_plan;
    ls_device *device;
    ls_arena arena;
} ls_references;

/* The largest value seen, over its dtype's largest. At least 1 where an op may overflow inside, and
 * infinite where that could leave any number behind, as in a variance. */
typedef struct {
    double forward, step;
} ls_peaks;

/* Close them even when opening fails. */
bool ls_open_references(ls_references *references, const ls_trace_check *check);
void ls_close_references(ls_references *references);

/* Each runs the trial's current step, which is step 1 of the new trace that it returns. */
ls_trace *ls_run_f64_step(ls_references *references);
/* Variant 0 rounds to nearest. */
ls_trace *ls_run_reference(ls_references *references, int variant, ls_peaks *peaks);

#endif

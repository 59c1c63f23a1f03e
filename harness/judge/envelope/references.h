/* Single steps on the exact kernels, from a traced state and with its masks, up to the point where
 * the gradients are summed: the f64 step, and the references that round as a device may. */
#ifndef LS_JUDGE_ENVELOPE_REFERENCES_H
#define LS_JUDGE_ENVELOPE_REFERENCES_H

#include "harness/judge/trace_check.h"

/* A bound only grows, so references are added until it holds, and a failure takes this many. */
enum { LS_MAX_REFERENCES = 64 };
/* These come last, since they blunt the bound of whatever comes near zero. */
enum { LS_FIRST_TO_ERR_NEAR_ZERO = LS_MAX_REFERENCES - 8 };

typedef struct {
    const ls_trace_check *check;
    ls_job plain, rounded;
    ls_plan f64_plan, rounded_plan;
    ls_dtype *meant;    /* by value of the f64 plan: the type that the job gives it */
    ls_trace *followed; /* with FP8: what the f64 step takes from the run's step `followed_step` */
    int followed_step;
    ls_device *device;
    ls_arena arena;
} ls_references;

/* Close them even when opening fails. */
bool ls_open_references(ls_references *references, const ls_trace_check *check);
void ls_close_references(ls_references *references);

/* Each runs the check's current step, which is step 1 of the new trace that it returns. */

/* Variant 0 is the f64 step itself. The others keep its range, but have the job's precision. */
ls_trace *ls_run_f64_step(ls_references *references, int variant);
/* Variant 0 rounds to nearest, and the others at random. Variant 1 also turns whatever may overflow
 * into NaN, and tells whether that happened in the forward pass. */
ls_trace *ls_run_reference(ls_references *references, int variant, bool *forward_may_overflow);

/* Moves each element of an f64 tensor by up to an ULP of `dtype`. Equal numbers move alike. */
void ls_jitter(const ls_tensor *tensor, ls_dtype dtype, uint64_t salt);

#endif

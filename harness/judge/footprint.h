/* What executing a plan takes in memory, in bytes, found without executing it. */
#ifndef LS_JUDGE_FOOTPRINT_H
#define LS_JUDGE_FOOTPRINT_H

#include "reference/passes/compile.h"

/* The most that the host holds at any op. */
typedef struct {
    double copies;      /* when the device has memory of its own */
    double with_device; /* when it does not */
} ls_peak;

typedef struct {
    double rank_peaks[LS_MAX_RANKS]; /* of live tensors */
    double tensors; /* the peak of all ranks' live tensors, and of what feeds them */
    double state;   /* live between two steps */
    /* When ops only run; when replay records them; when they are audited; when they are probed. */
    ls_peak plain, recorded, observed, probed;
    double largest_probe; /* on the device */
    double fingerprints;  /* replay's, for one step */

    double start, step;             /* what step 0 and each other step add to a trace */
    double whole_start, whole_step; /* the same if no piece is shared */
    double twin_step;               /* the part of `step` that the twin judge reads */
    double split;                   /* the global gradients of which ranks hold parts */
} ls_footprint;

/* With `as_f64`, every floating value of the plan is first made f64. */
bool ls_measure_footprint(const ls_job *job, ls_plan *plan, bool as_f64, ls_footprint *footprint,
                          ls_error *error);

#endif

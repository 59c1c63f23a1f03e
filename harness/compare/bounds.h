/* How much of an own run's error rounding explains. `peer` is the other command, at the same step.
 */
#ifndef LS_COMPARE_BOUNDS_H
#define LS_COMPARE_BOUNDS_H

#include "harness/compare/own_run.h"

/* Copies of the run's gradients or buffers, each with what it is allowed. They live in the run. */
bool ls_bound_each(ls_own_run *run, const ls_own_run *peer, const ls_gaps *gaps, ls_gaps *bounded,
                   ls_error *error);
/* All its updates as one. */
ls_gap ls_bound_updates(const ls_own_run *run, const ls_own_run *peer);

#endif

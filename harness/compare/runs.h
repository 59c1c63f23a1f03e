/* Running a command with the recorder in it. */
#ifndef LS_COMPARE_RUNS_H
#define LS_COMPARE_RUNS_H

#include "harness/compare/comparison.h"

/* The steps after which a wide run is ended. */
int ls_step_limit(const ls_comparison_state *state);
/* Whether the run was ended before its script was done. */
bool ls_run_was_ended(const ls_comparison_state *state, const ls_side *side, ls_run_kind kind);

/* A command that fails, or records nothing, sets the finding. False is for lockstep's own trouble,
 * and for being stopped. */
bool ls_run_side(ls_comparison_state *state, ls_side *side, ls_run_kind kind, ls_error *error);

#endif

/* Judging the two commands by their runs in f64. */
#ifndef LS_COMPARE_WIDE_H
#define LS_COMPARE_WIDE_H

#include "harness/compare/comparison.h"

/* Sets the finding unless they agree, and the numbers of steps. */
bool ls_judge_wide_runs(ls_comparison_state *state, ls_error *error);

#endif

/* Roundings that are each of the usual size, but should not be there. */
#ifndef LS_COMPARE_NARROWED_H
#define LS_COMPARE_NARROWED_H

#include "harness/compare/own_run.h"

/* Sets the finding if there is one. Returns whether a run without compile is needed to tell. */
bool ls_judge_narrowing(ls_comparison_state *state, const ls_own_run *run, const ls_own_run *peer,
                        int step);

#endif

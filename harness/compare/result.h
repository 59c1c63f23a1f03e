/* A comparison's findings, as a report holds them. */
#ifndef LS_COMPARE_RESULT_H
#define LS_COMPARE_RESULT_H

#include "harness/compare/comparison.h"

bool ls_make_compare_result(ls_comparison_state *state, ls_compare_result *result, ls_error *error);

#endif

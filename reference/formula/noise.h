/* The rule for a graph of many ops. */
#ifndef LS_FORMULA_NOISE_H
#define LS_FORMULA_NOISE_H

#include "reference/formula/evaluate.h"

/* Grades the claims as right, inconclusive or wrong. `ruling` starts zeroed. */
bool ls_judge_by_noise(const ls_lowering *lowering, const ls_format *narrow, ls_ruling *ruling,
                       ls_error *error);

#endif

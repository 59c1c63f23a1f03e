/* The rule for a graph of many ops. */
#ifndef LS_FORMULA_NOISE_H
#define LS_FORMULA_NOISE_H

#include "reference/formula/evaluate.h"

/* As ls_judge_lowering, in one pass: each claim is right, inconclusive or wrong. */
ls_ruling *ls_judge_by_noise(const ls_lowering *lowering, const ls_format *narrow, ls_error *error);

#endif

/* Telling that a wide result has passed through 16 bits, where its formula does not. */
#ifndef LS_FORMULA_GRID_H
#define LS_FORMULA_GRID_H

#include "reference/formula/formula.h"

/* Whether all of `got` are numbers of `dtype`, although those of `drawn` are not even near such. */
bool ls_lies_on_grid(const ls_ball *got, const ls_ball *drawn, ls_dtype dtype);

/* Whether the step that gives a claim's value stays in its format when others are narrowed. */
bool ls_ends_wide(const ls_lowering *lowering, const ls_claim *claim);

#endif

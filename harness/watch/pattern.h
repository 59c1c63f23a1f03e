/* Hints: known patterns that a wrong tensor fits. */
#ifndef LS_WATCH_PATTERN_H
#define LS_WATCH_PATTERN_H

#include "harness/verdict/verdict.h"
#include "reference/formula/formula.h"

/* Sets the failure's hint, if a pattern fits. `dtype` is that of the claim. */
void ls_find_pattern(const ls_ruling *ruling, ls_dtype dtype, ls_failure *failure);

#endif

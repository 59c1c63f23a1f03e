/* Judging one lowered call, and saying what was found. */
#ifndef LS_WATCH_FINDING_H
#define LS_WATCH_FINDING_H

#include "harness/format/safetensors.h"
#include "reference/formula/formula.h"

#include <jansson.h>

const char *ls_grade_name(ls_grade grade);
ls_grade ls_grade_of(const json_t *finding);

/* A new array of findings, one for each claim; or of one, unknown, if the formula cannot be judged.
 * NULL when out of memory. A finding has `verdict` and `share`; what is known of `why`, `claim`,
 * `element`, `got`, `want`, `radius` and `hint`; and if it is wrong, a report's `failure`. */
json_t *ls_judge_formula(const json_t *formula, const ls_archive *tensors);
/* Such an array, for a call that has no formula. */
json_t *ls_unknown_call(const char *why);
/* The first of those with the worst verdict and the largest share. */
json_t *ls_worst_finding(const json_t *findings);

#endif

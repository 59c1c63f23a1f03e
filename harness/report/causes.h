/* Failures, grouped by what caused them. */
#ifndef LS_REPORT_CAUSES_H
#define LS_REPORT_CAUSES_H

#include "harness/report/record.h"

/* A new string that names a failure's cause: its op, or else what the judge said, without numbers.
 * It is foreign text. NULL when out of memory. */
json_t *ls_cause_of(const json_t *result);

/* A new array with one {cause, cases} for each cause of the results that count against the run,
 * those with the most results first. `cases` holds indexes into the record's; the first is that of
 * the smallest failure. NULL when out of memory. */
json_t *ls_group_by_cause(const json_t *record);
/* The result at a place in a group's `cases`. */
const json_t *ls_case_of_cause(const json_t *record, const json_t *group, size_t index);
size_t ls_count_of_cause(const json_t *group);

#endif

/* What was asked of a run, and where it ran. A part's `request` is described in the schema; reports
 * of lockstep 0.1.0 have none. */
#ifndef LS_REPORT_REQUEST_H
#define LS_REPORT_REQUEST_H

#include "harness/report/record.h"

/* A new flat object of texts, such as "backend.name" and "host.cpu". NULL when out of memory. */
json_t *ls_environment(const json_t *part);

/* A flag that bears on verdicts and that the two parts did not share, such as "fault"; or NULL. */
const char *ls_differing_condition(const json_t *a, const json_t *b);
/* The same, or else one that says how often and how strictly cases run, such as "seed". */
const char *ls_differing_flag(const json_t *a, const json_t *b);

/* Marks as incomplete each part that has fewer results than its request called for, and then the
 * record. False only when memory is exhausted. */
bool ls_hold_against_request(json_t *record);

#endif

/* Counting verdicts into a report's cases. A case is one op with one set of types, so the tally
 * stays small however long a script runs. It is a JSON object, and starts as an empty one. */
#ifndef LS_WATCH_TALLY_H
#define LS_WATCH_TALLY_H

#include "reference/formula/formula.h"

#include <jansson.h>

/* The entry for anything that has `op` and `types`, made if need be. It is borrowed, and NULL when
 * memory is exhausted. Its `failure` is for the caller to set. */
json_t *ls_tally_entry(json_t *tally, const json_t *call);
/* Counts calls that got the finding's verdict. False when memory is exhausted. */
bool ls_count_finding(json_t *entry, const json_t *call, const json_t *finding, json_int_t calls);
/* Counts calls that were made, whether or not they were recorded. */
bool ls_count_seen(json_t *entry, json_int_t calls);

/* New values for a report: its `cases`, failures first and as they came; and its `calls`. */
json_t *ls_tally_cases(const json_t *tally);
json_t *ls_tally_calls(const json_t *tally);

#endif

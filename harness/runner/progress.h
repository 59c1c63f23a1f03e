/* What a run prints. A terminal gets one line that is rewritten, and a line for each case that
 * needs a look; anything else gets a plain line for every case. */
#ifndef LS_RUNNER_PROGRESS_H
#define LS_RUNNER_PROGRESS_H

#include "harness/runner/burn.h"
#include "harness/runner/names.h"

#include <jansson.h>

typedef struct {
    bool terminal, colour, strict;
    bool seeds;         /* they tell results apart, so they are shown */
    const char *folder; /* the report's */
    int total, done, failed;
    double duration; /* of a burn, or 0 */
    double logged;   /* when a log last got the burn's totals */
    char totals[160];
} ls_progress;

ls_progress ls_new_progress(int total, bool strict, bool seeds, const char *folder);
void ls_show_start(const ls_progress *progress, const json_t *backend,
                   const ls_names *skipped_judges);
void ls_show_result(ls_progress *progress, const json_t *result, const char *output);
void ls_show_totals(ls_progress *progress, double seconds, const ls_burn_totals *totals);
/* A line for each of the first few groups of ls_group_by_cause that hold several failures. */
void ls_show_common_causes(const json_t *record, const json_t *causes);
/* For each cause, its smallest failure in full and the names of some others; then the counts. */
void ls_show_end(const ls_progress *progress, const json_t *record);

#endif

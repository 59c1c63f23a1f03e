/* --rerun-failed: narrowing a run to the results that failed in an earlier record. */
#ifndef LS_RUNNER_RERUN_FAILED_H
#define LS_RUNNER_RERUN_FAILED_H

#include "harness/runner/agenda.h"

/* Appends the files that had a failure, each once. */
bool ls_add_failed_files(ls_arena *arena, const json_t *record, ls_names *paths, ls_error *error);

/* Leaves one task for each failed result, with its seed and device; a file that failed to load has
 * all its cases run. Sets *missing to the number of failed results that match no task. The record
 * must outlive the agenda. */
bool ls_keep_failed_tasks(ls_agenda *agenda, const json_t *record, int *missing, ls_error *error);

#endif

/* --rerun-failed: running again what failed in an earlier report, or never finished. Only a new
 * result that passes, under the same conditions, clears a failure; any other stands in the new
 * report. */
#ifndef LS_RUNNER_RERUN_FAILED_H
#define LS_RUNNER_RERUN_FAILED_H

#include "harness/runner/agenda.h"
#include "harness/runner/out_folder.h"

typedef struct {
    json_t *earlier;
    json_t *failed, *unfinished; /* its results and its entries */
    json_t *left;                /* those entries that got no task */
} ls_rerun;

/* Reads the report in `folder`, and appends the files to run again. Free it even after a failure.
 */
bool ls_start_rerun(ls_rerun *rerun, const char *folder, ls_arena *arena, ls_names *files,
                    ls_error *error);
void ls_free_rerun(ls_rerun *rerun);
/* `now` has the `backend` and the `request` of the new run. */
bool ls_check_rerun(const ls_rerun *rerun, const json_t *now, ls_error *error);

/* Leaves a task for each failed or unfinished result, with its seed and device; a file that failed
 * to load has all its cases run. The rerun must outlive the agenda. */
bool ls_keep_failed_tasks(ls_agenda *agenda, ls_rerun *rerun, ls_error *error);
/* Adds to the new record what still stands, with its evidence. */
bool ls_carry_failures(const ls_rerun *rerun, json_t *record, ls_out_folder *folder,
                       ls_error *error);

#endif

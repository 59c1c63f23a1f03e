/* An entry of a report's "cases", from a task and what came of it. */
#ifndef LS_RUNNER_RESULT_H
#define LS_RUNNER_RESULT_H

#include "harness/runner/agenda.h"
#include "harness/runner/pool.h"

/* `outcome` is NULL for a task with a mistake. `evidence` is the case's own folder, or "". NULL
 * only when memory is exhausted. */
json_t *ls_make_result(const ls_case_task *task, const ls_outcome *outcome, const char *evidence,
                       const ls_run_settings *settings);

#endif

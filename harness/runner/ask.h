/* Questions for workers that need no case to run. */
#ifndef LS_RUNNER_ASK_H
#define LS_RUNNER_ASK_H

#include "harness/runner/discover.h"
#include "harness/runner/pool.h"

/* Opens the backend in a worker, and returns its greeting. The error is LS_INVALID or
 * LS_UNAVAILABLE, and ends with what the worker printed. */
json_t *ls_ask_for_greeting(ls_worker_pool *pool, bool alone, ls_error *error);

/* Has workers load the files, for LS_ASK_LIST or LS_ASK_FAULT. Returns a new array with each file's
 * reply, or the text of its mistake. */
json_t *ls_ask_about_files(const ls_run_settings *settings, ls_request_kind kind,
                           const ls_found_files *files, ls_error *error);

#endif

/* The record of a run, around its results. */
#ifndef LS_RUNNER_RUN_RECORD_H
#define LS_RUNNER_RUN_RECORD_H

#include "harness/runner/agenda.h"

/* The time `ago` seconds before now, as a new string in ISO 8601. */
json_t *ls_time_json(double ago);

/* Takes over `backend` and `cases`, either of which may be NULL for exhausted memory. Its "command"
 * is left empty. */
json_t *ls_make_record(const ls_run_settings *settings, double seconds, bool complete,
                       json_t *backend, json_t *cases, ls_error *error);

/* The record of a run that never opened its backend: it has only the tasks' mistakes. It is
 * incomplete unless the cause is LS_UNAVAILABLE. */
json_t *ls_record_without_backend(const ls_run_settings *settings, const ls_case_task *tasks,
                                  int count, const ls_error *cause, ls_error *error);

#endif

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

/* Adds to a list of `unfinished` work, as ls_json_plus does. Consecutive seeds share an entry. */
json_t *ls_add_unfinished(json_t *list, const ls_case_task *task);
/* Adds the command line, as ls_json_with does. */
json_t *ls_add_command(json_t *record, const ls_invocation *invocation);
/* Adds what was asked for, as ls_json_with does: the command, the request and the shard. */
json_t *ls_add_request(json_t *record, const ls_invocation *invocation,
                       const ls_worker_settings *worker, const ls_agenda *agenda);

/* Puts a report of the invocation's error in the place of its stale one. */
void ls_report_refusal(const ls_invocation *invocation);

#endif

/* Runs cases and gives the result record. It prints nothing but warnings, and writes no report.
 *
 *     ls_make_agenda(&query, &settings, &agenda, error);
 *     suite = ls_open_suite(&settings, agenda.count, error);
 *     record = ls_run_suite(suite, agenda.tasks, agenda.count, &options, error);
 *     ls_close_suite(suite);
 */
#ifndef LS_RUNNER_SUITE_H
#define LS_RUNNER_SUITE_H

#include "harness/runner/agenda.h"

typedef struct ls_suite ls_suite;

typedef struct {
    const char *evidence; /* a folder for what failures save, or NULL */
    /* Optional. Sees each result as it comes, with the end of what its case printed. Returning
     * false ends the run, as at a first failure. */
    bool (*on_result)(void *context, const json_t *result, const char *output);
    void *context;
} ls_suite_options;

/* Reads the expectations, and opens the backend in a first worker; its error is passed on. The
 * number of tasks decides how the cores are shared. The settings must outlive the suite. */
ls_suite *ls_open_suite(const ls_run_settings *settings, int n_tasks, ls_error *error);
/* The backend as it described itself before running anything. Borrowed. */
const json_t *ls_suite_backend(const ls_suite *suite);
/* Refuses a backend on which no fault can be planted. */
bool ls_check_plantable(const ls_suite *suite, ls_error *error);

/* A new record, with results in the order of the tasks. If the run was ended or interrupted it has
 * those that finished, and is not "complete". Its "command" and "shard" are left to the caller.
 * May be called again, and reuses the workers. */
json_t *ls_run_suite(ls_suite *suite, const ls_case_task *tasks, int count,
                     const ls_suite_options *options, ls_error *error);
void ls_close_suite(ls_suite *suite);

/* The record of a run that never opened its backend: it has only the tasks' mistakes. It is
 * incomplete unless the cause is LS_UNAVAILABLE. */
json_t *ls_record_without_backend(const ls_run_settings *settings, const ls_case_task *tasks,
                                  int count, const ls_error *cause, ls_error *error);

#endif

/* Runs cases and gives the result record. It prints nothing but warnings, and writes no report.
 *
 *     suite = ls_open_suite(&settings, error);
 *     ls_make_agenda(&query, &settings, &agenda, error);
 *     record = ls_run_suite(suite, agenda.tasks, agenda.count, &options, error);
 *     ls_close_suite(suite);
 */
#ifndef LS_RUNNER_SUITE_H
#define LS_RUNNER_SUITE_H

#include "harness/runner/agenda.h"
#include "harness/runner/burn.h"

typedef struct ls_suite ls_suite;

/* All may be zero. */
typedef struct {
    const char *evidence; /* a folder for what failures save */
    double seconds;       /* for which the tasks are repeated, with fresh seeds */
    bool timeline;        /* keep one, if the tasks are repeated or the backend lists cards */
    /* Sees each result that is kept, as it comes, with the end of what its case printed. Returning
     * false ends the run, as at a first failure. */
    bool (*on_result)(void *context, const json_t *result, const char *output);
    /* While tasks are repeated: the totals, every second; and the record so far, which it takes
     * over, at the start, at the first error and every minute. */
    void (*on_totals)(void *context, double seconds, const ls_burn_totals *totals);
    void (*on_draft)(void *context, json_t *record);
    void *context;
} ls_suite_options;

/* Reads the expectations, and opens the backend in a first worker; its error is passed on. The
 * settings must outlive the suite. */
ls_suite *ls_open_suite(const ls_run_settings *settings, ls_error *error);
/* The worker's first words, with the backend as it was before running anything. Borrowed. */
const json_t *ls_suite_greeting(const ls_suite *suite);
/* Refuses a backend on which no fault can be planted. */
bool ls_check_plantable(const ls_suite *suite, ls_error *error);

/* A new record, with results in the order of the tasks. If the run was ended or interrupted it has
 * those that finished, and is not "complete". May be called again, and reuses the workers. */
json_t *ls_run_suite(ls_suite *suite, const ls_case_task *tasks, int count,
                     const ls_suite_options *options, ls_error *error);
void ls_close_suite(ls_suite *suite);

#endif

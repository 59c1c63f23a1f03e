#include "harness/runner/suite.h"

#include "build_config.h"
#include "harness/base/clock.h"
#include "harness/base/json.h"
#include "harness/report/record.h"
#include "harness/runner/ask.h"
#include "harness/runner/description.h"
#include "harness/runner/expectations.h"
#include "harness/runner/machine.h"
#include "harness/runner/result.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The default for backends whose every worker holds a GPU context or a framework's processes. */
enum { MOST_HEAVY_WORKERS = 4 };

struct ls_suite {
    const ls_run_settings *settings;
    ls_worker_pool *pool;
    json_t *expectations;
    json_t *greeting; /* the first worker's */
};

typedef struct {
    ls_suite *suite;
    const ls_suite_options *options;
    const ls_case_task *tasks;
    int *ordered;     /* for each order, its task */
    json_t **results; /* for each task; NULL until it finishes */
    json_t *learned;
    bool out_of_memory;
} suite_run;

static bool start_workers(ls_suite *suite, int n_tasks, ls_error *error) {
    const ls_run_settings *settings = suite->settings;
    /* A launcher binds its ranks to cores and GPUs as if it had the machine to itself. */
    const int most = settings->worker.launcher && !settings->jobs ? 1 : n_tasks;
    suite->pool = ls_open_worker_pool(settings, most, false, error);
    suite->greeting = suite->pool ? ls_ask_for_greeting(suite->pool, error) : NULL;
    if (!suite->greeting)
        return false;
    if (settings->jobs || ls_flag_at(suite->greeting, "light") ||
        ls_worker_pool_size(suite->pool) <= MOST_HEAVY_WORKERS)
        return true;
    ls_close_worker_pool(suite->pool);
    suite->pool = ls_open_worker_pool(settings, MOST_HEAVY_WORKERS, false, error);
    return suite->pool;
}

ls_suite *ls_open_suite(const ls_run_settings *settings, int n_tasks, ls_error *error) {
    ls_suite *suite = calloc(1, sizeof *suite);
    if (!suite) {
        (void)ls_out_of_memory(error);
        return NULL;
    }
    suite->settings = settings;
    suite->expectations = ls_load_expectations(&settings->expectations, error);
    if (suite->expectations && start_workers(suite, n_tasks, error))
        return suite;
    ls_close_suite(suite);
    return NULL;
}

const json_t *ls_suite_backend(const ls_suite *suite) {
    return json_object_get(suite->greeting, "backend");
}

bool ls_check_plantable(const ls_suite *suite, ls_error *error) {
    return ls_flag_at(suite->greeting, "plantable") ||
           ls_fail(error, LS_INVALID,
                   "a fault needs a device in lockstep's own process: no framework or --launcher");
}

void ls_close_suite(ls_suite *suite) {
    if (!suite)
        return;
    ls_close_worker_pool(suite->pool);
    json_decref(suite->expectations);
    json_decref(suite->greeting);
    free(suite);
}

static void ask_to_run(void *context, int number, ls_order *order) {
    const suite_run *run = context;
    const ls_case_task *task = &run->tasks[run->ordered[number]];
    order->request.kind = LS_ASK_RUN;
    order->request.index = task->index;
    order->request.seed = (uint64_t)task->seed;
    snprintf(order->request.path, PATH_MAX, "%s", task->file->path);
    snprintf(order->request.label, PATH_MAX, "%s", task->file->label);
    if (run->options->evidence)
        snprintf(order->request.evidence, PATH_MAX, "%s/%d", run->options->evidence,
                 run->ordered[number] + 1);
    if (task->fault)
        snprintf(order->request.fault, PATH_MAX, "%s", task->fault->path);
    order->device = task->device;
    order->timeout = json_number_value(json_object_get(task->listing, "timeout"));
}

/* Keeps the result of task `index`. */
static ls_pool_step settle(suite_run *run, int index, const ls_outcome *outcome) {
    const ls_suite *suite = run->suite;
    const json_t *opening = ls_suite_backend(suite);
    json_t *now = outcome ? json_object_get(outcome->reply, "backend") : NULL;
    json_t *result = ls_make_result(&run->tasks[index], outcome, suite->settings);
    run->results[index] = result;
    /* After an error a GPU's context may be unusable, and would fail the cases that follow. */
    const bool damaged = ls_status_is(result, "error") && !ls_flag_at(result, "mistake");
    run->out_of_memory = !result || !ls_learn_description(run->learned, opening, now) ||
                         !ls_apply_expectations(suite->expectations, now ? now : opening, result);
    const ls_suite_options *options = run->options;
    const char *output = outcome && outcome->reply ? outcome->output : "";
    if (run->out_of_memory ||
        (options->on_result && !options->on_result(options->context, result, output)))
        return LS_POOL_STOP;
    return damaged ? LS_POOL_REPLACE_WORKER : LS_POOL_GO_ON;
}

static ls_pool_step keep_result(void *context, int number, const ls_outcome *outcome) {
    suite_run *run = context;
    return settle(run, run->ordered[number], outcome);
}

static void run_tasks(suite_run *run, int count) {
    int n_orders = 0;
    for (int i = 0; i < count; i++) {
        if (!run->tasks[i].mistake)
            run->ordered[n_orders++] = i;
        else if (settle(run, i, NULL) == LS_POOL_STOP)
            return;
    }
    ls_carry_out_orders(run->suite->pool, &(ls_orders){n_orders, ask_to_run, keep_result, run});
}

/* Takes over `backend` and `cases`, either of which may be NULL for exhausted memory. */
static json_t *make_record(const ls_run_settings *settings, double seconds, bool complete,
                           json_t *backend, json_t *cases, ls_error *error) {
    char started[32];
    const time_t start = time(NULL) - (time_t)seconds;
    strftime(started, sizeof started, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&start, &(struct tm){0}));
    json_t *record =
        json_pack("{s:i, s:s, s:s, s:f, s:b, s:o, s:[], s:b, s:o, s:{}, s:o}", "schema", 1,
                  "lockstep", LS_VERSION, "started", started, "seconds", round(seconds * 1e3) / 1e3,
                  "complete", complete, "host", ls_describe_host(), "command", "strict",
                  settings->strict, "backend", backend, "summary", "cases", cases);
    if (record ? ls_summarize(record, error) : ls_out_of_memory(error))
        return record;
    json_decref(record);
    return NULL;
}

json_t *ls_run_suite(ls_suite *suite, const ls_case_task *tasks, int count,
                     const ls_suite_options *options, ls_error *error) {
    const double start = ls_clock_seconds();
    ls_arena arena = {0};
    suite_run run = {
        suite,        options, tasks, LS_NEW(&arena, int, count), LS_NEW(&arena, json_t *, count),
        json_object()};
    run.out_of_memory = !run.ordered || !run.results || !run.learned;
    if (!run.out_of_memory)
        run_tasks(&run, count);
    json_t *cases = run.out_of_memory ? NULL : json_array();
    for (int i = 0; run.results && i < count; i++)
        if (run.results[i])
            cases = ls_json_plus(cases, run.results[i]);
    json_t *backend = ls_merge_descriptions(ls_suite_backend(suite), run.learned);
    json_decref(run.learned);
    ls_arena_free(&arena);
    return make_record(suite->settings, ls_clock_seconds() - start,
                       json_array_size(cases) == (size_t)count, backend, cases, error);
}

json_t *ls_record_without_backend(const ls_run_settings *settings, const ls_case_task *tasks,
                                  int count, const ls_error *cause, ls_error *error) {
    json_t *cases = json_array();
    for (int i = 0; i < count; i++)
        if (tasks[i].mistake)
            cases = ls_json_plus(cases, ls_make_result(&tasks[i], NULL, settings));
    ls_error note = *cause;
    const bool unavailable = cause->status == LS_UNAVAILABLE;
    ls_error_prefix(&note, "%s",
                    unavailable ? "The backend is unavailable, so nothing was tested"
                                : "Nothing was tested");
    const char *name = settings->worker.backend;
    json_t *backend =
        json_pack("{s:o, s:b, s:b, s:o}", "name", ls_json_text(name ? name : "auto"), "gpu", false,
                  "simulated", false, "note", ls_json_text(note.message));
    return make_record(settings, 0, unavailable, backend, cases, error);
}

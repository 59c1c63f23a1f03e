#include "harness/runner/suite.h"

#include "harness/base/clock.h"
#include "harness/base/folder.h"
#include "harness/report/record.h"
#include "harness/runner/ask.h"
#include "harness/runner/cards.h"
#include "harness/runner/description.h"
#include "harness/runner/expectations.h"
#include "harness/runner/monitor.h"
#include "harness/runner/result.h"
#include "harness/runner/run_record.h"
#include "harness/runner/schedule.h"
#include "harness/runner/signals.h"

#include <stdlib.h>

enum { DRAFT_SECONDS = 60 };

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
    int count;
    double start;
    ls_arena arena;
    json_t **results; /* for each task, of its own seed; NULL until that has finished */
    ls_burn *burn;    /* NULL unless the tasks are repeated */
    json_t *learned, *cards;
    ls_schedule schedule;
    ls_monitor monitor; /* it has the lane after the schedule's */
    double totals_due, draft_due;
    bool stopped, out_of_memory;
} suite_run;

ls_suite *ls_open_suite(const ls_run_settings *settings, ls_error *error) {
    ls_suite *suite = calloc(1, sizeof *suite);
    if (!suite)
        return ls_no_memory(error);
    suite->settings = settings;
    suite->expectations = ls_load_expectations(&settings->expectations, error);
    suite->pool = suite->expectations ? ls_open_worker_pool(settings, error) : NULL;
    if (suite->pool)
        suite->greeting = ls_ask_for_greeting(suite->pool, ls_most_workers(settings) == 1, error);
    if (suite->greeting)
        return suite;
    ls_close_suite(suite);
    return NULL;
}

const json_t *ls_suite_greeting(const ls_suite *suite) {
    return suite->greeting;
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

static double elapsed(const suite_run *run) {
    return ls_clock_seconds() - run->start;
}

static bool next_order(void *context, int lane, ls_order *order) {
    suite_run *run = context;
    if (lane == run->schedule.lanes)
        return ls_next_reading(&run->monitor, elapsed(run), order);
    if (!ls_next_task(&run->schedule, lane, elapsed(run) >= run->options->seconds, order))
        return false;
    const ls_case_task *task = &run->tasks[order->number];
    ls_request *request = &order->request;
    request->kind = LS_ASK_RUN;
    request->index = task->index;
    snprintf(request->path, PATH_MAX, "%s", task->file->path);
    snprintf(request->label, PATH_MAX, "%s", task->file->label);
    if (run->options->evidence)
        snprintf(request->evidence, PATH_MAX, "%s/%d-seed%lld", run->options->evidence,
                 order->number + 1, (long long)request->seed);
    if (task->fault)
        snprintf(request->fault, PATH_MAX, "%s", task->fault->path);
    return true;
}

/* The result, with its card and what the expectations make of it. NULL when memory is exhausted. */
static json_t *make_result(suite_run *run, const ls_order *order, const ls_outcome *outcome) {
    const ls_suite *suite = run->suite;
    const json_t *opening = json_object_get(suite->greeting, "backend");
    json_t *now = outcome ? json_object_get(outcome->reply, "backend") : NULL;
    ls_case_task task = run->tasks[order->number];
    task.seed = (int64_t)order->request.seed;
    const json_t *own = ls_card_named(run->cards, task.device);
    ls_outcome refusal = {.output = ""};
    if (!ls_check_card(own, now, &refusal.error))
        outcome = &refusal;
    json_auto_t *result = ls_make_result(&task, outcome, order->request.evidence, suite->settings);
    if (json_object_get(result, "failure") && !ls_flag_at(result, "mistake"))
        result = ls_json_with(result, "time", ls_time_json(0));
    const json_t *card = json_array_get(run->cards, (size_t)ls_card_of(run->cards, result));
    if (task.device && !own)
        card = json_array_get(json_object_get(now, "cards"), 0);
    if (*ls_text_at(card, "uuid") && (task.device || json_object_get(result, "time")))
        result = ls_json_with(result, "card", json_string(ls_text_at(card, "uuid")));
    const bool ok = result && ls_learn_description(run->learned, opening, now) &&
                    ls_apply_expectations(suite->expectations, now ? now : opening, result);
    return ok ? json_incref(result) : NULL;
}

/* Enters a result in the timeline and the burn. False if it is only counted. */
static bool count_result(suite_run *run, const ls_order *order, json_t *result) {
    const int card = ls_card_of(run->cards, result);
    const int64_t round = (int64_t)order->request.seed - run->tasks[order->number].seed;
    const bool failed = ls_result_failed(result, run->suite->settings->strict);
    const double now = elapsed(run);
    bool kept = true;
    if (round == 0)
        run->results[order->number] = json_incref(result);
    if (run->monitor.timeline)
        ls_record_work(run->monitor.timeline, card, now - ls_seconds_of(result), now,
                       ls_checked_flops(result), failed);
    if (run->burn && !ls_count_round(run->burn, order->number, card, round, result, failed, &kept))
        run->out_of_memory = true;
    if (run->burn && failed && ls_sum_burn(run->burn).errors == 1)
        run->draft_due = now;
    if (!kept && *order->request.evidence)
        ls_remove_tree(order->request.evidence);
    return kept;
}

/* `outcome` is NULL for a task with a mistake. */
static ls_pool_step settle(void *context, const ls_order *order, const ls_outcome *outcome) {
    suite_run *run = context;
    const ls_suite_options *options = run->options;
    if (order->request.kind == LS_ASK_SENSORS) {
        ls_take_reading(&run->monitor, elapsed(run), outcome);
        return LS_POOL_GO_ON;
    }
    json_auto_t *result = make_result(run, order, outcome);
    run->out_of_memory = !result;
    if (result && count_result(run, order, result) && options->on_result)
        run->stopped = !options->on_result(options->context, result,
                                           outcome && outcome->reply ? outcome->output : "");
    const bool mistake = ls_flag_at(result, "mistake");
    if (outcome && !mistake && !ls_status_is(result, "unsupported"))
        ls_note_tested(&run->schedule, order->number);
    /* After an error a GPU's context may be unusable, and would fail the cases that follow. */
    const bool damaged = !mistake && outcome && outcome->reply &&
                         ls_status_is(json_object_get(outcome->reply, "result"), "error");
    run->stopped |= run->out_of_memory;
    return run->stopped ? LS_POOL_STOP : damaged ? LS_POOL_REPLACE_WORKER : LS_POOL_GO_ON;
}

static json_t *make_record(const suite_run *run, bool ended, ls_error *error) {
    const double seconds = elapsed(run);
    json_t *cases = run->out_of_memory ? NULL : json_array();
    json_auto_t *unfinished = json_array();
    for (int i = 0; cases && i < run->count; i++) {
        if (!run->results[i])
            unfinished = ls_add_unfinished(unfinished, &run->tasks[i]);
        if (run->burn)
            cases = ls_add_kept_results(cases, run->burn, i);
        else if (run->results[i])
            cases = ls_json_plus(cases, json_incref(run->results[i]));
    }
    json_t *backend =
        ls_merge_descriptions(json_object_get(run->suite->greeting, "backend"), run->learned);
    const bool finished = unfinished && json_array_size(unfinished) == 0;
    const bool complete = finished && (ended || !run->burn);
    json_t *record = ls_make_record(run->suite->settings, seconds, complete, backend, cases, error);
    if (!finished)
        record = ls_json_with(record, "unfinished", json_incref(unfinished));
    if (record && run->burn)
        record = ls_json_with(record, "burn", ls_burn_json(run->burn, seconds));
    record = ls_add_timeline(record, &run->monitor, seconds);
    return record ? record : ls_no_memory(error);
}

static void tick(void *context) {
    suite_run *run = context;
    const ls_suite_options *options = run->options;
    const double now = elapsed(run);
    if (run->burn && options->on_totals && now >= run->totals_due) {
        const ls_burn_totals totals = ls_sum_burn(run->burn);
        options->on_totals(options->context, now, &totals);
        run->totals_due = now + 1;
    }
    if (run->burn && options->on_draft && now >= run->draft_due) {
        options->on_draft(options->context, make_record(run, false, &(ls_error){0}));
        run->draft_due = now + DRAFT_SECONDS;
    }
}

static void run_stage(suite_run *run, ls_run_stage stage) {
    const ls_suite *suite = run->suite;
    if (run->stopped)
        return;
    run->stopped = run->out_of_memory =
        !ls_make_schedule(&run->arena, suite->settings, suite->greeting, run->tasks, run->count,
                          stage, &run->schedule);
    const ls_orders orders = {run->schedule.lanes + ls_reads_sensors(&run->monitor), next_order,
                              settle, tick, run};
    if (run->stopped || !run->schedule.lanes)
        return;
    ls_carry_out_orders(suite->pool, &orders);
    run->monitor.due = 0; /* for the ECC counts, as the last case left them */
    if (!run->stopped)
        ls_carry_out_orders(suite->pool, &orders);
}

static bool prepare(suite_run *run) {
    const ls_suite_options *options = run->options;
    const json_t *backend = json_object_get(run->suite->greeting, "backend");
    run->results = LS_NEW(&run->arena, json_t *, run->count);
    run->learned = json_object();
    run->cards = ls_list_cards(backend, &run->suite->settings->worker.devices);
    if (options->seconds > 0)
        run->burn = ls_new_burn(&run->arena, run->count, (int)json_array_size(run->cards));
    const bool watched = options->timeline && (run->burn || json_object_get(backend, "cards"));
    return run->results && run->learned && run->cards && (run->burn || !(options->seconds > 0)) &&
           (!watched || ls_start_monitor(&run->monitor, &run->arena, run->cards));
}

json_t *ls_run_suite(ls_suite *suite, const ls_case_task *tasks, int count,
                     const ls_suite_options *options, ls_error *error) {
    suite_run run = {suite, options, tasks, count, ls_clock_seconds(), .totals_due = 1};
    run.stopped = run.out_of_memory = !prepare(&run);
    for (int i = 0; i < count && !run.stopped; i++)
        if (tasks[i].mistake)
            settle(&run, &(ls_order){.number = i, .request.seed = (uint64_t)tasks[i].seed}, NULL);
    run_stage(&run, run.burn ? LS_ALL_IN_ROUNDS : LS_ORDINARY_TASKS);
    if (!run.burn)
        run_stage(&run, LS_HEAVY_TASKS);
    json_t *record = make_record(&run, !run.stopped && !ls_interrupted(), error);
    for (int i = 0; run.results && i < count; i++)
        json_decref(run.results[i]);
    ls_free_burn(run.burn);
    json_decref(run.learned);
    json_decref(run.cards);
    ls_arena_free(&run.arena);
    return record;
}

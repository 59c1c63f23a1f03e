/* lockstep run */
#include "harness/base/json.h"
#include "harness/report/record.h"
#include "harness/runner/out_folder.h"
#include "harness/runner/progress.h"
#include "harness/runner/rerun_failed.h"
#include "harness/runner/signals.h"
#include "harness/runner/suite.h"

#include <string.h>

enum { MAX_REPEAT = 1000000 };

typedef struct {
    ls_invocation *invocation;
    ls_case_query query;
    ls_run_settings settings;
    const char *out, *fault_name;
    int64_t seed, repeat;
    bool each_device, fail_fast, rerun_failed;

    json_t *earlier;        /* the record that --rerun-failed reads */
    ls_found_faults faults; /* none, or the one to plant */
    ls_agenda agenda;
    ls_progress progress;
} run_command;

static bool parse(run_command *run) {
    const ls_flag_table query = ls_query_flags(&run->query);
    const ls_flag_table worker = ls_worker_flags(&run->settings.worker);
    const ls_flag_table runner = ls_runner_flags(&run->settings);
    const ls_flag flags[] = {
        {.more = query.rows},
        {"rerun-failed", NULL, "Only what failed in the report in --out, with the same seeds",
         .on = &run->rerun_failed},
        {"seed", "N", "The first seed (0)", .integer = &run->seed, .max = LS_MAX_SEED},
        {"repeat", "N", "Run each case with N consecutive seeds (1)", .integer = &run->repeat,
         .min = 1, .max = MAX_REPEAT},
        {.more = worker.rows},
        {"each-device", NULL, "Run every case on each of --devices alone", .on = &run->each_device},
        {.more = runner.rows},
        {"fail-fast", NULL, "Stop at the first failure", .on = &run->fail_fast},
        {"fault", "ID", "Plant a bundled fault, or the one in a file", .text = &run->fault_name},
        {"out", "DIR", "Where the reports go (results/latest)", .text = &run->out},
        {0},
    };
    return ls_parse_flags(run->invocation, flags);
}

static bool check_flags(run_command *run, ls_error *error) {
    const ls_names *devices = &run->settings.worker.devices;
    if (run->each_device && devices->count == 0)
        return ls_fail(error, LS_INVALID, "--each-device needs --devices");
    for (int i = 0; run->each_device && i < devices->count; i++)
        if (ls_names_contain(&(ls_names){devices->items, i}, devices->items[i]))
            return ls_fail(error, LS_INVALID, "--devices names %s twice", devices->items[i]);
    if (run->rerun_failed && (run->seed || run->repeat > 1 || run->query.shard))
        return ls_fail(error, LS_INVALID,
                       "--rerun-failed takes its cases and seeds from the report, so it goes with "
                       "none of --seed, --repeat and --shard");
    return ls_apply_settings(&run->invocation->arena, &run->settings.worker,
                             &(ls_backend_config){0}, &(ls_judging){0}, error);
}

static bool choose_failed(run_command *run, ls_error *error) {
    run->earlier = ls_read_report(run->out, error);
    ls_names files = {0};
    if (!run->earlier || !ls_add_failed_files(&run->invocation->arena, run->earlier, &files, error))
        return false;
    if (files.count == 0)
        return ls_fail(error, LS_UNAVAILABLE, "nothing failed in %s, so nothing ran", run->out);
    run->settings.strict |= ls_flag_at(run->earlier, "strict"); /* or a skip would clear one */
    ls_case_query query = run->query;
    query.paths = query.paths.count ? query.paths : files;
    query.all = true;
    int missing = 0;
    if (!ls_make_agenda(&query, &run->settings, &run->agenda, error) ||
        !ls_keep_failed_tasks(&run->agenda, run->earlier, &missing, error))
        return false;
    if (missing)
        fprintf(stderr, "lockstep run: warning: %d of the failures match no case here\n", missing);
    return run->agenda.count > 0 || ls_fail(error, LS_UNAVAILABLE, "nothing ran");
}

static bool choose(run_command *run, ls_error *error) {
    if (run->rerun_failed)
        return choose_failed(run, error);
    const ls_names devices = run->each_device ? run->settings.worker.devices : (ls_names){0};
    if (!ls_make_agenda(&run->query, &run->settings, &run->agenda, error))
        return ls_interrupted(); /* which still gets its report */
    return ls_spread_agenda(&run->agenda, run->seed, run->repeat, &devices, error);
}

static bool plant(run_command *run, ls_error *error) {
    if (!run->fault_name)
        return true;
    if (!ls_find_faults(&(ls_names){&run->fault_name, 1}, &run->settings, &run->faults, error))
        return false;
    for (int i = 0; i < run->agenda.count; i++)
        run->agenda.tasks[i].fault = run->faults.items;
    return run->faults.count == 1 ||
           ls_fail(error, LS_INVALID, "--fault plants one fault, but %s holds %d", run->fault_name,
                   run->faults.count);
}

/* Otherwise a pass would seem to say that the cases missed it. */
static bool check_fault_acted(const run_command *run, const json_t *record, ls_error *error) {
    const json_t *cases = json_object_get(record, "cases");
    for (size_t i = 0; i < json_array_size(cases); i++)
        if (ls_flag_at(json_object_get(json_array_get(cases, i), "fault"), "changed"))
            return true;
    return !run->fault_name || ls_report_status(record) != LS_EXIT_PASSED ||
           ls_fail(error, LS_INVALID, "the fault %s changed nothing in these cases",
                   run->faults.items->id);
}

/* Passing on some other backend would only seem to clear the failures. */
static bool check_backend(const run_command *run, const ls_suite *suite, ls_error *error) {
    const json_t *before = json_object_get(json_object_get(run->earlier, "backend"), "name");
    if (run->fault_name && !ls_check_plantable(suite, error))
        return false;
    return !run->earlier || json_equal(before, json_object_get(ls_suite_backend(suite), "name")) ||
           ls_fail(error, LS_INVALID, "the failures in %s are of the backend %s; give --backend",
                   run->out, json_string_value(before));
}

static bool on_result(void *context, const json_t *result, const char *output) {
    run_command *run = context;
    ls_show_result(&run->progress, result, output);
    return !(run->fail_fast && run->progress.failed);
}

static json_t *run_agenda(run_command *run, const char *evidence, ls_error *error) {
    const ls_agenda *agenda = &run->agenda;
    run->progress = ls_new_progress(agenda->count, run->settings.strict,
                                    run->seed || run->repeat > 1 || run->rerun_failed);
    ls_suite *suite = ls_open_suite(&run->settings, agenda->count, error);
    /* That, too, gets a report, or the one before it would be taken for this run's. */
    if (!suite && (error->status == LS_UNAVAILABLE || ls_interrupted()) && !run->rerun_failed) {
        ls_command_error(run->invocation, error);
        return ls_record_without_backend(&run->settings, agenda->tasks, agenda->count, error,
                                         error);
    }
    json_t *record = NULL;
    if (suite && check_backend(run, suite, error)) {
        if (agenda->count)
            ls_show_start(&run->progress, ls_suite_backend(suite),
                          &run->settings.worker.skipped_judges);
        else
            ls_explain_empty_agenda(agenda);
        const ls_suite_options options = {evidence, on_result, run};
        record = ls_run_suite(suite, agenda->tasks, agenda->count, &options, error);
    }
    ls_close_suite(suite);
    return record;
}

static bool add_origin(const run_command *run, json_t *record, ls_error *error) {
    const ls_agenda *agenda = &run->agenda;
    char selection[17];
    snprintf(selection, sizeof selection, "%016llx", (unsigned long long)agenda->selection);
    return (json_object_set_new(record, "command", ls_command_line(run->invocation)) == 0 &&
            (!run->fault_name ||
             json_object_set_new(json_object_get(record, "backend"), "planted_fault",
                                 ls_json_text(run->faults.items->id)) == 0) &&
            (!agenda->shard_count ||
             json_object_set_new(record, "shard",
                                 json_pack("{s:i, s:i, s:s}", "index", agenda->shard_index, "count",
                                           agenda->shard_count, "selection", selection)) == 0)) ||
           ls_out_of_memory(error);
}

static bool run_and_report(run_command *run, int *status, ls_error *error) {
    ls_out_folder folder;
    json_t *record = ls_open_out_folder(&folder, run->out, error)
                         ? run_agenda(run, folder.evidence, error)
                         : NULL;
    const bool written =
        record && add_origin(run, record, error) && ls_publish_record(&folder, record, NULL, error);
    if (record) /* after the report is safe, since a stalled reader can block this */
        ls_show_end(&run->progress, record);
    if (written) {
        *status = ls_report_status(record);
        ls_say("Report: ", run->out, "/index.html\n");
    }
    const bool ok = written && check_fault_acted(run, record, error);
    json_decref(record);
    ls_close_out_folder(&folder);
    return ok;
}

int ls_run_command(ls_invocation *invocation) {
    run_command run = {invocation, .settings.program = invocation->argv[0], .out = "results/latest",
                       .repeat = 1, .query.by_backend = true};
    ls_error error;
    if (!parse(&run))
        return invocation->status;
    run.query.paths = invocation->operands;
    if (!check_flags(&run, &error))
        return ls_usage_error(invocation, "%s", error.message);

    ls_defer_interrupts();
    int status = LS_EXIT_FAILED;
    if (!choose(&run, &error) || !plant(&run, &error) || !run_and_report(&run, &status, &error))
        status = ls_command_error(invocation, &error);
    ls_free_agenda(&run.agenda);
    ls_free_faults(&run.faults);
    json_decref(run.earlier);
    return status;
}

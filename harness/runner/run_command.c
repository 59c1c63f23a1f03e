/* lockstep run */
#include "harness/base/json.h"
#include "harness/report/record.h"
#include "harness/runner/cards.h"
#include "harness/runner/expectation_names.h"
#include "harness/runner/progress.h"
#include "harness/runner/rerun_failed.h"
#include "harness/runner/run_record.h"
#include "harness/runner/signals.h"
#include "harness/runner/suite.h"

enum { MAX_REPEAT = 1000000 };

typedef struct {
    ls_invocation *invocation;
    ls_case_query query;
    ls_run_settings settings;
    const char *out, *label;
    ls_names fault_names;
    int64_t seed, repeat;
    double duration;
    bool each_device, fail_fast, rerun_failed;

    ls_rerun rerun;
    ls_found_faults faults; /* none, or the one to plant */
    ls_agenda agenda;
    ls_suite *suite;  /* NULL if the backend did not open */
    ls_error refusal; /* and then why */
    ls_out_folder folder;
    ls_progress progress;
} run_command;

static bool parse(run_command *run) {
    const ls_flag_table query = ls_query_flags(&run->query);
    const ls_flag_table worker = ls_worker_flags(&run->settings.worker);
    const ls_flag_table runner = ls_runner_flags(&run->settings);
    const ls_flag flags[] = {
        {.more = query.rows},
        {"rerun-failed", NULL, "Only what failed or never finished in --out, with the same seeds",
         .on = &run->rerun_failed},
        {"seed", "N", "The first seed (0)", .integer = &run->seed, .max = LS_MAX_SEED},
        {"repeat", "N", "Run each case with N consecutive seeds (1)", .integer = &run->repeat,
         .min = 1, .max = MAX_REPEAT},
        {"for", "TIME", "Repeat the cases with fresh seeds for a time such as 30s, 10m or 8h",
         .seconds = &run->duration},
        {.more = worker.rows},
        {"each-device", NULL,
         "Run every case on each card (or each of --devices) alone, all at once",
         .on = &run->each_device},
        {.more = runner.rows},
        {"fail-fast", NULL, "Stop at the first failure", .on = &run->fail_fast},
        {"fault", "ID", "Plant a bundled fault, or the one in a file", .words = &run->fault_names},
        {"label", "TEXT", "A name for this run, which `vote` and `history` show",
         .text = &run->label},
        {"out", "DIR", "Where the reports go (results/latest)", .text = &run->out},
        {0},
    };
    return ls_parse_flags(run->invocation, flags);
}

static bool check_flags(run_command *run, ls_error *error) {
    const ls_names *devices = &run->settings.worker.devices;
    for (int i = 0; run->each_device && i < devices->count; i++)
        if (ls_names_contain(&(ls_names){devices->items, i}, devices->items[i]))
            return ls_fail(error, LS_INVALID, "--devices names %s twice", devices->items[i]);
    if (run->rerun_failed && (run->seed || run->repeat > 1 || run->query.shard))
        return ls_fail(error, LS_INVALID,
                       "--rerun-failed takes its cases and seeds from the report, so it goes with "
                       "none of --seed, --repeat and --shard");
    if (run->fault_names.count > 1)
        return ls_fail(error, LS_INVALID,
                       "--fault plants one fault; `lockstep faults` tries several in turn");
    if (run->duration > 0 && (run->repeat > 1 || run->rerun_failed))
        return ls_fail(error, LS_INVALID, "--for goes with neither --repeat nor --rerun-failed");
    return ls_check_settings(&run->invocation->arena, &run->settings, error);
}

static bool choose_failed(run_command *run, ls_error *error) {
    ls_names files = {0};
    if (!ls_start_rerun(&run->rerun, run->out, &run->invocation->arena, &files, error))
        return false;
    run->settings.strict |= ls_flag_at(run->rerun.earlier, "strict");
    ls_case_query query = run->query;
    query.paths = query.paths.count ? query.paths : files;
    query.all = true;
    return ls_make_agenda(&query, &run->settings, &run->agenda, error) &&
           ls_keep_failed_tasks(&run->agenda, &run->rerun, error);
}

static const json_t *backend_of(const run_command *run) {
    return json_object_get(ls_suite_greeting(run->suite), "backend");
}

/* A card that waited for a worker would get no share of the time. */
static bool choose_cards(run_command *run, ls_error *error) {
    ls_arena *arena = &run->invocation->arena;
    ls_worker_settings *worker = &run->settings.worker;
    if (!run->each_device || !run->suite)
        return true;
    if (!worker->devices.count &&
        !(ls_name_cards(arena, backend_of(run), &worker->devices, error) &&
          ls_check_settings(arena, &run->settings, error)))
        return false;
    const int64_t most = run->settings.jobs ? run->settings.jobs : LS_MAX_JOBS;
    return !(run->duration > 0) || most >= worker->devices.count ||
           ls_fail(error, LS_INVALID,
                   "--for with --each-device needs a worker for each of the %d cards; see --jobs",
                   worker->devices.count);
}

static bool choose(run_command *run, ls_error *error) {
    run->suite = ls_open_suite(&run->settings, &run->refusal);
    if (!run->suite &&
        (run->rerun_failed || (run->refusal.status != LS_UNAVAILABLE && !ls_interrupted()))) {
        *error = run->refusal;
        return false;
    }
    if (run->rerun_failed)
        return choose_failed(run, error);
    if (!choose_cards(run, error))
        return false;
    run->query.large = run->suite && ls_ran_on_gpu(ls_suite_greeting(run->suite));
    const ls_names devices = run->each_device ? run->settings.worker.devices : (ls_names){0};
    if (ls_make_agenda(&run->query, &run->settings, &run->agenda, error))
        return ls_spread_agenda(&run->agenda, run->seed, run->repeat, &devices, error) &&
               (!run->suite || ls_check_expectations(&run->settings.expectations, &run->agenda,
                                                     backend_of(run), error));
    ls_close_suite(run->suite);
    run->suite = NULL;
    run->refusal = *error;
    return ls_interrupted(); /* which still gets its report */
}

static bool plant(run_command *run, ls_error *error) {
    if (!run->fault_names.count)
        return true;
    if (!ls_find_faults(&run->fault_names, &run->settings, &run->faults, error))
        return false;
    for (int i = 0; i < run->agenda.count; i++)
        run->agenda.tasks[i].fault = run->faults.items;
    return run->faults.count == 1 ||
           ls_fail(error, LS_INVALID, "--fault plants one fault, but %s holds %d",
                   run->fault_names.items[0], run->faults.count);
}

/* Otherwise a pass would seem to say that the cases missed it. */
static bool check_fault_acted(const run_command *run, const json_t *record, ls_error *error) {
    LS_EACH_AT(result, record, "cases")
        if (ls_flag_at(json_object_get(result, "fault"), "changed"))
            return true;
    return !run->faults.count || ls_report_status(record) != LS_EXIT_PASSED ||
           ls_fail(error, LS_INVALID, "the fault %s changed nothing in these cases",
                   run->faults.items->id);
}

/* As ls_json_with does. */
static json_t *add_request(const run_command *run, json_t *record) {
    if (record && run->faults.count)
        record = ls_json_with(record, "backend",
                              ls_json_with(ls_copy_object(json_object_get(record, "backend")),
                                           "planted_fault", ls_json_text(run->faults.items->id)));
    return ls_add_request(record, run->invocation, &run->settings.worker, &run->agenda);
}

static bool check_backend(const run_command *run, ls_error *error) {
    json_auto_t *now = add_request(run, json_pack("{s:O}", "backend", backend_of(run)));
    return (now || ls_out_of_memory(error)) &&
           (!run->faults.count || ls_check_plantable(run->suite, error)) &&
           (!run->rerun_failed || ls_check_rerun(&run->rerun, now, error));
}

static bool on_result(void *context, const json_t *result, const char *output) {
    run_command *run = context;
    ls_show_result(&run->progress, result, output);
    return !(run->fail_fast && run->progress.failed);
}

static void on_totals(void *context, double seconds, const ls_burn_totals *totals) {
    ls_show_totals(&((run_command *)context)->progress, seconds, totals);
}

/* A bad card can take the whole machine down, and the report with it. What keeps a draft from being
 * written is said at the end, if it lasts. */
static void on_draft(void *context, json_t *record) {
    run_command *run = context;
    record = add_request(run, record);
    if (record)
        ls_publish_record(&run->folder, record, NULL, &(ls_error){0});
    json_decref(record);
}

static json_t *run_agenda(run_command *run, ls_error *error) {
    const ls_agenda *agenda = &run->agenda;
    const bool seeds = run->seed || run->repeat > 1 || run->rerun_failed || run->duration > 0;
    run->progress = ls_new_progress(agenda->count, run->settings.strict, seeds, run->out);
    run->progress.duration = run->duration;
    /* That, too, gets a report, or the one before it would be taken for this run's. */
    if (!run->suite) {
        ls_command_error(run->invocation, &run->refusal);
        return ls_record_without_backend(&run->settings, agenda->tasks, agenda->count,
                                         &run->refusal, error);
    }
    if (!check_backend(run, error))
        return NULL;
    if (agenda->count)
        ls_show_left_out(agenda);
    if (agenda->count)
        ls_show_start(&run->progress, backend_of(run), &run->settings.worker.skipped_judges);
    else
        ls_explain_empty_agenda(agenda);
    const ls_suite_options options = {
        run->folder.evidence, run->duration, true, on_result, on_totals, on_draft, run};
    json_t *record = ls_run_suite(run->suite, agenda->tasks, agenda->count, &options, error);
    ls_close_suite(run->suite);
    run->suite = NULL;
    return record;
}

static bool run_and_report(run_command *run, int *status, ls_error *error) {
    json_auto_t *record =
        ls_open_out_folder(&run->folder, run->out, error) ? run_agenda(run, error) : NULL;
    if (!record)
        return false;
    record = add_request(run, record);
    bool ok = (record || ls_out_of_memory(error)) && check_fault_acted(run, record, error) &&
              (!run->rerun_failed || ls_carry_failures(&run->rerun, record, &run->folder, error));
    if (ok)
        run->invocation->stale = NULL;
    ok = ok && ls_publish_record(&run->folder, record, NULL, error);
    if (record) /* after the report is safe, since a stalled reader can block this */
        ls_show_end(&run->progress, record);
    if (ok) {
        *status = ls_report_status(record);
        ls_say("Report: ", run->out, "/index.html\n");
    }
    return ok;
}

int ls_run_command(ls_invocation *invocation) {
    run_command run = {invocation, .settings.program = invocation->argv[0], .out = "results/latest",
                       .repeat = 1, .folder.claim = -1};
    ls_error error;
    const bool parsed = parse(&run);
    invocation->stale = run.rerun_failed ? NULL : run.out;
    if (!parsed)
        return invocation->status;
    run.query.paths = invocation->operands;
    if (!check_flags(&run, &error))
        return ls_usage_error(invocation, "%s", error.message);

    ls_defer_interrupts();
    int status = LS_EXIT_FAILED;
    if (!choose(&run, &error) || !plant(&run, &error) || !run_and_report(&run, &status, &error))
        status = ls_command_error(invocation, &error);
    ls_close_suite(run.suite);
    ls_close_out_folder(&run.folder);
    ls_free_agenda(&run.agenda);
    ls_free_faults(&run.faults);
    ls_free_rerun(&run.rerun);
    return status;
}

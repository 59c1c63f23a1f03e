/* lockstep faults */
#include "harness/base/json.h"
#include "harness/report/record.h"
#include "harness/report/text.h"
#include "harness/runner/expectation_names.h"
#include "harness/runner/fault_hunt.h"
#include "harness/runner/out_folder.h"
#include "harness/runner/progress.h"
#include "harness/runner/run_record.h"
#include "harness/runner/signals.h"

typedef struct {
    ls_invocation *invocation;
    ls_case_query query;
    ls_run_settings settings;
    ls_names chosen;
    const char *out;
    int64_t seed;
    bool full, list;

    ls_found_faults faults;
    ls_agenda agenda; /* after the run without a fault, only the cases that passed it */
    json_t *entries;  /* one for each fault so far */
} faults_command;

static bool parse(faults_command *run) {
    const ls_flag_table query = ls_query_flags(&run->query);
    const ls_flag_table worker = ls_worker_flags(&run->settings.worker);
    const ls_flag_table runner = ls_runner_flags(&run->settings);
    const ls_flag flags[] = {
        {"fault", "ID", "Only this bundled fault, file or folder; may be repeated",
         .words = &run->chosen},
        {"list", NULL, "Print each fault's id and title, and run nothing", .on = &run->list},
        {"full", NULL, "Try every case on every fault", .on = &run->full},
        {.more = query.rows},
        {"seed", "N", "The seed of every case (0)", .integer = &run->seed, .max = LS_MAX_SEED},
        {.more = worker.rows},
        {.more = runner.rows},
        {"out", "DIR", "Where faults.json and the reports go (results/latest)", .text = &run->out},
        {0},
    };
    return ls_parse_flags(run->invocation, flags);
}

static void list_faults(const ls_found_faults *faults) {
    for (int i = 0; i < faults->count; i++) {
        ls_print_text(stdout, faults->items[i].id);
        ls_say(": ", ls_text_at(faults->items[i].description, "title"), "\n");
    }
}

static const char *first_catcher(const json_t *entry) {
    return json_string_value(json_array_get(json_object_get(entry, "caught_by"), 0));
}

static bool is_idle(const json_t *entry) {
    return !ls_flag_at(entry, "changed") && !json_object_get(entry, "error");
}

static void show_entry(const json_t *entry) {
    const char *catcher = first_catcher(entry);
    const size_t others = json_array_size(json_object_get(entry, "caught_by")) - 1;
    ls_say(ls_flag_at(entry, "mistake") || is_idle(entry) ? "error   "
           : !catcher                                     ? "ESCAPED "
           : ls_flag_at(entry, "located")                 ? "located "
                                                          : "caught  ",
           ls_text_at(entry, "id"), "\n");
    if (catcher) {
        ls_say("  by ", catcher, "\n");
        ls_say("  as ", ls_text_at(entry, "where"), "\n");
        if (others)
            printf("  and by %zu more\n", others);
    }
    if (is_idle(entry))
        puts("  it changed nothing in these cases");
    if (json_object_get(entry, "error")) {
        fputs("  ", stdout);
        ls_print_lines(stdout, ls_text_at(entry, "error"), "    ", LS_PLAIN);
        putchar('\n');
    }
    fflush(stdout);
}

/* The ids of the cases that no fault failed, as a new list. */
static json_t *never_failed(const faults_command *run) {
    json_t *ids = json_array();
    for (int i = 0; i < run->agenda.count; i++) {
        json_t *id = json_object_get(run->agenda.tasks[i].listing, "id");
        bool failed = false;
        LS_EACH_ITEM(entry, run->entries)
            failed = failed || ls_array_holds(json_object_get(entry, "caught_by"), id);
        if (!failed)
            ids = ls_json_plus(ids, json_incref(id));
    }
    return ids;
}

/* Prints the totals, and returns the exit status. */
static int sum_up(const faults_command *run, const json_t *file) {
    const json_t *unfailed = json_object_get(file, "never_failed");
    if (unfailed)
        printf("\n%zu of %d cases failed under no fault\n", json_array_size(unfailed),
               run->agenda.count);
    LS_EACH_ITEM(id, unfailed)
        ls_say("  ", json_string_value(id), "\n");
    int caught = 0, located = 0;
    bool mistake = false;
    LS_EACH_ITEM(entry, run->entries) {
        caught += first_catcher(entry) != NULL;
        located += ls_flag_at(entry, "located");
        mistake |= ls_flag_at(entry, "mistake") || is_idle(entry);
    }
    printf("\n%d of %d faults caught, %d located\n", caught, run->faults.count, located);
    ls_say("Report: ", run->out, "/index.html\n");
    return mistake ? LS_EXIT_MISTAKE : caught < run->faults.count ? LS_EXIT_FAILED : LS_EXIT_PASSED;
}

/* A case that fails anyway would seem to catch every fault. */
static bool keep_passing_cases(faults_command *run, const json_t *record, ls_error *error) {
    ls_agenda *agenda = &run->agenda;
    const int status = ls_report_status(record);
    if (status != LS_EXIT_PASSED) {
        ls_progress progress =
            ls_new_progress(agenda->count, run->settings.strict, run->seed != 0, run->out);
        progress.done = (int)json_array_size(json_object_get(record, "cases"));
        ls_show_end(&progress, record);
        return ls_fail(error,
                       status == LS_EXIT_MISTAKE  ? LS_INVALID
                       : status == LS_EXIT_FAILED ? LS_FAILED
                                                  : LS_UNAVAILABLE,
                       "no fault was planted, since the cases must first pass without one");
    }
    int kept = 0;
    for (int i = 0; i < agenda->count; i++)
        if (ls_status_is(json_array_get(json_object_get(record, "cases"), (size_t)i), "pass"))
            agenda->tasks[kept++] = agenda->tasks[i];
    agenda->count = kept;
    printf("%d case%s without a fault on ", kept, kept == 1 ? " passes" : "s pass");
    ls_say("", ls_text_at(json_object_get(record, "backend"), "name"), "\n");
    return true;
}

static bool hunt_all(faults_command *run, ls_suite *suite, ls_error *error) {
    for (int i = 0; i < run->faults.count; i++) {
        json_t *entry = ls_hunt_fault(suite, &run->faults.items[i], run->agenda.tasks,
                                      run->agenda.count, run->full, error);
        if (!entry)
            return false;
        show_entry(entry);
        if (json_array_append_new(run->entries, entry) != 0)
            return ls_out_of_memory(error);
    }
    return true;
}

/* The report is that of the run without a fault. What was cut short is published too. */
static int hunt_and_report(faults_command *run, ls_suite *suite, ls_out_folder *folder) {
    ls_error error, unwritten;
    json_auto_t *record = ls_run_suite(suite, run->agenda.tasks, run->agenda.count,
                                       &(ls_suite_options){folder->evidence}, &error);
    if (!record)
        return ls_command_error(run->invocation, &error);
    const ls_agenda asked = run->agenda;
    const bool complete = keep_passing_cases(run, record, &error) && hunt_all(run, suite, &error);
    json_auto_t *file =
        json_pack("{s:i, s:b, s:O}", "schema", 1, "complete", complete, "faults", run->entries);
    if (complete && run->full)
        file = ls_json_with(file, "never_failed", never_failed(run));
    if (ls_interrupted())
        record = ls_json_with(record, "complete", json_false());
    record = ls_add_request(record, run->invocation, &run->settings.worker, &asked);
    run->invocation->stale = NULL;
    record = ls_json_with(record, "faults", json_incref(run->entries));
    const bool written = ((record && file) || ls_out_of_memory(&unwritten)) &&
                         ls_publish_record(folder, record, file, &unwritten);
    return !written   ? ls_command_error(run->invocation, &unwritten)
           : complete ? sum_up(run, file)
                      : ls_command_error(run->invocation, &error);
}

static int plant_faults(faults_command *run) {
    ls_error error;
    ls_out_folder folder = {.claim = -1};
    const bool planned = ls_make_agenda(&run->query, &run->settings, &run->agenda, &error) &&
                         ls_spread_agenda(&run->agenda, run->seed, 1, &(ls_names){0}, &error) &&
                         ls_open_out_folder(&folder, run->out, &error);
    ls_suite *suite = planned ? ls_open_suite(&run->settings, &error) : NULL;
    const int status =
        suite && ls_check_plantable(suite, &error) &&
                ls_check_expectations(&run->settings.expectations, &run->agenda,
                                      json_object_get(ls_suite_greeting(suite), "backend"), &error)
            ? hunt_and_report(run, suite, &folder)
            : ls_command_error(run->invocation, &error);
    ls_close_suite(suite);
    ls_close_out_folder(&folder);
    return status;
}

int ls_faults_command(ls_invocation *invocation) {
    faults_command run = {invocation, .settings.program = invocation->argv[0],
                          .out = "results/latest"};
    ls_error error;
    const bool parsed = parse(&run);
    invocation->stale = run.list ? NULL : run.out;
    if (!parsed)
        return invocation->status;
    run.query.paths = invocation->operands;
    if (!ls_check_settings(&invocation->arena, &run.settings, &error))
        return ls_usage_error(invocation, "%s", error.message);

    ls_defer_interrupts();
    run.entries = json_array();
    int status = LS_EXIT_PASSED;
    if (!ls_find_faults(&run.chosen, &run.settings, &run.faults, &error))
        status = ls_command_error(invocation, &error);
    else if (run.list)
        list_faults(&run.faults);
    else
        status = plant_faults(&run);
    json_decref(run.entries);
    ls_free_agenda(&run.agenda);
    ls_free_faults(&run.faults);
    return status;
}

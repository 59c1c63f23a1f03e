/* lockstep compare */
#include "harness/base/clock.h"
#include "harness/compare/compare.h"
#include "harness/report/evidence.h"
#include "harness/report/record.h"
#include "harness/runner/expectations.h"
#include "harness/runner/out_folder.h"
#include "harness/runner/progress.h"
#include "harness/runner/quote.h"
#include "harness/runner/run_record.h"
#include "harness/runner/signals.h"

#include <math.h>
#include <string.h>

typedef struct {
    ls_invocation *invocation;
    ls_run_settings settings;
    const char *out;
    int64_t steps;
    ls_out_folder folder;
} compare_command;

static void on_run(char letter, const char *how) {
    printf("Running %c %s\n", letter, how);
    fflush(stdout);
}

static json_t *make_case(compare_command *command, const ls_compare_result *found, double seconds) {
    static const char *const statuses[] = {
        [LS_FOUND_ROUNDING] = "pass",       [LS_FOUND_BUG] = "fail",
        [LS_FOUND_UNLIKE] = "unsupported",  [LS_FOUND_INCONCLUSIVE] = "fail",
        [LS_FOUND_NOTHING] = "unsupported", [LS_FOUND_ERROR] = "error",
    };
    ls_invocation *invocation = command->invocation;
    const char *const *texts = invocation->operands.items, *status = statuses[found->finding];
    const char *name = ls_arena_format(&invocation->arena, "%s against %s", texts[1], texts[0]);
    const char *id = name ? ls_arena_format(&invocation->arena, "compare::%s", name) : NULL;
    const ls_names words = {(const char **)invocation->argv, invocation->argc};
    const char *rerun = ls_shell_command(&invocation->arena, &words);
    if (!id || !rerun)
        return NULL;
    json_t *result = json_pack("{so so s[] s{} si ss sn sf si so sO}", "id", ls_json_text(id),
                               "name", ls_json_text(name), "tags", "matrix", "seed", 0, "status",
                               status, "digest", "seconds", round(seconds * 1e3) / 1e3,
                               "assertions", 1, "rerun", ls_json_text(rerun), "runs", found->runs);
    if (strcmp(status, "pass") == 0 || strcmp(status, "unsupported") == 0)
        return ls_json_with(result, "reason", ls_json_text(found->failure.message));
    const char *evidence = command->folder.evidence;
    json_auto_t *failure =
        ls_json_with(ls_failure_json(&found->failure), "rerun", ls_json_text(rerun));
    const bool named = failure && ls_rename_evidence(failure, evidence, ls_within_report(evidence));
    return ls_json_with(result, "failure", named ? json_incref(failure) : NULL);
}

static json_t *compare(compare_command *command, const json_t *expectations, ls_error *error) {
    const char *const *texts = command->invocation->operands.items;
    const char *const a[] = {"/bin/sh", "-c", texts[0], NULL};
    const char *const b[] = {"/bin/sh", "-c", texts[1], NULL};
    const ls_compare_plan plan = {{a, b},
                                  .steps = (int)command->steps,
                                  .evidence = command->folder.evidence,
                                  .stopped = ls_interrupted,
                                  .on_run = on_run};
    const double started = ls_clock_seconds();
    ls_compare_result found;
    if (!ls_compare_commands(&plan, &found, error))
        return NULL;
    const double seconds = ls_clock_seconds() - started;
    json_auto_t *runs = found.runs, *backend = found.backend;
    json_auto_t *result = runs ? make_case(command, &found, seconds) : NULL;
    if (!result || !ls_apply_expectations(expectations, backend, result))
        return ls_no_memory(error);
    json_t *record = ls_make_record(&command->settings, seconds, true, json_incref(backend),
                                    json_pack("[O]", result), error);
    record = ls_add_command(record, command->invocation);
    return record ? record : ls_no_memory(error);
}

static void show(const compare_command *command, const json_t *record) {
    const json_t *result = json_array_get(json_object_get(record, "cases"), 0);
    ls_progress progress = ls_new_progress(1, command->settings.strict, false, command->out);
    progress.terminal = false;
    progress.done = 1;
    if (!ls_counts_against(record, result)) {
        putchar('\n');
        ls_print_failure(stdout, result, command->out);
    }
    ls_show_end(&progress, record);
    ls_say("Report: ", command->out, "/index.html\n");
}

int ls_compare_command(ls_invocation *invocation) {
    compare_command command = {invocation, .out = "results/latest", .folder.claim = -1};
    const ls_flag flags[] = {
        {"steps", "N", "End each command cleanly after N steps of its optimizer (100)",
         .integer = &command.steps, .min = 1, .max = LS_MAX_STEPS},
        {"expectations", "FILE", "Known failures, besides the bundled ones; may be repeated",
         .words = &command.settings.expectations},
        {"strict", NULL, "Commands that cannot be compared fail, as an unexpected pass does",
         .on = &command.settings.strict},
        {"out", "DIR", "Where the reports go (results/latest)", .text = &command.out},
        {0},
    };
    const bool parsed = ls_parse_flags(invocation, flags);
    invocation->stale = command.out;
    if (!parsed)
        return invocation->status;
    for (int i = 0; i < 2; i++)
        if (!invocation->operands.items[i][strspn(invocation->operands.items[i], " \t\n")])
            return ls_usage_error(invocation, "command %c is empty", 'A' + i);

    ls_defer_interrupts();
    ls_error error;
    json_auto_t *expectations = ls_load_expectations(&command.settings.expectations, &error);
    json_auto_t *record = expectations && ls_open_out_folder(&command.folder, command.out, &error)
                              ? compare(&command, expectations, &error)
                              : NULL;
    const bool published = record && ls_publish_record(&command.folder, record, NULL, &error);
    ls_close_out_folder(&command.folder);
    if (!published)
        return ls_command_error(invocation, &error);
    invocation->stale = NULL;
    show(&command, record);
    return ls_report_status(record);
}

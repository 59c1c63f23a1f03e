/* lockstep watch and lockstep audit; and lockstep judge, which serves lockstep.check */
#include "harness/base/clock.h"
#include "harness/report/evidence.h"
#include "harness/report/record.h"
#include "harness/runner/expectations.h"
#include "harness/runner/out_folder.h"
#include "harness/runner/progress.h"
#include "harness/runner/quote.h"
#include "harness/runner/run_record.h"
#include "harness/runner/signals.h"
#include "harness/watch/auditor.h"
#include "harness/watch/finding.h"
#include "harness/watch/watch.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    ls_invocation *invocation;
    ls_run_settings settings;
    const char *out;
    json_t *expectations;
    ls_out_folder folder;
    double started;
} calls_command;

static bool parse(calls_command *command, const ls_flag *own) {
    const ls_flag flags[] = {
        {.more = own},
        {"expectations", "FILE", "Known failures, besides the bundled ones; may be repeated",
         .words = &command->settings.expectations},
        {"strict", NULL, "Calls that are unknown or inconclusive fail, as unexpected passes do",
         .on = &command->settings.strict},
        {"out", "DIR", "Where the reports go (results/latest)", .text = &command->out},
        {0},
    };
    command->out = "results/latest";
    command->folder.claim = -1;
    command->started = ls_clock_seconds();
    const bool parsed = ls_parse_flags(command->invocation, flags);
    command->invocation->stale = command->out;
    return parsed;
}

static bool prepare(calls_command *command, ls_error *error) {
    command->expectations = ls_load_expectations(&command->settings.expectations, error);
    return command->expectations && ls_open_out_folder(&command->folder, command->out, error);
}

/* A saved call is repeated by the script beside it. */
static bool name_evidence(const calls_command *command, json_t *result) {
    json_t *failure = json_object_get(result, "failure");
    const char *evidence = command->folder.evidence, *saved = ls_text_at(failure, "saved");
    if (!*saved)
        return true;
    ls_auto_arena arena = {0};
    const char *words[] = {"python", ls_arena_format(&arena, "%s/repeat.py", saved)};
    const char *rerun = words[1] ? ls_shell_command(&arena, &(ls_names){words, 2}) : NULL;
    return rerun && json_object_set_new(failure, "rerun", ls_json_text(rerun)) == 0 &&
           json_object_set_new(result, "rerun", ls_json_text(rerun)) == 0 &&
           ls_rename_evidence(failure, evidence, ls_within_report(evidence));
}

/* Takes over `results`. */
static json_t *publish(calls_command *command, json_t *results, ls_error *error) {
    json_auto_t *own = results;
    json_t *backend = json_object_get(own, "backend"), *cases = json_object_get(own, "cases");
    bool ok = true;
    LS_EACH_ITEM(result, cases)
        ok = ok && name_evidence(command, result) &&
             ls_apply_expectations(command->expectations, backend, result);
    json_auto_t *record = ls_make_record(&command->settings, ls_clock_seconds() - command->started,
                                         ls_flag_at(own, "complete"), json_incref(backend),
                                         json_incref(cases), error);
    record = ls_json_with(record, "calls", json_incref(json_object_get(own, "calls")));
    record = ls_add_command(record, command->invocation);
    if (!ok || !record)
        return ls_no_memory(error);
    return ls_publish_record(&command->folder, record, NULL, error) ? json_incref(record) : NULL;
}

/* Passes are only counted: a script has hundreds of cases. */
static void show(const calls_command *command, const json_t *record) {
    const json_t *cases = json_object_get(record, "cases");
    const int count = (int)json_array_size(cases);
    ls_progress progress = ls_new_progress(count, command->settings.strict, false, command->out);
    progress.terminal = false;
    LS_EACH_ITEM(result, cases)
        if (*ls_text_at(result, "reason"))
            ls_show_result(&progress, result, "");
    progress.done = count ? count : 1; /* so that the backend's note is shown */
    progress.total = 0;
    ls_show_end(&progress, record);
    ls_say("Report: ", command->out, "/index.html\n");
}

/* Takes over `results`, which is NULL after an error. */
static int finish(calls_command *command, json_t *results, ls_error *error) {
    json_auto_t *record = results ? publish(command, results, error) : NULL;
    if (record) {
        command->invocation->stale = NULL;
        show(command, record);
    }
    ls_close_out_folder(&command->folder);
    json_decref(command->expectations);
    return record ? ls_report_status(record) : ls_command_error(command->invocation, error);
}

static void on_draft(void *context, json_t *results) {
    json_decref(publish(context, results, &(ls_error){0}));
}

/* Only now, since the command inherits both. Its standard output stays its own. */
static void on_end(void *context) {
    (void)context;
    ls_defer_interrupts();
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

/* So that a path that cannot be written is found before the command runs. */
static bool check_writable(const char *path, ls_error *error) {
    const bool existed = access(path, F_OK) == 0;
    FILE *file = fopen(path, "ae");
    if (!file)
        return ls_fail(error, LS_INVALID, "cannot write %s: %s", path, strerror(errno));
    fclose(file);
    if (!existed)
        unlink(path);
    return true;
}

int ls_watch_command(ls_invocation *invocation) {
    calls_command command = {invocation};
    ls_watch_plan plan = {.evidence = command.folder.evidence,
                          .stopped = ls_interrupted,
                          .on_draft = on_draft,
                          .on_end = on_end,
                          .context = &command};
    const ls_flag flags[] = {
        {"steps", "N", "End the command cleanly after N steps of its optimizer",
         .integer = &plan.launch.steps, .min = 1, .max = INT32_MAX},
        {"record", "FILE", "Also write the calls that are judged to a file, for `lockstep audit`",
         .text = &plan.record},
        {0},
    };
    if (!parse(&command, flags))
        return invocation->status;
    const ls_names *words = &invocation->operands;
    const char **argv = LS_NEW(&invocation->arena, const char *, words->count + 1);
    ls_error error;
    if (argv)
        memcpy((void *)argv, (const void *)words->items, (size_t)words->count * sizeof *argv);
    plan.launch.argv = argv;
    const bool ready = (argv || ls_out_of_memory(&error)) && prepare(&command, &error) &&
                       (!plan.record || check_writable(plan.record, &error));
    return finish(&command, ready ? ls_watch(&plan, &error) : NULL, &error);
}

int ls_audit_command(ls_invocation *invocation) {
    calls_command command = {invocation};
    const char *each = NULL;
    const ls_flag flags[] = {
        {"each", "FILE", "Write each call's verdict to a file, as a line of JSON", .text = &each},
        {0},
    };
    if (!parse(&command, flags))
        return invocation->status;
    ls_defer_interrupts();
    ls_auditor auditor = {command.folder.evidence, .stopped = ls_interrupted};
    ls_error error;
    bool ok = prepare(&command, &error);
    if (ok && each && !(auditor.each = fopen(each, "we")))
        ok = ls_fail(&error, LS_INVALID, "cannot write %s: %s", each, strerror(errno));
    for (int i = 0; ok && i < invocation->operands.count; i++)
        ok = ls_audit_file(&auditor, invocation->operands.items[i], &error);
    if (auditor.each && fclose(auditor.each) != 0 && ok)
        ok = ls_fail(&error, LS_FAILED, "cannot write %s: %s", each, strerror(errno));
    json_t *results = NULL;
    if (ok || ls_interrupted()) {
        results = ls_json_with(ls_audit_results(auditor.tally, auditor.about), "complete",
                               json_boolean(ok));
        (void)ls_out_of_memory(&error);
    }
    ls_free_auditor(&auditor);
    return finish(&command, results, &error);
}

/* Prints the finding for each claim of one formula, as a line of JSON. */
int ls_judge_command(ls_invocation *invocation) {
    if (!ls_parse_flags(invocation, (ls_flag[]){{0}}))
        return invocation->status;
    const char *const *paths = invocation->operands.items;
    json_error_t problem;
    json_auto_t *formula = json_load_file(paths[1], 0, &problem);
    if (!formula)
        return ls_usage_error(invocation, "%s", problem.text);
    ls_archive tensors;
    ls_error error;
    if (!ls_safetensors_read(paths[0], &tensors, &invocation->arena, &error))
        return ls_command_error(invocation, &error);
    json_auto_t *findings = ls_judge_formula(formula, &tensors);
    LS_EACH_ITEM(finding, findings) {
        json_object_del(finding, "failure");
        json_dumpf(finding, stdout, JSON_COMPACT);
        putchar('\n');
    }
    return findings ? LS_EXIT_PASSED : LS_EXIT_FAILED;
}

#include "harness/runner/result.h"

#include "harness/backend/crash.h"
#include "harness/report/evidence.h"
#include "harness/report/record.h"
#include "harness/runner/quote.h"

#include <math.h>
#include <string.h>

enum { OUTPUT_IN_MESSAGE = 2000 };

static bool add_flag(ls_arena *arena, ls_names *words, const char *flag, const char *value) {
    return ls_names_add(arena, words, flag) && ls_names_add(arena, words, value);
}

static bool rerun_words(ls_arena *arena, const ls_case_task *task, const ls_run_settings *settings,
                        ls_names *words) {
    const char *path = task->file->path;
    bool ok =
        add_flag(arena, words, settings->program, "run") &&
        ls_names_add(arena, words, *path == '-' ? ls_arena_format(arena, "./%s", path) : path);
    if (!task->mistake)
        ok =
            ok && add_flag(arena, words, "--id", ls_printed_text(arena, task->id)) &&
            add_flag(arena, words, "--seed", ls_arena_format(arena, "%lld", (long long)task->seed));
    if (task->fault)
        ok = ok && add_flag(arena, words, "--fault", task->fault->name);
    ls_worker_settings worker = settings->worker;
    const char *device = task->device;
    if (device)
        worker.devices = (ls_names){&device, 1};
    ok = ok && ls_add_worker_arguments(arena, &worker, words);
    return ok && (!settings->strict || ls_names_add(arena, words, "--strict"));
}

static json_t *rerun_command(const ls_case_task *task, const ls_run_settings *settings) {
    ls_auto_arena arena = {0};
    ls_names words = {0};
    const char *command =
        rerun_words(&arena, task, settings, &words) ? ls_shell_command(&arena, &words) : NULL;
    return command ? ls_json_text(command) : NULL;
}

static json_t *identify(const ls_case_task *task) {
    json_t *result = json_pack("{s:o, s:o}", "id", ls_json_text(task->id), "file",
                               ls_json_text(task->file->path));
    if (task->mistake) {
        result = ls_json_with(result, "name", ls_json_text(task->file->label));
        result = ls_json_with(result, "source", ls_json_text(task->file->path));
        result = ls_json_with(ls_json_with(result, "tags", json_array()), "matrix", json_object());
    } else {
        static const char *const listed[] = {"name", "source", "tags", "matrix"};
        for (int i = 0; i < LS_LENGTH(listed); i++)
            result = ls_json_with(result, listed[i],
                                  json_incref(json_object_get(task->listing, listed[i])));
    }
    result = ls_json_with(result, "seed", json_integer(task->seed));
    return task->device ? ls_json_with(result, "device", ls_json_text(task->device)) : result;
}

/* What ls_run_case would have given, for a case that gave nothing. A crash's last words are often
 * its only explanation, so they go into the message. */
static json_t *no_answer(const ls_case_task *task, const char *status, bool mistake,
                         const char *cause, const char *output) {
    ls_auto_arena arena = {0};
    const size_t printed = strlen(output);
    const char *message =
        ls_arena_format(&arena, "%s%s%s", cause, printed ? "; its last output:\n" : "",
                        output + (printed > OUTPUT_IN_MESSAGE ? printed - OUTPUT_IN_MESSAGE : 0));
    const ls_failure blank = ls_new_failure("", -1, "%s", "");
    json_t *failure =
        ls_json_with(ls_failure_json(&blank), "message", message ? ls_json_text(message) : NULL);
    if (task->listing)
        failure =
            ls_json_with(failure, "source", json_incref(json_object_get(task->listing, "source")));
    json_t *body = json_pack("{s:s, s:n, s:i, s:[], s:o}", "status", status, "digest", "assertions",
                             0, "runs", "failure", failure);
    return mistake ? ls_json_with(body, "mistake", json_true()) : body;
}

static json_t *make_body(const ls_case_task *task, const ls_outcome *outcome) {
    if (task->mistake)
        return no_answer(task, "error", true, task->mistake, "");
    if (!outcome->reply)
        return no_answer(task, outcome->timed_out ? "timeout" : "error",
                         outcome->error.status == LS_INVALID, outcome->error.message,
                         outcome->output);
    if (!json_equal(json_object_get(outcome->reply, "id"), json_object_get(task->listing, "id")) ||
        !json_equal(json_object_get(outcome->reply, "content"), task->content))
        return no_answer(task, "error", true, "the file has changed since its cases were listed",
                         "");
    return json_incref(json_object_get(outcome->reply, "result"));
}

/* What the process that crashed, be it the worker or a rank, said of its last kernel call. */
static bool add_crash(json_t *failure, const char *evidence) {
    static const char *const keys[] = {"op", "rank", "saved"};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" LS_CRASH_FILE, evidence);
    json_auto_t *crash = *evidence && failure ? json_load_file(path, 0, NULL) : NULL;
    bool ok = true;
    for (int i = 0; i < LS_LENGTH(keys); i++)
        if (json_object_get(crash, keys[i]))
            ok = ok && json_object_set(failure, keys[i], json_object_get(crash, keys[i])) == 0;
    return ok;
}

static bool shorten_evidence(json_t *failure, const char *evidence) {
    return !failure || !*evidence ||
           ls_rename_evidence(failure, evidence, ls_within_report(evidence));
}

/* The ops that --missing-ops ran on the CPU, from the backend's table of ops by types. */
static bool add_borrowed_ops(json_t *result, const json_t *backend) {
    if (ls_status_is(result, "unsupported"))
        return true;
    json_auto_t *names = json_array();
    LS_EACH_MEMBER(op, types, json_object_get(backend, "ops")) {
        bool borrowed = false;
        LS_EACH_MEMBER(type, place, types)
            borrowed |= json_is_string(place) && strstr(json_string_value(place), "cpu");
        if (borrowed)
            names = ls_json_plus(names, json_string(op));
    }
    return names && (json_array_size(names) == 0 || json_object_set(result, "on_cpu", names) == 0);
}

json_t *ls_make_result(const ls_case_task *task, const ls_outcome *outcome, const char *evidence,
                       const ls_run_settings *settings) {
    json_auto_t *result = identify(task), *body = make_body(task, outcome);
    json_auto_t *rerun = rerun_command(task, settings);
    json_t *failure = json_object_get(body, "failure");
    const double seconds = outcome ? round(outcome->seconds * 1e4) / 1e4 : 0;
    const bool ok =
        json_object_update(result, body) == 0 && add_crash(failure, evidence) &&
        shorten_evidence(failure, evidence) &&
        add_borrowed_ops(result, outcome ? json_object_get(outcome->reply, "backend") : NULL) &&
        json_object_set_new(result, "seconds", json_real(seconds)) == 0 &&
        json_object_set(result, "rerun", rerun) == 0 &&
        (!json_is_object(failure) || json_object_set(failure, "rerun", rerun) == 0);
    return ok ? json_incref(result) : NULL;
}

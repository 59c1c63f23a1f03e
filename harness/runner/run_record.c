#include "harness/runner/run_record.h"

#include "build_config.h"
#include "harness/format/members.h"
#include "harness/report/record.h"
#include "harness/runner/machine.h"
#include "harness/runner/out_folder.h"
#include "harness/runner/result.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

json_t *ls_time_json(double ago) {
    char text[32];
    const time_t then = time(NULL) - (time_t)ago;
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&then, &(struct tm){0}));
    return json_string(text);
}

/* From the first of these that is set: our own, and those of GitHub, GitLab, Buildkite, CircleCI,
 * Azure Pipelines, Bitbucket, Travis, CodeBuild and Jenkins. */
static json_t *add_commit(json_t *record) {
    static const char *const variables[] = {
        "LOCKSTEP_COMMIT",  "GITHUB_SHA",    "CI_COMMIT_SHA",
        "BUILDKITE_COMMIT", "CIRCLE_SHA1",   "BUILD_SOURCEVERSION",
        "BITBUCKET_COMMIT", "TRAVIS_COMMIT", "CODEBUILD_RESOLVED_SOURCE_VERSION",
        "GIT_COMMIT"};
    for (int i = 0; i < LS_LENGTH(variables); i++) {
        const char *commit = getenv(variables[i]);
        if (commit && *commit)
            return ls_json_with(record, "commit", ls_json_text(commit));
    }
    return record;
}

json_t *ls_make_record(const ls_run_settings *settings, double seconds, bool complete,
                       json_t *backend, json_t *cases, ls_error *error) {
    json_auto_t *record = json_pack(
        "{s:i, s:s, s:o, s:f, s:b, s:o, s:[], s:b, s:o, s:{}, s:o}", "schema", 1, "lockstep",
        LS_VERSION, "started", ls_time_json(seconds), "seconds", round(seconds * 1e3) / 1e3,
        "complete", complete, "host", ls_describe_host(), "command", "strict", settings->strict,
        "backend", backend, "summary", "cases", cases);
    record = add_commit(record);
    const bool ok = record ? ls_summarize(record, error) : ls_out_of_memory(error);
    return ok ? json_incref(record) : NULL;
}

json_t *ls_record_without_backend(const ls_run_settings *settings, const ls_case_task *tasks,
                                  int count, const ls_error *cause, ls_error *error) {
    json_t *cases = json_array();
    for (int i = 0; i < count; i++)
        if (tasks[i].mistake)
            cases = ls_json_plus(cases, ls_make_result(&tasks[i], NULL, "", settings));
    ls_error note = *cause;
    const bool unavailable = cause->status == LS_UNAVAILABLE;
    ls_error_prefix(&note, "%s",
                    unavailable ? "The backend is unavailable, so nothing was tested"
                                : "Nothing was tested");
    const char *name = settings->worker.backend;
    json_t *backend =
        json_pack("{s:o, s:b, s:b, s:o}", "name", ls_json_text(name ? name : "auto"), "gpu", false,
                  "simulated", false, "note", ls_json_text(note.message));
    return ls_make_record(settings, 0, unavailable, backend, cases, error);
}

json_t *ls_add_unfinished(json_t *list, const ls_case_task *task) {
    json_t *last = json_array_get(list, json_array_size(list) - 1);
    const json_int_t repeat = ls_integer_at(last, "repeat");
    if (last && ls_integer_at(last, "seed") + repeat == task->seed &&
        strcmp(ls_text_at(last, "id"), task->id) == 0 &&
        strcmp(ls_text_at(last, "device"), task->device ? task->device : "") == 0) {
        json_integer_set(json_object_get(last, "repeat"), repeat + 1);
        return list;
    }
    json_t *entry =
        json_pack("{s:o, s:o, s:I, s:i}", "id", ls_json_text(task->id), "file",
                  ls_json_text(task->file->path), "seed", (json_int_t)task->seed, "repeat", 1);
    return ls_json_plus(
        list, task->device ? ls_json_with(entry, "device", ls_json_text(task->device)) : entry);
}

/* Cards, and the hosts that a launcher names, differ from shard to shard, and so are no condition.
 */
static json_t *conditions_of(const json_t *flags, const ls_worker_settings *worker) {
    json_t *options = json_object(), *judges = json_object();
    LS_EACH_AT(item, flags, "option")
        if (strncmp(json_string_value(item), "devices=", strlen("devices=")) != 0)
            options = ls_json_with(options, json_string_value(item), json_true());
    LS_EACH_AT(item, flags, "skip-judges")
        judges = ls_json_with(judges, json_string_value(item), json_true());
    return json_pack("{s:o, s:o, s:O*, s:O*}", "option", options, "skip-judges", judges, "launcher",
                     worker->launcher ? json_true() : NULL, "missing-ops",
                     json_object_get(flags, "missing-ops"));
}

json_t *ls_add_command(json_t *record, const ls_invocation *invocation) {
    const ls_names words = {(const char **)invocation->argv, invocation->argc};
    return ls_json_with(record, "command", ls_names_json(&words));
}

json_t *ls_add_request(json_t *record, const ls_invocation *invocation,
                       const ls_worker_settings *worker, const ls_agenda *agenda) {
    json_t *request = ls_copy_object(invocation->flags);
    request = ls_json_with(request, "paths", ls_names_json(&invocation->operands));
    request = ls_json_with(request, "results", json_integer(agenda->count));
    request = ls_json_with(request, "conditions", conditions_of(invocation->flags, worker));
    if (getenv("OMP_NUM_THREADS"))
        request = ls_json_with(request, "threads", json_integer(ls_worker_threads(1)));
    record = ls_json_with(ls_add_command(record, invocation), "request", request);
    if (!agenda->shard_count)
        return record;
    return ls_json_with(record, "shard",
                        json_pack("{s:i, s:i, s:o}", "index", agenda->shard_index, "count",
                                  agenda->shard_count, "selection",
                                  json_sprintf("%016llx", (unsigned long long)agenda->selection)));
}

void ls_report_refusal(const ls_invocation *invocation) {
    const ls_run_settings settings = {
        .worker.backend = json_string_value(json_object_get(invocation->flags, "backend"))};
    json_auto_t *record =
        ls_record_without_backend(&settings, NULL, 0, &invocation->error, &(ls_error){0});
    record = ls_json_with(ls_add_command(record, invocation), "refused", json_true());
    if (record)
        ls_set_report_aside(invocation->stale, record);
}

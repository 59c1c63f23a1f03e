/* lockstep report and lockstep merge. */
#include "harness/base/file.h"
#include "harness/base/folder.h"
#include "harness/report/compare.h"
#include "harness/runner/command.h"
#include "harness/runner/out_folder.h"
#include "harness/runner/progress.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The folder that holds a report, given as a file or as that folder. NULL when out of memory. */
static const char *folder_of(ls_arena *arena, const char *path) {
    struct stat kind;
    if (stat(path, &kind) == 0 && S_ISDIR(kind.st_mode))
        return path;
    char *copy = ls_arena_format(arena, "%s", path);
    return copy ? dirname(copy) : NULL;
}

static json_t *read_with_faults(ls_arena *arena, const char *path, ls_error *error) {
    json_auto_t *record = ls_read_report(path, error);
    const char *folder = folder_of(arena, path);
    const bool ok =
        record && (folder ? ls_attach_faults(record, folder, error) : ls_out_of_memory(error));
    return ok ? json_incref(record) : NULL;
}

static void print_each(const char *start, const json_t *texts) {
    LS_EACH_ITEM(text, texts)
        ls_say(start, json_string_value(text), "\n");
}

/* Its evidence and faults.json stay as they are. */
static bool rewrite(const json_t *record, const char *folder, ls_error *error) {
    ls_auto_descriptor lock = ls_lock_folder(folder, true);
    return ls_write_report(record, folder, error);
}

/* The record has the results of the invocation's operands, which `reports` holds, in order. */
static bool publish(ls_invocation *invocation, const json_t *record, const json_t *reports,
                    const char *out, ls_error *error) {
    ls_out_folder folder;
    bool ok = ls_open_out_folder(&folder, out, error);
    for (size_t i = 0, at = 0; ok && i < json_array_size(reports); i++) {
        const char *source = folder_of(&invocation->arena, invocation->operands.items[i]);
        const size_t end =
            at + json_array_size(json_object_get(json_array_get(reports, i), "cases"));
        ok = source || ls_out_of_memory(error);
        for (; ok && at < end; at++)
            ok = ls_adopt_evidence(&folder, json_array_get(json_object_get(record, "cases"), at),
                                   source, error);
    }
    if (ok)
        invocation->stale = NULL;
    ok = ok && ls_publish_record(&folder, record, NULL, error);
    ls_close_out_folder(&folder);
    return ok;
}

static bool announce(const json_t *record, const char *folder, ls_error *error) {
    json_auto_t *overview = ls_overview(record);
    if (!overview)
        return ls_out_of_memory(error);
    ls_show_common_causes(record, json_object_get(overview, "causes"));
    printf("%s: %s.\n", ls_text_at(overview, "title"), ls_text_at(overview, "counts"));
    print_each("", json_object_get(overview, "caveats"));
    print_each("Missing: ", json_object_get(record, "missing"));
    ls_say("Report: ", folder, "/index.html\n");
    return true;
}

/* Beside a report.json. A file of another name gets a folder of its own, since the report.json next
 * to it is some other run's. */
static const char *default_folder(ls_arena *arena, const char *path) {
    const char *folder = folder_of(arena, path), *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path, *ending = strrchr(name, '.');
    if (!folder || folder == path || strcmp(name, "report.json") == 0)
        return folder;
    if (ending && ending != name && strcmp(ending, ".json") == 0)
        return ls_arena_format(arena, "%.*s", (int)(ending - path), path);
    return ls_arena_format(arena, "%s.report", path);
}

int ls_report_command(ls_invocation *invocation) {
    const char *out = NULL;
    const ls_flag flags[] = {
        {"out", "DIR", "Where the files go (beside report.json; NAME/ for NAME.json)",
         .text = &out},
        {0},
    };
    if (!ls_parse_flags(invocation, flags))
        return invocation->status;
    const char *path = invocation->operands.items[0];
    ls_error error;
    json_auto_t *record = read_with_faults(&invocation->arena, path, &error);
    out = out ? out : default_folder(&invocation->arena, path);
    const char *source = folder_of(&invocation->arena, path);
    json_auto_t *reports = json_pack("[O]", record);
    const bool ok =
        record && ((out && source && reports) || ls_out_of_memory(&error)) &&
        (ls_is_same_folder(source, out) ? rewrite(record, out, &error)
                                        : publish(invocation, record, reports, out, &error)) &&
        announce(record, out, &error);
    return ok ? LS_EXIT_PASSED : ls_command_error(invocation, &error);
}

int ls_merge_command(ls_invocation *invocation) {
    const char *out = "results/latest";
    const ls_flag flags[] = {
        {"out", "DIR", "Where the merged report goes (results/latest)", .text = &out},
        {0},
    };
    const bool parsed = ls_parse_flags(invocation, flags);
    invocation->stale = out;
    for (int i = 0; i < invocation->operands.count; i++) {
        const char *source = folder_of(&invocation->arena, invocation->operands.items[i]);
        if (!source || ls_is_same_folder(source, out))
            invocation->stale = NULL; /* it is an input, and must stay */
    }
    if (!parsed)
        return invocation->status;
    ls_error error;
    json_auto_t *reports = json_array();
    bool ok = true;
    for (int i = 0; ok && i < invocation->operands.count; i++) {
        json_t *report =
            read_with_faults(&invocation->arena, invocation->operands.items[i], &error);
        ok = report && (json_array_append_new(reports, report) == 0 || ls_out_of_memory(&error));
    }
    json_auto_t *merged = ok ? ls_merge_reports(reports, &error) : NULL;
    ok = merged && publish(invocation, merged, reports, out, &error) &&
         announce(merged, out, &error);
    return ok ? ls_report_status(merged) : ls_command_error(invocation, &error);
}

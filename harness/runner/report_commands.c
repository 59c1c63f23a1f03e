/* lockstep report, lockstep merge and lockstep diff. */
#include "harness/base/folder.h"
#include "harness/report/compare.h"
#include "harness/runner/command.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LINES_OF_A_KIND = 30 };

/* The folder that holds a report, given as a file or as that folder. NULL when out of memory. */
static const char *folder_of(ls_arena *arena, const char *path) {
    struct stat kind;
    if (stat(path, &kind) == 0 && S_ISDIR(kind.st_mode))
        return path;
    char *copy = ls_arena_format(arena, "%s", path);
    return copy ? dirname(copy) : NULL;
}

static json_t *read_with_faults(ls_arena *arena, const char *path, ls_error *error) {
    json_t *record = ls_read_report(path, error);
    const char *folder = folder_of(arena, path);
    if (record && (folder ? ls_attach_faults(record, folder, error) : ls_out_of_memory(error)))
        return record;
    json_decref(record);
    return NULL;
}

static void print_each(const char *start, const json_t *texts, size_t most) {
    for (size_t i = 0; i < json_array_size(texts) && i < most; i++)
        ls_say(start, json_string_value(json_array_get(texts, i)), "\n");
}

static bool publish(const json_t *record, const char *folder, ls_error *error) {
    json_t *overview = ls_overview(record);
    bool ok = overview ? ls_make_folder(folder, error) : ls_out_of_memory(error);
    const int lock = ok ? ls_lock_folder(folder, true) : -1;
    ok = ok && ls_write_report(record, folder, error);
    if (lock >= 0)
        close(lock);
    if (ok) {
        printf("%s: %s.\n", ls_text_at(overview, "title"), ls_text_at(overview, "counts"));
        print_each("", json_object_get(overview, "caveats"), SIZE_MAX);
        print_each("Missing: ", json_object_get(record, "missing"), SIZE_MAX);
        ls_say("Report: ", folder, "/index.html\n");
    }
    json_decref(overview);
    return ok;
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
    json_t *record = read_with_faults(&invocation->arena, path, &error);
    out = out ? out : default_folder(&invocation->arena, path);
    const bool ok = record && (out ? publish(record, out, &error) : ls_out_of_memory(&error));
    json_decref(record);
    return ok ? LS_EXIT_PASSED : ls_command_error(invocation, &error);
}

int ls_merge_command(ls_invocation *invocation) {
    const char *out = "results/latest";
    const ls_flag flags[] = {
        {"out", "DIR", "Where the merged report goes (results/latest)", .text = &out},
        {0},
    };
    if (!ls_parse_flags(invocation, flags))
        return invocation->status;
    ls_error error;
    json_t *reports = json_array();
    bool ok = true;
    for (int i = 0; ok && i < invocation->operands.count; i++) {
        json_t *report =
            read_with_faults(&invocation->arena, invocation->operands.items[i], &error);
        ok = report && (json_array_append_new(reports, report) == 0 || ls_out_of_memory(&error));
    }
    json_t *merged = ok ? ls_merge_reports(reports, &error) : NULL;
    const int status = merged && publish(merged, out, &error)
                           ? ls_report_status(merged)
                           : ls_command_error(invocation, &error);
    json_decref(merged);
    json_decref(reports);
    return status;
}

static int print_changes(const json_t *changes, bool same_bits, bool all) {
    static const char *const headings[LS_CHANGE_KINDS] = {
        [LS_CHANGED_ENVIRONMENT] = "Environment", [LS_NEW_FAILURES] = "New failures",
        [LS_LOST_COVERAGE] = "Lost coverage",     [LS_SHRINKING_MARGINS] = "Shrinking margins",
        [LS_CHANGED_BITS] = "Changed bits",       [LS_UNCOMPARED_BITS] = "Bits not compared",
        [LS_STILL_FAILING] = "Still failing",     [LS_FIXED] = "Fixed",
        [LS_GAINED_COVERAGE] = "Gained coverage",
    };
    bool regressed = false;
    for (int kind = 0; kind < LS_CHANGE_KINDS; kind++) {
        const json_t *lines = json_array_get(changes, kind);
        const size_t count = json_array_size(lines);
        const bool is_regression =
            kind == LS_NEW_FAILURES || kind == LS_LOST_COVERAGE ||
            (same_bits && (kind == LS_CHANGED_BITS || kind == LS_UNCOMPARED_BITS));
        if (count == 0)
            continue;
        printf("%s (%zu)%s\n", headings[kind], count, is_regression ? ": a regression" : "");
        print_each("  ", lines, all ? count : LINES_OF_A_KIND);
        if (!all && count > LINES_OF_A_KIND)
            printf("  and %zu more, which --all lists\n", count - LINES_OF_A_KIND);
        fputc('\n', stdout);
        regressed = regressed || is_regression;
    }
    puts(regressed ? "The new run is a regression." : "No regression.");
    return regressed ? LS_EXIT_FAILED : LS_EXIT_PASSED;
}

int ls_diff_command(ls_invocation *invocation) {
    bool same_bits = false, all = false;
    const ls_flag flags[] = {
        {"same-bits", NULL, "Count changed bits, or a changed seed, as a regression",
         .on = &same_bits},
        {"all", NULL, "List every change, not only the first 30 of each kind", .on = &all},
        {0},
    };
    if (!ls_parse_flags(invocation, flags))
        return invocation->status;
    ls_error error;
    json_t *old = ls_read_report(invocation->operands.items[0], &error);
    json_t *new = old ? ls_read_report(invocation->operands.items[1], &error) : NULL;
    json_t *changes = new ? ls_diff_reports(old, new) : NULL;
    if (new && !changes)
        ls_error_set(&error, LS_FAILED, "out of memory");
    const int status =
        changes ? print_changes(changes, same_bits, all) : ls_command_error(invocation, &error);
    json_decref(changes);
    json_decref(new);
    json_decref(old);
    return status;
}

/* The command's processes append calls to journals in a private folder, and wait only if judging
 * falls far behind. The lowerer collects those into batches, which are judged here and then
 * deleted. So a command that is killed has left all that it recorded. */
#include "harness/watch/watch.h"

#include "harness/base/clock.h"
#include "harness/base/file.h"
#include "harness/base/folder.h"
#include "harness/base/json.h"
#include "harness/verdict/verdict.h"
#include "harness/watch/auditor.h"
#include "harness/watch/finding.h"
#include "harness/watch/tally.h"

#include <dirent.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PAUSE_MICROSECONDS = 100000, DRAFT_SECONDS = 10, MOST_RECORDED_MIB = 1024 };

typedef struct {
    const ls_watch_plan *plan;
    char folder[PATH_MAX];
    ls_launch launch;
    ls_auditor auditor;
    ls_error trouble;   /* the first thing that kept calls from being judged */
    double recorded;    /* bytes */
    int kept, left_out; /* batches, for the record */
    double drafted;
    int failures_drafted;
} watcher;

/* The paths in a folder that end with `suffix`, in order, as a new array. */
static json_t *list_files(const char *folder, const char *suffix) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, NULL, versionsort);
    json_t *paths = json_array();
    for (int i = 0; i < count; free(entries[i++])) {
        const char *name = entries[i]->d_name;
        if (strlen(name) >= strlen(suffix) &&
            strcmp(name + strlen(name) - strlen(suffix), suffix) == 0)
            paths = ls_json_plus(paths, json_sprintf("%s/%s", folder, name));
    }
    free((void *)entries);
    return paths;
}

static void note_trouble(watcher *watch, const ls_error *error) {
    if (watch->trouble.status == LS_OK)
        watch->trouble = *error;
}

/* Past the limit, only batches that hold a new failure are recorded. */
static void put_away(watcher *watch, const char *path, bool failed) {
    char kept[PATH_MAX + 32];
    struct stat facts;
    snprintf(kept, sizeof kept, "%s/%08d.kept", watch->folder, watch->kept);
    if (watch->plan->record && stat(path, &facts) == 0 &&
        (failed || watch->recorded < MOST_RECORDED_MIB * 0x1p20) && rename(path, kept) == 0) {
        watch->recorded += (double)facts.st_size;
        watch->kept++;
        return;
    }
    watch->left_out += watch->plan->record != NULL;
    unlink(path);
}

/* Adds a sentence to the backend's note, once. */
static json_t *add_note(json_t *results, const char *sentence) {
    json_t *backend = json_object_get(results, "backend");
    const char *before = ls_text_at(backend, "note");
    if (strstr(before, sentence))
        return results;
    ls_auto_arena arena = {0};
    const char *note = ls_arena_format(&arena, "%s%s%s", before, *before ? " " : "", sentence);
    return ls_json_with(
        results, "backend",
        ls_json_with(json_incref(backend), "note", note ? ls_json_text(note) : NULL));
}

/* The processes count the calls that they left out, and those that they could not record. */
static json_t *results_so_far(const watcher *watch) {
    json_auto_t *files = list_files(watch->folder, ".counts.json");
    json_auto_t *tally = json_deep_copy(watch->auditor.tally);
    json_auto_t *caveats = json_array();
    bool ok = files && tally;
    LS_EACH_ITEM(file, files) {
        json_auto_t *counts = json_load_file(json_string_value(file), 0, NULL);
        LS_EACH_AT(counted, counts, "cases") {
            json_t *entry = ls_tally_entry(tally, counted);
            json_auto_t *unknown = ls_unknown_call(ls_text_at(counted, "why"));
            ok = ok && entry && unknown && ls_count_seen(entry, ls_integer_at(counted, "seen")) &&
                 ls_count_finding(entry, counted, json_array_get(unknown, 0),
                                  ls_integer_at(counted, "unknown"));
        }
        LS_EACH_AT(caveat, counts, "caveats")
            ok = ok && (!json_is_string(caveat) || json_array_append(caveats, caveat) == 0);
    }
    json_t *results = ok ? ls_audit_results(tally, watch->auditor.about) : NULL;
    LS_EACH_ITEM(caveat, caveats)
        results = add_note(results, json_string_value(caveat));
    if (watch->left_out)
        results = add_note(results, "The recording is full: of later calls it holds only each "
                                    "case's first failure.");
    return ls_json_with(results, "complete", json_false());
}

static void draft(watcher *watch) {
    const ls_watch_plan *plan = watch->plan;
    if (!plan->on_draft || (watch->drafted && watch->auditor.failures == watch->failures_drafted &&
                            ls_clock_seconds() < watch->drafted + DRAFT_SECONDS))
        return;
    json_t *results = results_so_far(watch);
    if (results)
        plan->on_draft(plan->context, results);
    watch->drafted = ls_clock_seconds();
    watch->failures_drafted = watch->auditor.failures;
}

/* Whether there was anything to do. The first process to import PyTorch says where Python is. */
static bool judge_batches(watcher *watch, bool final) {
    ls_lowerer *lowerer = &watch->auditor.lowerer;
    ls_error error;
    if (watch->trouble.status != LS_OK ||
        (!*lowerer->python && !ls_read_line(watch->folder, "python", "", lowerer->python)))
        return false;
    json_auto_t *collected = ls_ask_lowerer(
        lowerer, json_pack("{ss ss sb}", "do", "collect", "folder", watch->folder, "final", final),
        &error);
    json_auto_t *batches = list_files(watch->folder, ".safetensors");
    if (!collected)
        note_trouble(watch, &error);
    LS_EACH_ITEM(batch, batches) {
        const int before = watch->auditor.failures;
        if (!ls_audit_file(&watch->auditor, json_string_value(batch), &error)) {
            note_trouble(watch, &error);
            break;
        }
        put_away(watch, json_string_value(batch), watch->auditor.failures > before);
        draft(watch);
    }
    return json_array_size(batches) > 0;
}

static void write_record(watcher *watch) {
    ls_error error;
    if (!watch->kept)
        return;
    json_auto_t *joined =
        ls_ask_lowerer(&watch->auditor.lowerer,
                       json_pack("{ss ss si ss}", "do", "join", "folder", watch->folder, "count",
                                 watch->kept, "to", watch->plan->record),
                       &error);
    if (!joined)
        note_trouble(watch, &error);
}

static json_t *add_error(json_t *results, const char *name, const char *start, const char *cause) {
    const ls_failure failure = ls_new_failure("", -1, "%s %s", start, cause);
    json_t *result = json_pack("{ss+ ss s[] s{} si ss sf s[] so}", "id", "watch::", name, "name",
                               name, "tags", "matrix", "seed", 0, "status", "error", "seconds", 0.0,
                               "runs", "failure", ls_failure_json(&failure));
    return ls_json_with(results, "cases",
                        ls_json_plus(json_incref(json_object_get(results, "cases")), result));
}

/* When --steps ends one process early, its parent may fail for want of what it would have done. */
static json_t *final_results(const watcher *watch) {
    json_auto_t *stopped = list_files(watch->folder, ".stopped");
    json_t *results = results_so_far(watch);
    ls_error error;
    if (!ls_agent_accepted(watch->folder, &error))
        results = add_note(results, error.message);
    else if (!*watch->auditor.lowerer.python)
        results = add_note(results, "No process of the command imported PyTorch, so nothing was "
                                    "judged. Python's -E, -I and -S keep lockstep out.");
    if (!ls_launch_succeeded(&watch->launch, &error) && json_array_size(stopped) == 0)
        results = add_error(results, "command", "the command", error.message);
    if (watch->trouble.status != LS_OK)
        results =
            add_error(results, "judging", "not every call was judged:", watch->trouble.message);
    return ls_json_with(results, "complete", json_boolean(watch->trouble.status == LS_OK));
}

json_t *ls_watch(const ls_watch_plan *plan, ls_error *error) {
    watcher watch = {plan, .auditor = {plan->evidence, .tally = json_object()}};
    ls_launch_plan launch = plan->launch;
    launch.agent = "watch";
    launch.folder = watch.folder;
    json_t *results = NULL;
    if (ls_make_private_folder(watch.folder, error) &&
        ls_launch_start(&watch.launch, &launch, error)) {
        const int threads = omp_get_max_threads();
        omp_set_num_threads(1); /* the cores are the command's */
        while (!ls_launch_poll(&watch.launch)) {
            draft(&watch);
            if (!judge_batches(&watch, false))
                usleep(PAUSE_MICROSECONDS);
        }
        omp_set_num_threads(threads);
        if (plan->on_end)
            plan->on_end(plan->context);
        watch.auditor.stopped = plan->stopped;
        while (judge_batches(&watch, true))
            continue;
        write_record(&watch);
        if (!(results = final_results(&watch)))
            (void)ls_out_of_memory(error);
    }
    ls_free_auditor(&watch.auditor);
    ls_remove_tree(watch.folder);
    return results;
}

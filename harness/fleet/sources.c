/* Nearly all the time goes to parsing, so several threads parse, and then take turns in the order
 * of the paths. The result is therefore the same on any number of cores.
 *
 * A report is known by a fingerprint of what it says, not by its path or its bytes. So a copy, a
 * reformatted file and a part of a merged report all count as the report that they came from. */
#include "harness/fleet/sources.h"

#include "harness/base/folder.h"
#include "harness/fleet/recall.h"
#include "reference/base/glob.h"
#include "reference/base/pages.h"
#include "reference/number/random.h"

#include <dirent.h>
#include <inttypes.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DEEPEST = 6, MOST_THREADS = 16 };

typedef struct {
    ls_arena arena;
    const char **paths;
    int count, found; /* `found` leaves out the folders that hold no report */
    bool histories;
    const char *out;
} listing;

static bool add_path(listing *list, const char *path) {
    list->paths = (const char **)ls_arena_grow(&list->arena, (void *)list->paths, list->count,
                                               sizeof(const char *));
    return list->paths && (list->paths[list->count++] = path);
}

static bool is_folder(const char *path) {
    struct stat kind;
    return stat(path, &kind) == 0 && S_ISDIR(kind.st_mode);
}

static const char *join(listing *list, const char *folder, const char *name) {
    return ls_arena_format(&list->arena, "%s%s%s", folder, ls_glob_matches("*/", folder) ? "" : "/",
                           name);
}

static bool holds(listing *list, const char *folder, const char *name) {
    const char *path = join(list, folder, name);
    return path && access(path, F_OK) == 0;
}

static bool list_path(listing *list, const char *path, int depth);

static bool list_below(listing *list, const char *folder, int depth) {
    struct dirent **entries = NULL;
    const int count = depth < DEEPEST ? scandir(folder, &entries, NULL, versionsort) : 0;
    bool ok = true;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name, *path = join(list, folder, name);
        ok = ok && path;
        if (ok && *name != '.' && (is_folder(path) || ls_glob_matches("*.json", name)))
            ok = list_path(list, path, depth + 1);
        free(entries[i]);
    }
    free((void *)entries);
    return ok;
}

/* A folder without any report is listed as the report that it lacks: its run may have died. What
 * `vote` and `history` wrote is passed over, since a pattern such as * takes that in too. */
static bool list_path(listing *list, const char *path, int depth) {
    const char *file = path;
    if (*path && is_folder(path)) {
        const bool report = holds(list, path, "report.json");
        const bool history = !report && holds(list, path, LS_HISTORY_FILE);
        if (history ? !list->histories : !report && holds(list, path, LS_VOTE_FILE))
            return true;
        const int count = list->count, found = list->found;
        if (!report && !history) {
            if (!list_below(list, path, depth))
                return false;
            if (list->found > found)
                return true;
            list->count = count;
            if (ls_is_same_folder(path, list->out))
                return true;
            list->found--;
        }
        file = join(list, path, history ? LS_HISTORY_FILE : "report.json");
    }
    list->found++;
    return add_path(list, file);
}

static json_t *fingerprint_of(const json_t *part, const json_t *cases) {
    static const char *const keys[] = {"started", "seconds", "host",   "command",
                                       "commit",  "shard",   "request"};
    static const char *const result_keys[] = {"id", "device", "card", "status", "digest"};
    json_auto_t *facts = json_pack("[O]", json_object_get(part, "backend"));
    for (int i = 0; i < LS_LENGTH(keys); i++)
        facts = ls_json_plus(facts, json_pack("O?", json_object_get(part, keys[i])));
    /* Other writers of JSON spell 2.0 as 2. */
    ls_auto_free char *text = json_dumps(facts, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        return NULL;
    uint64_t hash = 0;
    for (const char *at = text; *at; at++)
        if (at[0] == '.' && at[1] == '0' && strchr(",]}", at[2]))
            at++;
        else
            hash = ls_hash_word(hash, (unsigned char)*at);
    LS_EACH_ITEM(result, cases) {
        hash = ls_hash_word(hash, (uint64_t)ls_integer_at(result, "seed"));
        for (int i = 0; i < LS_LENGTH(result_keys); i++)
            hash = ls_hash_text(hash, ls_text_at(result, result_keys[i]));
    }
    return json_sprintf("%016" PRIx64, hash);
}

static json_t *take_apart(const json_t *record) {
    json_auto_t *parts = json_array();
    LS_EACH_PART(part, record)
        parts = ls_json_plus(parts, json_pack("{sO s[]}", "part", part, "cases"));
    bool ok = parts;
    LS_EACH_AT(result, record, "cases") {
        const json_t *own = json_array_get(parts, (size_t)ls_integer_at(result, "part"));
        ok = ok && json_array_append(json_object_get(own, "cases"), result) == 0;
    }
    LS_EACH_ITEM(own, parts)
        ok = ok && json_object_set_new(own, "fingerprint",
                                       fingerprint_of(json_object_get(own, "part"),
                                                      json_object_get(own, "cases"))) == 0;
    return ok ? json_incref(parts) : NULL;
}

/* The array of a report's parts, or a history. */
static json_t *load(const ls_reader_of_reports *reader, ls_recall *recall, const char *path,
                    ls_error *error) {
    json_auto_t *json = ls_read_unknown(recall, path, error);
    if (reader->take_history && json_object_get(json, "runs"))
        return ls_check_definition(json, "history_file", error)
                   ? json_incref(json)
                   : ls_fail_null_within(error, "%s is not a lockstep history", path);
    if (!json || !ls_accept_report(json, path, error))
        return NULL;
    json_t *parts = ls_fill_in_known(recall, json) ? take_apart(json) : NULL;
    return parts ? parts : ls_no_memory(error);
}

/* A file whose parts are all repeated is named once. */
bool ls_check_repeat(const ls_reader_of_reports *reader, const char *fingerprint, const char *path,
                     bool *repeated) {
    const char *first = json_string_value(json_object_get(reader->seen, fingerprint));
    json_auto_t *name = ls_json_text(path);
    *repeated = first;
    if (!first)
        return json_object_set(reader->seen, fingerprint, name) == 0;
    const json_t *entries = ls_findings_of(reader->document, "repeated");
    json_t *entry = json_array_get(entries, json_array_size(entries) - 1);
    if (!json_equal(json_object_get(entry, "name"), name))
        entry = ls_add_finding(reader->document, "repeated", json_incref(name),
                               json_string("it repeats a run that was read from"));
    json_auto_t *detail = json_string(first);
    return ls_array_holds(json_object_get(entry, "details"), detail) ||
           ls_add_detail(entry, json_incref(detail));
}

static bool take(const ls_reader_of_reports *reader, const char *path, const json_t *loaded,
                 const ls_error *problem) {
    if (!loaded)
        return problem->status == LS_INVALID &&
               ls_add_detail(
                   ls_add_finding(reader->document, "damaged", ls_json_text(path), json_string("")),
                   ls_json_text(problem->message));
    if (json_is_object(loaded))
        return reader->take_history(reader->context, path, loaded);
    json_auto_t *fresh = json_array();
    bool ok = fresh, repeated = false;
    LS_EACH_ITEM(own, loaded)
        ok = ok && ls_check_repeat(reader, ls_text_at(own, "fingerprint"), path, &repeated) &&
             (repeated || json_array_append(fresh, own) == 0);
    return ok && reader->take_parts(reader->context, path, fresh);
}

static int count_threads(void) {
    return omp_get_max_threads() < MOST_THREADS ? omp_get_max_threads() : MOST_THREADS;
}

bool ls_read_reports(const ls_reader_of_reports *reader, const ls_names *paths, const char *out) {
    listing list = {.histories = reader->take_history, .out = out};
    bool ok = true;
    for (int i = 0; ok && i < paths->count; i++)
        ok = list_path(&list, paths->items[i], 0);
    const int count = ok ? list.count : 0;
    ls_join_freed_blocks();
#pragma omp parallel num_threads(count_threads())
    {
        ls_recall recall = {0};
#pragma omp for ordered schedule(dynamic)
        for (int i = 0; i < count; i++) {
            ls_error problem = {0};
            json_t *loaded = load(reader, &recall, list.paths[i], &problem);
#pragma omp ordered
            ok = ok && take(reader, list.paths[i], loaded, &problem);
            json_decref(loaded);
        }
        ls_free_recall(&recall);
    }
    ls_arena_free(&list.arena);
    return ok;
}

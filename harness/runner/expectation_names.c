/* One file serves runs of any cases on any backend, so a name need not occur in this run. It is
 * enough that the backend is built in, or listed in the file's `backends`, and that the case is
 * a bundled one, or could be in a file of the user's that this run did not load. */
#include "harness/runner/expectation_names.h"

#include "harness/base/json.h"
#include "harness/base/location.h"
#include "harness/lua/case_file.h"
#include "harness/runner/doctor.h"
#include "harness/runner/expectations.h"
#include "reference/base/glob.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool matches_one(const char *glob, const json_t *names) {
    LS_EACH_ITEM(name, names)
        if (ls_glob_matches(glob, json_string_value(name)))
            return true;
    return false;
}

/* Whether the file, or any file in the folder, was loaded. */
static bool was_loaded(const ls_agenda *agenda, const char *path) {
    char real[PATH_MAX];
    for (int i = 0, found = realpath(path, real) != NULL; found && i < agenda->n_listed; i++) {
        const char *rest = ls_after_prefix(agenda->listed[i].file->real, real);
        if (rest && (!*rest || *rest == '/'))
            return true;
    }
    return false;
}

/* Whether a file under `root` that was not loaded has a label that the glob could start with. */
static bool could_lie_under(const ls_agenda *agenda, const char *root, int root_length,
                            const char *id_glob) {
    char pattern[4 * PATH_MAX + 2], *end = pattern;
    const char *colons = strstr(id_glob, "::");
    const int label_length = colons ? (int)(colons - id_glob) : (int)strnlen(id_glob, PATH_MAX);
    for (int i = 0; i < root_length + label_length && i < 2 * PATH_MAX; i++) {
        const char c = i < root_length ? root[i] : id_glob[i - root_length];
        const bool wild = i >= root_length && (c == '*' || c == '?');
        end += wild || c == '/' ? sprintf(end, "%c", c) : sprintf(end, "\\%c", c);
        if (wild && c == '*') /* it may go on into a case's name, or into a folder */
            break;
    }
    *end = '\0';
    glob_t found = {0};
    glob(pattern, GLOB_MARK, NULL, &found);
    /* Only under a folder named cases does a label have folders in it. */
    const bool has_folders = ls_glob_matches("*/cases/*", root);
    bool could = false;
    for (size_t i = 0; i < found.gl_pathc && !could; i++) {
        const char *path = found.gl_pathv[i];
        could = (ls_glob_matches("*.lua", path) || (has_folders && ls_glob_matches("*/", path))) &&
                !was_loaded(agenda, path);
    }
    globfree(&found);
    return could;
}

typedef struct {
    const ls_agenda *agenda;
    ls_agenda bundled; /* listed only if a glob matches nothing else */
    json_t *backends, *judges;
    char library[PATH_MAX];
} known_names;

static bool lists_a_match(const ls_agenda *agenda, const char *glob) {
    for (int i = 0; i < agenda->n_listed; i++)
        if (ls_glob_matches(glob, agenda->listed[i].id))
            return true;
    return false;
}

/* A file with a mistake may hide the case, and fails the run anyway. */
static bool check_case(known_names *known, const char *glob, ls_error *error) {
    const ls_agenda *agenda = known->agenda;
    if (ls_has_mistake(agenda) || lists_a_match(agenda, glob))
        return true;
    for (int i = 0; i < agenda->n_listed; i++) {
        const ls_found_file *file = agenda->listed[i].file;
        if ((i == 0 || file != agenda->listed[i - 1].file) &&
            !ls_after_prefix(file->real, known->library) &&
            could_lie_under(agenda, file->real, (int)(file->label - file->real), glob))
            return true;
    }
    if (!known->bundled.listings &&
        !ls_make_agenda(&(ls_case_query){0}, &(ls_run_settings){0}, &known->bundled, error))
        return false;
    return lists_a_match(&known->bundled, glob) ||
           ls_fail(error, LS_INVALID, "no case matches '%s'; see `lockstep list --all`", glob);
}

static bool check_names(known_names *known, const json_t *it, ls_error *error) {
    const char *backend = ls_text_at(it, "backend"), *judge = ls_text_at(it, "judge");
    if (!matches_one(backend, known->backends) &&
        !matches_one(backend, json_object_get(it, "backends")))
        return ls_fail(error, LS_INVALID,
                       "no backend is named '%s'; if it is one of your own, list it in the file's "
                       "\"backends\"",
                       backend);
    if (json_object_get(it, "judge") && !matches_one(judge, known->judges))
        return ls_fail(error, LS_INVALID, "no judge or assertion is named '%s'", judge);
    LS_EACH_AT(glob, it, "cases")
        if (!check_case(known, json_string_value(glob), error))
            return false;
    return true;
}

static bool check_file(known_names *known, const char *path, ls_error *error) {
    json_auto_t *all = json_array();
    bool ok = ls_read_expectations(path, all, error);
    for (size_t i = 0; ok && i < json_array_size(all); i++)
        ok = check_names(known, json_array_get(all, i), error) ||
             ls_fail_within(error, "%s: expectation %zu", path, i + 1);
    return ok;
}

bool ls_check_expectations(const ls_names *files, const ls_agenda *agenda, const json_t *backend,
                           ls_error *error) {
    if (files->count == 0)
        return true;
    known_names known = {agenda, .backends = json_pack("[s]", ls_text_at(backend, "name")),
                         json_array()};
    for (int i = 0; ls_built_in_backend(i); i++)
        known.backends = ls_json_plus(known.backends, json_string(ls_built_in_backend(i)));
    for (int judge = 0; judge < LS_JUDGES; judge++)
        known.judges = ls_json_plus(known.judges, json_string(ls_judge_name((ls_judge)judge)));
    bool ok = ((known.backends && known.judges) || ls_out_of_memory(error)) &&
              ls_add_assertion_names(known.judges, error) &&
              ls_bundled_path("cases", known.library, error);
    for (int i = 0; ok && i < files->count; i++)
        ok = check_file(&known, files->items[i], error);
    ls_free_agenda(&known.bundled);
    json_decref(known.backends);
    json_decref(known.judges);
    return ok;
}

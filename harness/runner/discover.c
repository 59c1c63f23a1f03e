#include "harness/runner/discover.h"

#include "harness/base/location.h"
#include "reference/base/glob.h"

#include <errno.h>
#include <fts.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    ls_arena *arena;
    ls_found_files *files;
    json_t *seen; /* a set of real paths */
} file_search;

bool ls_bundled_cases(char path[PATH_MAX], ls_error *error) {
    char current[PATH_MAX];
    if (!ls_bundled_path("cases", path, error))
        return false;
    const char *rest = getcwd(current, sizeof current) ? ls_after_prefix(path, current) : NULL;
    if (rest && *rest == '/')
        memmove(path, rest + 1, strlen(rest + 1) + 1);
    return true;
}

/* What follows the last folder named `cases` in an absolute path; without one, the file's name.
 * So a label depends neither on the current folder nor on where a checkout lies. */
static const char *label_of(const char *real) {
    const char *label = strrchr(real, '/') + 1;
    for (const char *at = strstr(real, "/cases/"); at; at = strstr(at + 1, "/cases/"))
        label = at + strlen("/cases/");
    return label;
}

static bool cannot_read(const char *path, int cause, ls_error *error) {
    return ls_fail(error, LS_INVALID, "cannot read %s: %s", path, strerror(cause));
}

static bool add_file(file_search *search, const FTSENT *entry, ls_error *error) {
    char real[PATH_MAX];
    if (entry->fts_pathlen >= PATH_MAX)
        return cannot_read(entry->fts_path, ENAMETOOLONG, error);
    if (!realpath(entry->fts_path, real))
        return cannot_read(entry->fts_path, errno, error);
    if (json_object_get(search->seen, real))
        return true;
    ls_found_files *files = search->files;
    ls_found_file file = {
        .path = ls_arena_format(search->arena, "%s", entry->fts_path),
        .real = ls_arena_format(search->arena, "%s", real),
        .named = entry->fts_level == FTS_ROOTLEVEL,
    };
    ls_found_file *items = ls_arena_grow(search->arena, files->items, files->count, sizeof *items);
    if (!items || !file.path || !file.real ||
        json_object_set_new_nocheck(search->seen, real, json_true()) != 0)
        return ls_out_of_memory(error);
    file.label = label_of(file.real);
    items[files->count++] = file;
    files->items = items;
    return true;
}

static bool is_passed_over(const FTSENT *entry) {
    char real[PATH_MAX];
    return entry->fts_name[0] == '.' ||
           (strcmp(entry->fts_name, "faults") == 0 && realpath(entry->fts_path, real) &&
            ls_glob_matches("*/cases/faults", real));
}

static bool visit(file_search *search, FTS *tree, FTSENT *entry, ls_error *error) {
    const bool named = entry->fts_level == FTS_ROOTLEVEL;
    if (!named && is_passed_over(entry)) {
        fts_set(tree, entry, FTS_SKIP);
        return true;
    }
    const bool wanted = named || ls_glob_matches("*.lua", entry->fts_name);
    switch (entry->fts_info) {
    case FTS_D:
    case FTS_DP:
    case FTS_DC:
        return true;
    case FTS_F:
        return !wanted || add_file(search, entry, error);
    case FTS_DNR:
    case FTS_ERR:
        return cannot_read(entry->fts_path, entry->fts_errno, error);
    case FTS_NS:
    case FTS_SLNONE:
        return !wanted ||
               cannot_read(entry->fts_path, entry->fts_errno ? entry->fts_errno : ENOENT, error);
    default:
        return !wanted || ls_fail(error, LS_INVALID, "%s is not a regular file", entry->fts_path);
    }
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool walk(file_search *search, const char *root, ls_error *error) {
    FTS *tree = fts_open((char *[]){(char *)root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!tree)
        return cannot_read(root, errno, error);
    bool ok = true;
    while (ok) {
        errno = 0;
        FTSENT *entry = fts_read(tree);
        if (!entry) {
            ok = errno == 0 || cannot_read(root, errno, error);
            break;
        }
        ok = visit(search, tree, entry, error);
    }
    fts_close(tree);
    return ok;
}

bool ls_find_files(ls_arena *arena, const ls_names *paths, ls_found_files *files, ls_error *error) {
    *files = (ls_found_files){0};
    file_search search = {arena, files, json_object()};
    char library[PATH_MAX];
    bool ok = search.seen || ls_out_of_memory(error);
    if (ok && paths->count == 0)
        ok = ls_bundled_cases(library, error) && walk(&search, library, error);
    for (int i = 0; ok && i < paths->count; i++)
        ok = walk(&search, paths->items[i], error);
    json_decref(search.seen);
    return ok;
}

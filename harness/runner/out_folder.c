#include "harness/runner/out_folder.h"

#include "harness/base/file.h"
#include "harness/base/folder.h"
#include "harness/report/evidence.h"
#include "harness/report/record.h"
#include "reference/base/glob.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { ROOM_FOR_NAMES = 512 }; /* in a path, below the folder */

static void evidence_root(const ls_out_folder *folder, char root[PATH_MAX]) {
    snprintf(root, PATH_MAX, "%s/evidence", folder->path);
}

/* Sets errno when it fails. */
static bool claim_evidence(ls_out_folder *folder) {
    char root[PATH_MAX], stamp[32];
    evidence_root(folder, root);
    if (mkdir(root, 0777) != 0 && errno != EEXIST)
        return false;
    const time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &(struct tm){0}));
    for (int number = 1;; number++) {
        snprintf(folder->evidence, PATH_MAX, "%s/evidence/run-%s-%d", folder->path, stamp, number);
        if (mkdir(folder->evidence, 0777) == 0)
            break;
        if (errno != EEXIST)
            return false;
    }
    folder->claim = ls_lock_folder(folder->evidence, true);
    return folder->claim >= 0;
}

bool ls_open_out_folder(ls_out_folder *folder, const char *path, ls_error *error) {
    *folder = (ls_out_folder){.path = path, .claim = -1};
    if (strlen(path) > PATH_MAX - ROOM_FOR_NAMES)
        return ls_fail(error, LS_INVALID, "the path after --out is too long");
    if (!ls_make_folder(path, error)) {
        error->status = LS_INVALID;
        return false;
    }
    ls_auto_descriptor lock = ls_lock_folder(path, true);
    return (lock >= 0 && claim_evidence(folder)) ||
           ls_fail(error, LS_INVALID, "cannot write in %s: %s", path, strerror(errno));
}

/* The folder is the user's, so nothing goes but what claim_evidence would have named. */
static void remove_old_evidence(const ls_out_folder *folder) {
    char root[PATH_MAX], path[PATH_MAX + NAME_MAX + 1];
    evidence_root(folder, root);
    DIR *runs = opendir(root);
    if (!runs)
        return;
    for (const struct dirent *entry = readdir(runs); entry; entry = readdir(runs)) {
        snprintf(path, sizeof path, "%s/%s", root, entry->d_name);
        const bool ours = ls_glob_matches("run-????????T??????Z-*", entry->d_name);
        ls_auto_descriptor claim = ours ? ls_lock_folder(path, false) : -1;
        if (claim >= 0)
            ls_remove_tree(path);
    }
    closedir(runs);
}

static void remove_file(const char *folder, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    unlink(path);
}

/* The length of "evidence/run-TIME-N/CASE" at the start of a path, or 0 if it starts otherwise. */
static int case_folder_length(const char *path) {
    if (!ls_glob_matches("evidence/run-*/?*", path))
        return 0;
    const char *name = strchr(path + strlen("evidence/"), '/') + 1;
    return *name == '.' || *name == '/' ? 0 : (int)(name + strcspn(name, "/") - path);
}

bool ls_adopt_evidence(ls_out_folder *folder, const json_t *result, const char *source,
                       ls_error *error) {
    json_t *failure = json_object_get(result, "failure");
    const char *saved = ls_text_at(failure, "saved");
    const char *named = *saved ? saved : ls_within_report(ls_text_at(failure, "message"));
    char own[PATH_MAX], from[2 * PATH_MAX], to[PATH_MAX + 32], real[PATH_MAX];
    snprintf(own, sizeof own, "%.*s", named ? case_folder_length(named) : 0, named ? named : "");
    if (!*own)
        return true;
    snprintf(from, sizeof from, "%s/%s", source, own);
    snprintf(to, sizeof to, "%s/kept-%d", folder->evidence, ++folder->adopted);
    /* A report is only data: through a link it must not bring in files that are no evidence. */
    if (!realpath(from, real) || !ls_glob_matches("*/run-*/*", real))
        return json_object_set_new(failure, "saved", json_null()) == 0 || ls_out_of_memory(error);
    return ls_copy_tree(from, to, error) &&
           (ls_rename_evidence(failure, own, ls_within_report(to)) || ls_out_of_memory(error));
}

bool ls_publish_record(ls_out_folder *folder, const json_t *record, const json_t *faults,
                       ls_error *error) {
    ls_auto_descriptor lock = ls_lock_folder(folder->path, true);
    const bool written =
        ls_write_report(record, folder->path, error) &&
        (!faults || ls_write_json_file(faults, folder->path, "faults.json", error));
    if (written) {
        folder->published = true;
        remove_old_evidence(folder);
        remove_file(folder->path, LS_PREVIOUS_REPORT);
        if (!faults)
            remove_file(folder->path, "faults.json");
    }
    return written;
}

void ls_close_out_folder(ls_out_folder *folder) {
    if (folder->claim < 0)
        return;
    char root[PATH_MAX];
    evidence_root(folder, root);
    ls_auto_descriptor lock = ls_lock_folder(folder->path, true);
    if (!folder->published)
        ls_remove_tree(folder->evidence);
    rmdir(folder->evidence); /* each only if it is empty */
    rmdir(root);
    ls_close(&folder->claim);
}

void ls_set_report_aside(const char *folder, const json_t *record) {
    char path[PATH_MAX], aside[PATH_MAX];
    snprintf(path, sizeof path, "%s/report.json", folder);
    snprintf(aside, sizeof aside, "%s/" LS_PREVIOUS_REPORT, folder);
    ls_auto_descriptor lock = ls_lock_folder(folder, true);
    json_auto_t *old = lock >= 0 ? json_load_file(path, 0, NULL) : NULL;
    if (json_object_get(old, "lockstep") &&
        (ls_flag_at(old, "refused") || rename(path, aside) == 0)) {
        remove_file(folder, "faults.json"); /* the report that was set aside holds the same */
        ls_write_report(record, folder, &(ls_error){0});
    }
}

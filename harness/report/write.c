/* Putting report files in place. A reader, or whoever comes after a crash, finds each file whole:
 * either as it was or as it should be. */
#include "harness/base/folder.h"
#include "harness/report/formats.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* report.json is renamed first: the others can be made again from it. */
static const ls_output formats[] = {
    {"report.json", ls_format_json},
    {"junit.xml", ls_format_junit},
    {"summary.md", ls_format_markdown},
    {"index.html", ls_format_html},
};

typedef struct {
    char final[PATH_MAX], temporary[PATH_MAX];
} paths;

/* The temporary name is fixed, so that the next run clears away what a killed one left. */
static bool name_paths(paths *path, const char *folder, const char *name, ls_error *error) {
    if (snprintf(path->temporary, PATH_MAX, "%s/.%s.tmp", folder, name) >= PATH_MAX ||
        snprintf(path->final, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return ls_fail(error, LS_INVALID, "the report folder's path is too long");
    return true;
}

static bool cannot_write(const char *path, int cause, ls_error *error) {
    return ls_fail(error, LS_FAILED, "cannot write %s: %s", path, strerror(cause));
}

static bool write_temporary(const paths *path, ls_report_writer *print, const json_t *json,
                            const json_t *overview, ls_error *error) {
    struct stat old;
    if (lstat(path->final, &old) == 0 && S_ISDIR(old.st_mode)) /* its rename would fail, too late */
        return cannot_write(path->final, EISDIR, error);
    unlink(path->temporary);
    FILE *out = fopen(path->temporary, "wxe");
    if (!out)
        return cannot_write(path->final, errno, error);
    const bool printed = print(out, json, overview);
    const bool stored = fflush(out) == 0 && !ferror(out) && fsync(fileno(out)) == 0;
    const int cause = errno;
    if (fclose(out) != 0 || !stored)
        return cannot_write(path->final, stored ? errno : cause, error);
    return printed || ls_out_of_memory(error);
}

bool ls_write_files(const ls_output *outputs, int count, const char *folder, const json_t *json,
                    const json_t *overview, ls_error *error) {
    paths path;
    bool ok = ls_make_folder(folder, error);
    for (int i = 0; ok && i < count; i++)
        ok = name_paths(&path, folder, outputs[i].name, error) &&
             write_temporary(&path, outputs[i].print, json, overview, error);
    for (int i = 0; ok && i < count; i++)
        ok = name_paths(&path, folder, outputs[i].name, error) &&
             (rename(path.temporary, path.final) == 0 || cannot_write(path.final, errno, error));
    ls_error ignored;
    for (int i = 0; !ok && *folder && i < count; i++)
        if (name_paths(&path, folder, outputs[i].name, &ignored))
            unlink(path.temporary);
    return ok;
}

bool ls_write_report(const json_t *record, const char *folder, ls_error *error) {
    json_auto_t *overview = ls_overview(record);
    if (!overview)
        return ls_out_of_memory(error);
    return ls_write_files(formats, LS_LENGTH(formats), folder, record, overview, error);
}

bool ls_write_json_file(const json_t *json, const char *folder, const char *name, ls_error *error) {
    return ls_write_files(&(ls_output){name, ls_format_json}, 1, folder, json, NULL, error);
}

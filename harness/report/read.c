/* Reading reports back. */
#include "harness/report/evidence.h"
#include "harness/report/request.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

static bool check_shard(const json_t *part, ls_error *error) {
    const json_t *shard = json_object_get(part, "shard");
    const long long index = ls_integer_at(shard, "index"), count = ls_integer_at(shard, "count");
    return index <= count ||
           ls_fail(error, LS_INVALID, "there is no shard %lld of %lld", index, count);
}

/* What a schema cannot say. */
static bool check_case(const json_t *record, size_t index, ls_error *error) {
    const json_t *result = json_array_get(json_object_get(record, "cases"), index);
    const json_t *map = json_object_get(json_object_get(result, "failure"), "map");
    const double cells = (double)ls_integer_at(map, "rows") * (double)ls_integer_at(map, "columns");
    if ((size_t)ls_integer_at(result, "part") >= ls_count_parts(record))
        return ls_fail(error, LS_INVALID, "cases[%zu].part names no part", index);
    if (cells != (double)json_array_size(json_object_get(map, "cells")))
        return ls_fail(error, LS_INVALID, "cases[%zu].failure.map should have %.0f cells", index,
                       cells);
    return true;
}

bool ls_check_report(const json_t *record, ls_error *error) {
    if (ls_integer_at(record, "schema") > 1)
        return ls_fail(error, LS_INVALID, "it has schema %lld, and this lockstep reads only 1",
                       (long long)ls_integer_at(record, "schema"));
    bool ok = ls_check_definition(record, NULL, error);
    for (size_t i = 0; ok && i < ls_count_parts(record); i++)
        ok = check_shard(ls_part(record, i), error);
    for (size_t i = 0; ok && i < json_array_size(json_object_get(record, "cases")); i++)
        ok = check_case(record, i, error);
    return ok;
}

/* json_loadf would take the stream's lock for every byte. */
static size_t read_block(void *block, size_t bytes, void *file) {
    return fread(block, 1, bytes, file);
}

json_t *ls_read_json(const char *path, ls_error *error) {
    FILE *file = fopen(path, "re");
    if (!file)
        return ls_fail_null(error, LS_INVALID, "cannot read %s: %s", path, strerror(errno));
    json_error_t problem;
    json_t *json = json_load_callback(read_block, file, JSON_REJECT_DUPLICATES, &problem);
    if (!json && ferror(file))
        ls_error_set(error, LS_INVALID, "cannot read %s: %s", path, strerror(errno));
    else if (!json)
        ls_error_set(error, LS_INVALID, "%s:%d: not valid JSON: %s", path, problem.line,
                     problem.text);
    fclose(file);
    return json;
}

static bool join(char path[PATH_MAX], const char *folder, const char *name, ls_error *error) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX ||
           ls_fail(error, LS_INVALID, "the path of %s is too long", name);
}

/* lockstep 0.1.0 wrote paths from the folder in which it ran. */
static bool shorten_evidence_paths(const json_t *record) {
    LS_EACH_AT(result, record, "cases") {
        json_t *failure = json_object_get(result, "failure");
        const char *inside = ls_within_report(ls_text_at(failure, "saved"));
        if (inside && json_object_set_new(failure, "saved", json_string(inside)) != 0)
            return false;
    }
    return true;
}

bool ls_accept_report(json_t *record, const char *path, ls_error *error) {
    if (!ls_check_report(record, error))
        return ls_fail_within(error, "%s is not a lockstep report", path);
    return ((ls_hold_against_request(record) && shorten_evidence_paths(record)) ||
            ls_out_of_memory(error)) &&
           ls_summarize(record, error);
}

json_t *ls_read_report(const char *path, ls_error *error) {
    char inside[PATH_MAX];
    struct stat kind;
    if (stat(path, &kind) == 0 && S_ISDIR(kind.st_mode)) {
        if (!join(inside, path, "report.json", error))
            return NULL;
        path = inside;
    }
    json_auto_t *record = ls_read_json(path, error);
    return record && ls_accept_report(record, path, error) ? json_incref(record) : NULL;
}

bool ls_attach_faults(json_t *record, const char *folder, ls_error *error) {
    char path[PATH_MAX];
    struct stat kind;
    /* A faults.json that lies beside the report of another command is left from an earlier run. */
    const char *command = json_string_value(json_array_get(json_object_get(record, "command"), 1));
    if (json_object_get(record, "parts") || (command && strcmp(command, "faults") != 0))
        return true;
    if (!join(path, folder, "faults.json", error))
        return false;
    if (stat(path, &kind) != 0 && errno == ENOENT)
        return true;
    json_auto_t *file = ls_read_json(path, error);
    if (!file)
        return false;
    json_t *faults = json_object_get(file, "faults");
    bool ok = ls_check_definition(file, "faults_file", error) || ls_fail_within(error, "%s", path);
    return ok && (json_object_set(record, "faults", faults) == 0 || ls_out_of_memory(error));
}

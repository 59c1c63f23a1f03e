/* Reading and checking files of expectations. */
#include "harness/runner/expectations.h"

#include "harness/base/location.h"
#include "harness/report/record.h"
#include "reference/base/glob.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FILE_BYTES = 4 << 20 };

static bool check_version(const char *version, ls_error *error) {
    return !version ||
           (isdigit((unsigned char)*version) && !version[strspn(version, "0123456789.")]) ||
           ls_fail(error, LS_INVALID, "'%s' is not a version such as 2.5.1", version);
}

enum {
    TEXT = 1 << JSON_STRING,
    WHOLE = 1 << JSON_INTEGER,
    NUMBER = WHOLE | 1 << JSON_REAL,
    SWITCH = 1 << JSON_TRUE | 1 << JSON_FALSE,
    LIST = 1 << JSON_ARRAY,
    OBJECT = 1 << JSON_OBJECT,
};

typedef struct {
    const char *name, *wants;
    int types;
    bool required;
} key_rule;

static const key_rule file_keys[] = {
    {"schema", "1 or 2", WHOLE, true},
    {"backends", "a list of names", LIST},
    {"expectations", "a list", LIST, true},
    {0},
};
static const key_rule version_keys[] = {{"from", "a text", TEXT}, {"before", "a text", TEXT}, {0}};
static const key_rule ratio_keys[] = {
    {"from", "a number", NUMBER, true}, {"to", "a number", NUMBER, true}, {0}};
static const key_rule expectation_keys[] = {
    {"backend", "a text", TEXT, true},
    {"cases", "a list of globs", LIST, true},
    {"reason", "a text", TEXT, true},
    {"versions", "an object, or a list of them", OBJECT | LIST},
    {"where", "an object", OBJECT},
    {"status", "a text", TEXT},
    {"judge", "a text", TEXT},
    {"message", "a text", TEXT},
    {"op", "a text", TEXT},
    {"tensor", "a text", TEXT},
    {"scope", "a text", TEXT},
    {"hint", "a text", TEXT},
    {"step", "a whole number", WHOLE},
    {"ratio", "an object", OBJECT},
    {"sometimes", "true or false", SWITCH},
    {0},
};

static bool check_keys(json_t *object, const key_rule *rules, ls_error *error) {
    if (!json_is_object(object))
        return ls_fail(error, LS_INVALID, "it must be an object, in braces");
    LS_EACH_MEMBER(name, value, object) {
        const key_rule *rule = rules;
        while (rule->name && strcmp(rule->name, name) != 0)
            rule++;
        if (!rule->name)
            return ls_fail(error, LS_INVALID, "unknown key \"%s\"", name);
        if (!(rule->types & 1 << json_typeof(value)))
            return ls_fail(error, LS_INVALID, "\"%s\" must be %s", name, rule->wants);
    }
    for (const key_rule *rule = rules; rule->name; rule++)
        if (rule->required && !json_object_get(object, rule->name))
            return ls_fail(error, LS_INVALID, "\"%s\" is missing", rule->name);
    return true;
}

static bool check_range(json_t *range, ls_error *error) {
    if (!check_keys(range, version_keys, error))
        return ls_fail_within(error, "\"versions\"");
    const char *from = json_string_value(json_object_get(range, "from"));
    const char *before = json_string_value(json_object_get(range, "before"));
    return check_version(from, error) && check_version(before, error) &&
           (!from || !before || ls_compare_versions(from, before) < 0 ||
            ls_fail(error, LS_INVALID, "no version is from %s and before %s", from, before));
}

static bool holds_only_texts(const json_t *list) {
    LS_EACH_ITEM(item, list)
        if (!json_is_string(item))
            return false;
    return true;
}

static bool check(json_t *it, bool must_be_sharp, ls_error *error) {
    const char *statuses[] = {"fail", "error", "timeout", "inconclusive", "unsupported"};
    json_t *versions = json_object_get(it, "versions"), *where = json_object_get(it, "where");
    json_t *cases = json_object_get(it, "cases"), *ratio = json_object_get(it, "ratio");
    if (!check_keys(it, expectation_keys, error) ||
        (json_is_object(versions) && !check_range(versions, error)))
        return false;
    LS_EACH_ITEM(range, versions)
        if (!check_range(range, error))
            return false;
    if (ratio && !check_keys(ratio, ratio_keys, error))
        return ls_fail_within(error, "\"ratio\"");
    if (json_array_size(cases) == 0 || !holds_only_texts(cases))
        return ls_fail(error, LS_INVALID, "\"cases\" must be a list of one or more globs");
    LS_EACH_MEMBER(key, glob, where)
        if (!json_is_string(glob))
            return ls_fail(error, LS_INVALID,
                           "\"where\" must map the backend's properties to globs");
    if (!ls_names_contain(&(ls_names){statuses, LS_LENGTH(statuses)}, ls_expected_status(it)))
        return ls_fail(error, LS_INVALID,
                       "\"status\" must be fail, error, timeout, inconclusive or unsupported");
    if (must_be_sharp && ls_is_loose(it))
        return ls_fail(error, LS_INVALID,
                       "it would match any failure, and so hide a second bug; give \"message\", "
                       "\"op\", \"tensor\" or \"hint\"");
    return *ls_text_at(it, "reason") || ls_fail(error, LS_INVALID, "\"reason\" is empty");
}

bool ls_parse_expectations(const char *text, size_t length, json_t *all, ls_error *error) {
    json_error_t problem;
    const size_t mark = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_auto_t *file = json_loadb(text + mark, length - mark, JSON_REJECT_DUPLICATES, &problem);
    if (!file)
        return ls_fail(error, LS_INVALID, "line %d: %s", problem.line, problem.text);
    json_t *list = json_object_get(file, "expectations"),
           *backends = json_object_get(file, "backends");
    const json_int_t schema = ls_integer_at(file, "schema");
    bool ok =
        check_keys(file, file_keys, error) &&
        (schema == 1 || schema == 2 || ls_fail(error, LS_INVALID, "\"schema\" must be 1 or 2")) &&
        (holds_only_texts(backends) ||
         ls_fail(error, LS_INVALID, "\"backends\" must be a list of names"));
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = (check(json_array_get(list, i), schema > 1, error) ||
              ls_fail_within(error, "expectation %zu", i + 1)) &&
             (!backends || json_object_set(json_array_get(list, i), "backends", backends) == 0 ||
              ls_out_of_memory(error));
    return ok && (json_array_extend(all, list) == 0 || ls_out_of_memory(error));
}

bool ls_read_expectations(const char *path, json_t *all, ls_error *error) {
    FILE *file = fopen(path, "re");
    if (!file)
        return ls_fail(error, LS_INVALID, "cannot read %s: %s", path, strerror(errno));
    ls_auto_free char *text = malloc(MAX_FILE_BYTES + 1);
    const size_t length = text ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    const bool ok =
        (text || ls_out_of_memory(error)) &&
        (!ferror(file) || ls_fail(error, LS_INVALID, "%s", strerror(errno))) &&
        (length <= MAX_FILE_BYTES ||
         ls_fail(error, LS_INVALID, "the file is larger than %d bytes", MAX_FILE_BYTES)) &&
        ls_parse_expectations(text, length, all, error);
    fclose(file);
    return ok || ls_fail_within(error, "%s", path);
}

static int is_json_file(const struct dirent *entry) {
    return entry->d_name[0] != '.' && ls_glob_matches("*.json", entry->d_name);
}

static bool load_bundled(json_t *all, ls_error *error) {
    char folder[PATH_MAX], path[PATH_MAX + NAME_MAX + 1];
    if (!ls_bundled_path("results/expectations", folder, error))
        return error->status == LS_UNAVAILABLE; /* no failure is known */
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_json_file, alphasort);
    bool ok =
        count >= 0 || ls_fail(error, LS_FAILED, "cannot read %s: %s", folder, strerror(errno));
    for (int i = 0; i < count; i++) {
        snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
        ok = ok && ls_read_expectations(path, all, error);
        free(entries[i]);
    }
    free(entries);
    return ok;
}

json_t *ls_load_expectations(const ls_names *files, ls_error *error) {
    json_auto_t *all = json_array();
    bool ok = all ? load_bundled(all, error) : ls_out_of_memory(error);
    for (int i = 0; ok && i < files->count; i++)
        ok = ls_read_expectations(files->items[i], all, error);
    return ok ? json_incref(all) : NULL;
}

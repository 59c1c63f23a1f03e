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

typedef struct {
    const char *backend, *reason, *from, *before, *status, *judge, *message;
    json_t *cases, *where;
    int sometimes;
} expectation;

static unsigned long next_number(const char **version) {
    if (!isdigit((unsigned char)**version))
        return 0;
    char *end = NULL;
    const unsigned long number = strtoul(*version, &end, 10);
    *version = *end == '.' ? end + 1 : "";
    return number;
}

int ls_compare_versions(const char *a, const char *b) {
    while (isdigit((unsigned char)*a) || isdigit((unsigned char)*b)) {
        const unsigned long left = next_number(&a), right = next_number(&b);
        if (left != right)
            return left < right ? -1 : 1;
    }
    return 0;
}

static bool unpack(json_t *json, expectation *it) {
    *it = (expectation){.status = "fail"};
    return json_unpack(json, "{s:s, s?{s?s, s?s}, s?o, s:o, s?s, s?s, s?s, s?b, s:s}", "backend",
                       &it->backend, "versions", "from", &it->from, "before", &it->before, "where",
                       &it->where, "cases", &it->cases, "status", &it->status, "judge", &it->judge,
                       "message", &it->message, "sometimes", &it->sometimes, "reason",
                       &it->reason) == 0;
}

static bool check_version(const char *version, ls_error *error) {
    return !version ||
           (isdigit((unsigned char)*version) && !version[strspn(version, "0123456789.")]) ||
           ls_fail(error, LS_INVALID, "'%s' is not a version such as 2.5.1", version);
}

typedef struct {
    const char *name, *wants;
    json_type type; /* JSON_TRUE for either boolean */
    bool required;
} key_rule;

static const key_rule file_keys[] = {
    {"schema", "1", JSON_INTEGER, true}, {"expectations", "a list", JSON_ARRAY, true}, {0}};
static const key_rule version_keys[] = {
    {"from", "a text", JSON_STRING}, {"before", "a text", JSON_STRING}, {0}};
static const key_rule expectation_keys[] = {
    {"backend", "a text", JSON_STRING, true},  {"cases", "a list of globs", JSON_ARRAY, true},
    {"reason", "a text", JSON_STRING, true},   {"versions", "an object", JSON_OBJECT},
    {"where", "an object", JSON_OBJECT},       {"status", "a text", JSON_STRING},
    {"judge", "a text", JSON_STRING},          {"message", "a text", JSON_STRING},
    {"sometimes", "true or false", JSON_TRUE}, {0},
};

static bool check_keys(json_t *object, const key_rule *rules, ls_error *error) {
    if (!json_is_object(object))
        return ls_fail(error, LS_INVALID, "it must be an object, in braces");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(object, name, value) {
        const key_rule *rule = rules;
        while (rule->name && strcmp(rule->name, name) != 0)
            rule++;
        if (!rule->name)
            return ls_fail(error, LS_INVALID, "unknown key \"%s\"", name);
        if (rule->type != (json_is_false(value) ? JSON_TRUE : json_typeof(value)))
            return ls_fail(error, LS_INVALID, "\"%s\" must be %s", name, rule->wants);
    }
    for (const key_rule *rule = rules; rule->name; rule++)
        if (rule->required && !json_object_get(object, rule->name))
            return ls_fail(error, LS_INVALID, "\"%s\" is missing", rule->name);
    return true;
}

static bool check(json_t *json, ls_error *error) {
    json_t *versions = json_object_get(json, "versions");
    if (!check_keys(json, expectation_keys, error))
        return false;
    if (versions && !check_keys(versions, version_keys, error))
        return ls_fail_within(error, "\"versions\"");
    expectation it;
    if (!unpack(json, &it))
        return ls_out_of_memory(error);
    bool sound = json_array_size(it.cases) > 0;
    for (size_t i = 0; i < json_array_size(it.cases); i++)
        sound = sound && json_is_string(json_array_get(it.cases, i));
    if (!sound)
        return ls_fail(error, LS_INVALID, "\"cases\" must be a list of one or more globs");
    for (void *at = json_object_iter(it.where); at; at = json_object_iter_next(it.where, at))
        sound = sound && json_is_string(json_object_iter_value(at));
    if (!sound)
        return ls_fail(error, LS_INVALID, "\"where\" must map the backend's properties to globs");
    if (!ls_names_contain(&(ls_names){(const char *[]){"fail", "error", "timeout"}, 3}, it.status))
        return ls_fail(error, LS_INVALID, "\"status\" must be fail, error or timeout");
    if (!*it.reason)
        return ls_fail(error, LS_INVALID, "\"reason\" is empty");
    if (!check_version(it.from, error) || !check_version(it.before, error))
        return false;
    return !it.from || !it.before || ls_compare_versions(it.from, it.before) < 0 ||
           ls_fail(error, LS_INVALID, "no version is from %s and before %s", it.from, it.before);
}

bool ls_parse_expectations(const char *text, size_t length, json_t *all, ls_error *error) {
    json_error_t problem;
    const size_t mark = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_t *file = json_loadb(text + mark, length - mark, JSON_REJECT_DUPLICATES, &problem);
    if (!file)
        return ls_fail(error, LS_INVALID, "line %d: %s", problem.line, problem.text);
    json_t *list = json_object_get(file, "expectations");
    bool ok = check_keys(file, file_keys, error) &&
              (json_integer_value(json_object_get(file, "schema")) == 1 ||
               ls_fail(error, LS_INVALID, "\"schema\" must be 1"));
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = check(json_array_get(list, i), error) ||
             ls_fail_within(error, "expectation %zu", i + 1);
    ok = ok && (json_array_extend(all, list) == 0 || ls_out_of_memory(error));
    json_decref(file);
    return ok;
}

static bool load_file(const char *path, json_t *all, ls_error *error) {
    FILE *file = fopen(path, "re");
    if (!file)
        return ls_fail(error, LS_INVALID, "cannot read %s: %s", path, strerror(errno));
    char *text = malloc(MAX_FILE_BYTES + 1);
    const size_t length = text ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    const bool ok =
        (text || ls_out_of_memory(error)) &&
        (!ferror(file) || ls_fail(error, LS_INVALID, "%s", strerror(errno))) &&
        (length <= MAX_FILE_BYTES ||
         ls_fail(error, LS_INVALID, "the file is larger than %d bytes", MAX_FILE_BYTES)) &&
        ls_parse_expectations(text, length, all, error);
    free(text);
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
        ok = ok && load_file(path, all, error);
        free(entries[i]);
    }
    free(entries);
    return ok;
}

json_t *ls_load_expectations(const ls_names *files, ls_error *error) {
    json_t *all = json_array();
    bool ok = all ? load_bundled(all, error) : ls_out_of_memory(error);
    for (int i = 0; ok && i < files->count; i++)
        ok = load_file(files->items[i], all, error);
    if (ok)
        return all;
    json_decref(all);
    return NULL;
}

/* An absent glob matches anything; an absent text matches no glob. */
static bool field_matches(const char *glob, const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return !glob || (text && ls_glob_matches(glob, text));
}

static bool covers_backend(const expectation *it, const json_t *backend) {
    const char *version = json_string_value(json_object_get(backend, "version"));
    if ((it->from || it->before) && !(version && isdigit((unsigned char)*version)))
        return false;
    if ((it->from && ls_compare_versions(version, it->from) < 0) ||
        (it->before && ls_compare_versions(version, it->before) >= 0))
        return false;
    for (void *at = json_object_iter(it->where); at; at = json_object_iter_next(it->where, at))
        if (!field_matches(json_string_value(json_object_iter_value(at)), backend,
                           json_object_iter_key(at)))
            return false;
    return field_matches(it->backend, backend, "name");
}

static bool covers_case(const expectation *it, const json_t *result) {
    for (size_t i = 0; i < json_array_size(it->cases); i++)
        if (field_matches(json_string_value(json_array_get(it->cases, i)), result, "id"))
            return true;
    return false;
}

bool ls_apply_expectations(const json_t *all, const json_t *backend, json_t *result) {
    const json_t *failure = json_object_get(result, "failure");
    const bool passed = field_matches("pass", result, "status");
    if (json_is_true(json_object_get(result, "mistake")))
        return true;
    for (size_t i = 0; i < json_array_size(all); i++) {
        expectation it;
        if (!unpack(json_array_get(all, i), &it))
            return false;
        if (!covers_backend(&it, backend) || !covers_case(&it, result) || (passed && it.sometimes))
            continue;
        if (passed ||
            (ls_status_is(result, it.status) && field_matches(it.judge, failure, "judge") &&
             field_matches(it.message, failure, "message")))
            return json_object_set_new(result, "status", json_string(passed ? "xpass" : "xfail")) ==
                       0 &&
                   json_object_set_new(result, "reason", json_string(it.reason)) == 0;
    }
    return true;
}

/* Holding a result against the expectations. */
#include "harness/runner/expectations.h"

#include "harness/report/record.h"
#include "reference/base/glob.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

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

const char *ls_expected_status(const json_t *it) {
    return json_object_get(it, "status") ? ls_text_at(it, "status") : "fail";
}

bool ls_is_loose(const json_t *it) {
    static const char *const keys[] = {"message", "op", "tensor", "hint"};
    for (int i = 0; i < LS_LENGTH(keys); i++) {
        const char *glob = ls_text_at(it, keys[i]);
        if (glob[strspn(glob, "*?")])
            return false;
    }
    return strcmp(ls_expected_status(it), "fail") == 0 ||
           strcmp(ls_expected_status(it), "error") == 0;
}

/* An absent glob matches anything; an absent text matches no glob. */
static bool matches(const json_t *glob, const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return !glob || (text && ls_glob_matches(json_string_value(glob), text));
}

static bool is_in_range(const char *version, const json_t *range) {
    const char *from = ls_text_at(range, "from"), *before = ls_text_at(range, "before");
    return (isdigit((unsigned char)*version) || !(*from || *before)) &&
           ls_compare_versions(version, from) >= 0 &&
           (!*before || ls_compare_versions(version, before) < 0);
}

static bool covers_backend(const json_t *it, const json_t *backend) {
    json_t *versions = json_object_get(it, "versions"), *where = json_object_get(it, "where");
    const char *version = ls_text_at(backend, "version");
    bool covered = !json_is_array(versions) && is_in_range(version, versions);
    LS_EACH_ITEM(range, versions)
        covered = covered || is_in_range(version, range);
    LS_EACH_MEMBER(key, glob, where)
        covered = covered && matches(glob, backend, key);
    return covered && matches(json_object_get(it, "backend"), backend, "name");
}

static bool covers_case(const json_t *it, const json_t *result) {
    LS_EACH_AT(glob, it, "cases")
        if (matches(glob, result, "id"))
            return true;
    return false;
}

static bool covers_failure(const json_t *it, const json_t *result) {
    static const char *const keys[] = {"judge", "message", "op", "tensor", "scope", "hint"};
    const json_t *failure = json_object_get(result, "failure");
    const json_t *step = json_object_get(it, "step"), *ratio = json_object_get(it, "ratio");
    if (!ls_status_is(result, ls_expected_status(it)))
        return false;
    if (ls_status_is(result, "unsupported"))
        return matches(json_object_get(it, "message"), result, "reason");
    for (int i = 0; i < LS_LENGTH(keys); i++)
        if (!matches(json_object_get(it, keys[i]), failure, keys[i]))
            return false;
    double got = NAN, want = NAN;
    ls_json_to_number(json_object_get(failure, "got"), &got);
    ls_json_to_number(json_object_get(failure, "want"), &want);
    return (!step || json_equal(step, json_object_get(failure, "step"))) &&
           (!ratio || (got / want >= json_number_value(json_object_get(ratio, "from")) &&
                       got / want <= json_number_value(json_object_get(ratio, "to"))));
}

static bool mark(json_t *result, const json_t *it) {
    const char *reason = ls_text_at(it, "reason");
    const bool passed = ls_status_is(result, "pass");
    json_t *marks =
        ls_status_is(result, "unsupported")
            ? json_pack("{s:b, s:s++}", "allowed", true, "reason", ls_text_at(result, "reason"),
                        "; a known gap: ", reason)
            : json_pack("{s:s, s:s, s:O*}", "status", passed ? "xpass" : "xfail", "reason", reason,
                        "loose", !passed && ls_is_loose(it) ? json_true() : NULL);
    return json_object_update_new(result, marks) == 0;
}

bool ls_apply_expectations(const json_t *all, const json_t *backend, json_t *result) {
    const bool passed = ls_status_is(result, "pass");
    LS_EACH_ITEM(it, all)
        if (!ls_flag_at(result, "mistake") && covers_backend(it, backend) &&
            covers_case(it, result) &&
            (passed ? !ls_flag_at(it, "sometimes") : covers_failure(it, result)))
            return mark(result, it);
    return true;
}

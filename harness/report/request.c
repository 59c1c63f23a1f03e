#include "harness/report/request.h"

#include <stdlib.h>
#include <string.h>

static bool flatten(json_t *flat, const char *name, json_t *value);

static bool flatten_member(json_t *flat, json_t *path, json_t *member) {
    const bool ok = path && flatten(flat, json_string_value(path), member);
    json_decref(path);
    return ok;
}

static bool flatten(json_t *flat, const char *name, json_t *value) {
    bool ok = true;
    if (json_is_string(value)) {
        ok = json_object_set(flat, name, value) == 0;
    } else if (json_is_object(value)) {
        LS_EACH_MEMBER(key, member, value)
            if (strcmp(key, "memory_bytes") != 0) /* a card's free memory differs in every run */
                ok = ok && flatten_member(flat, json_sprintf("%s.%s", name, key), member);
    } else if (json_is_object(json_array_get(value, 0))) {
        for (size_t i = 0; ok && i < json_array_size(value); i++)
            ok = flatten_member(flat, json_sprintf("%s.%zu", name, i), json_array_get(value, i));
    } else if (value) {
        ls_auto_free char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        ok = text && json_object_set_new(flat, name, json_string(text)) == 0;
    }
    return ok;
}

static json_t *asked(const json_t *part, const char *key) {
    return json_object_get(json_object_get(part, "request"), key);
}

json_t *ls_environment(const json_t *part) {
    json_auto_t *flat = json_object();
    const bool ok = flat && flatten(flat, "backend", json_object_get(part, "backend")) &&
                    flatten(flat, "host", json_object_get(part, "host")) &&
                    flatten(flat, "lockstep", json_object_get(part, "lockstep")) &&
                    flatten(flat, "commit", json_object_get(part, "commit")) &&
                    flatten(flat, "label", asked(part, "label")) &&
                    flatten(flat, "request", asked(part, "conditions")) &&
                    flatten(flat, "request.threads", asked(part, "threads"));
    return ok ? json_incref(flat) : NULL;
}

static bool same(const json_t *a, const json_t *b) {
    return a == b || json_equal(a, b);
}

/* A key of `a` that `b` lacks, or has with another value. */
static const char *first_difference(json_t *a, const json_t *b) {
    LS_EACH_MEMBER(key, value, a)
        if (!same(value, json_object_get(b, key)))
            return key;
    return NULL;
}

const char *ls_differing_condition(const json_t *a, const json_t *b) {
    json_t *ours = asked(a, "conditions"), *theirs = asked(b, "conditions");
    if (!same(json_object_get(json_object_get(a, "backend"), "planted_fault"),
              json_object_get(json_object_get(b, "backend"), "planted_fault")))
        return "fault";
    if (!ours || !theirs)
        return NULL;
    const char *key = first_difference(ours, theirs);
    return key ? key : first_difference(theirs, ours);
}

const char *ls_differing_flag(const json_t *a, const json_t *b) {
    static const char *const keys[] = {"seed", "repeat", "for"};
    const char *condition = ls_differing_condition(a, b);
    if (condition || ls_flag_at(a, "strict") != ls_flag_at(b, "strict"))
        return condition ? condition : "strict";
    for (int i = 0; i < LS_LENGTH(keys) && asked(a, "results") && asked(b, "results"); i++)
        if (!same(asked(a, keys[i]), asked(b, keys[i])))
            return keys[i];
    return NULL;
}

bool ls_hold_against_request(json_t *record) {
    const json_t *cases = json_object_get(record, "cases");
    ls_auto_free json_int_t *counts = calloc(ls_count_parts(record), sizeof *counts);
    bool ok = counts;
    for (size_t i = 0; ok && i < json_array_size(cases); i++)
        counts[ls_integer_at(json_array_get(cases, i), "part")]++;
    for (size_t i = 0; ok && i < ls_count_parts(record); i++) {
        json_t *part = (json_t *)ls_part(record, i);
        if (counts[i] < json_integer_value(asked(part, "results")) || !ls_flag_at(part, "complete"))
            ok = json_object_set_new(part, "complete", json_false()) == 0 &&
                 json_object_set_new(record, "complete", json_false()) == 0;
    }
    return ok;
}

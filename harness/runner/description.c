#include "harness/runner/description.h"

#include "harness/format/members.h"
#include "harness/runner/names.h"

#include <string.h>

enum { MOST_VALUES = 16 }; /* for one key */

/* Keeps texts sorted and each value once. */
static bool insert(json_t *values, json_t *value) {
    size_t at = 0;
    for (; at < json_array_size(values); at++) {
        const json_t *other = json_array_get(values, at);
        if (json_equal(other, value))
            return true;
        if (json_is_string(other) && json_is_string(value) &&
            strcmp(json_string_value(other), json_string_value(value)) > 0)
            break;
    }
    return json_array_size(values) == MOST_VALUES || json_array_insert(values, at, value) == 0;
}

bool ls_learn_description(json_t *learned, const json_t *opening, json_t *now) {
    LS_EACH_MEMBER(key, value, now) {
        const json_t *before = json_object_get(opening, key);
        if (json_equal(before, value) || json_is_array(before))
            continue;
        const bool nested = json_is_object(value);
        if (!json_object_get(learned, key) &&
            json_object_set_new(learned, key, nested ? json_object() : json_array()) != 0)
            return false;
        json_t *known = json_object_get(learned, key);
        if (nested == json_is_object(known) &&
            !(nested ? ls_learn_description(known, before, value) : insert(known, value)))
            return false;
    }
    return true;
}

static json_t *combine(const json_t *values) {
    ls_auto_arena arena = {0};
    ls_names texts = {0};
    const bool all_text = ls_names_from_json(values, &texts, &arena, &(ls_error){0});
    return all_text ? json_string(ls_names_join(&arena, &texts, "; "))
                    : json_incref(json_array_get(values, 0));
}

json_t *ls_merge_descriptions(const json_t *opening, json_t *learned) {
    json_t *merged = json_is_object(opening) ? json_deep_copy(opening) : json_object();
    LS_EACH_MEMBER(key, values, learned)
        merged = ls_json_with(merged, key,
                              json_is_object(values)
                                  ? ls_merge_descriptions(json_object_get(opening, key), values)
                                  : combine(values));
    return merged;
}

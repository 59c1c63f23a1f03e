/* A failure names the earliest op that went wrong, so failures that name one op on one backend
 * have one cause, whichever models they are in. Where no op is known, the judge's hint or its words
 * stand for the cause. The smallest failure of a group is the easiest to debug: one kernel before a
 * whole step, and then the tensor with the fewest elements. */
#include "harness/report/causes.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WORDS_BYTES = 160 };

/* The first line, with N for each number that stands alone. f32 and block1 are names. */
static json_t *without_numbers(const char *judge, const char *message) {
    char words[WORDS_BYTES + 4];
    size_t used = 0;
    for (const char *at = message; *at && *at != '\n';) {
        if (used >= WORDS_BYTES && ((unsigned char)*at & 0xc0) != 0x80)
            break;
        char *end = (char *)at;
        if (isdigit((unsigned char)*at) && (at == message || !isalnum((unsigned char)at[-1])))
            strtod(at, &end);
        words[used++] = (char)(end > at ? 'N' : *at);
        at = end > at ? end : at + 1;
    }
    return json_sprintf("%s%s%.*s", judge, *judge ? ": " : "", (int)used, words);
}

json_t *ls_cause_of(const json_t *result) {
    const json_t *failure = json_object_get(result, "failure");
    const char *op = ls_text_at(failure, "op"), *hint = ls_text_at(failure, "hint");
    const char *judge = ls_text_at(failure, "judge");
    if (ls_status_is(result, "xpass"))
        return json_string("an unexpected pass");
    if (!json_is_object(failure) || ls_status_is(result, "unsupported"))
        return without_numbers(ls_status_of(result), ls_text_at(result, "reason"));
    if (ls_status_is(result, "inconclusive"))
        return json_sprintf("inconclusive: %s", *op ? op : judge);
    return *op ? json_string(op)
               : without_numbers(judge, *hint ? hint : ls_text_at(failure, "message"));
}

static bool is_whole_step(const json_t *result) {
    const json_t *runs = json_object_get(result, "runs");
    const json_t *last = json_array_get(runs, json_array_size(runs) - 1);
    return strcmp(ls_text_at(last, "plan"), "kernel") != 0;
}

static double count_elements(const json_t *result) {
    const json_t *shape = json_object_get(json_object_get(result, "failure"), "shape");
    double count = json_is_array(shape) ? 1 : INFINITY;
    LS_EACH_ITEM(length, shape)
        count *= json_number_value(length);
    return count;
}

static bool is_smaller(const json_t *a, const json_t *b) {
    return is_whole_step(a) != is_whole_step(b) ? is_whole_step(b)
                                                : count_elements(a) < count_elements(b);
}

size_t ls_count_of_cause(const json_t *group) {
    return json_array_size(json_object_get(group, "cases"));
}

const json_t *ls_case_of_cause(const json_t *record, const json_t *group, size_t index) {
    const json_t *place = json_array_get(json_object_get(group, "cases"), index);
    return json_array_get(json_object_get(record, "cases"), (size_t)json_integer_value(place));
}

static bool add_result(json_t *groups, const json_t *record, const json_t *result, size_t index) {
    const json_t *backend = json_object_get(ls_part_of(record, result), "backend");
    json_auto_t *cause = ls_cause_of(result);
    json_auto_t *name =
        cause ? json_sprintf("%s\n%s", ls_text_at(backend, "name"), json_string_value(cause))
              : NULL;
    const char *key = json_string_value(name);
    if (!json_object_get(groups, key) &&
        json_object_set_new(groups, key, json_pack("{sO s[]}", "cause", cause, "cases")) != 0)
        return false;
    const json_t *group = json_object_get(groups, key);
    const size_t count = ls_count_of_cause(group);
    const bool leads = count && is_smaller(result, ls_case_of_cause(record, group, 0));
    return json_array_insert_new(json_object_get(group, "cases"), leads ? 0 : count,
                                 json_integer((json_int_t)index)) == 0;
}

/* What is known to be wrong comes before what is inconclusive or only --strict fails. */
static size_t weight_of(const json_t *record, const json_t *group) {
    const json_t *result = ls_case_of_cause(record, group, 0);
    const bool wrong = ls_result_failed(result, false) && !ls_status_is(result, "inconclusive");
    return wrong ? ls_count_of_cause(group) : 0;
}

json_t *ls_group_by_cause(const json_t *record) {
    json_auto_t *groups = json_object(), *sorted = json_array();
    bool ok = groups && sorted;
    LS_EACH_AT(result, record, "cases")
        if (ls_counts_against(record, result))
            ok = ok && add_result(groups, record, result, result_at);
    LS_EACH_MEMBER(key, group, ok ? groups : NULL) {
        const size_t weight = weight_of(record, group);
        size_t at = json_array_size(sorted);
        while (at > 0 && weight_of(record, json_array_get(sorted, at - 1)) < weight)
            at--;
        ok = ok && json_array_insert(sorted, at, group) == 0;
    }
    return ok ? json_incref(sorted) : NULL;
}

#include "harness/watch/tally.h"

#include "harness/base/json.h"
#include "harness/watch/finding.h"

#include <stdlib.h>
#include <string.h>

json_t *ls_tally_entry(json_t *tally, const json_t *call) {
    const char *op = ls_text_at(call, "op"), *types = ls_text_at(call, "types");
    json_auto_t *id =
        json_sprintf("watch::%s%s%s%s", op, *types ? "[" : "", types, *types ? "]" : "");
    const char *key = json_string_value(id);
    if (key && !json_object_get(tally, key))
        json_object_set_new(tally, key,
                            json_pack("{sO ss ss ss sf}", "id", id, "op", op, "types", types,
                                      "source", ls_text_at(call, "source"), "share", 0.0));
    return key ? json_object_get(tally, key) : NULL;
}

static bool add_count(json_t *entry, const char *key, json_int_t more) {
    return json_object_set_new(entry, key, json_integer(ls_integer_at(entry, key) + more)) == 0;
}

bool ls_count_seen(json_t *entry, json_int_t calls) {
    return add_count(entry, "seen", calls);
}

bool ls_count_finding(json_t *entry, const json_t *call, const json_t *finding, json_int_t calls) {
    const ls_grade grade = ls_grade_of(finding);
    json_t *largest = json_object_get(entry, "share");
    json_real_set(largest, fmax(json_real_value(largest),
                                json_number_value(json_object_get(finding, "share"))));
    const char *source = ls_text_at(call, "source");
    if (calls > 0 && (grade == LS_UNKNOWN || grade == LS_INCONCLUSIVE) &&
        !json_object_get(entry, "why") &&
        json_object_set_new(entry, "why",
                            json_sprintf("%s%s%s%s", ls_text_at(finding, "why"),
                                         *source ? " (" : "", source, *source ? ")" : "")) != 0)
        return false;
    return add_count(entry, ls_grade_name(grade), calls);
}

typedef struct {
    json_int_t seen, judged, imprecise, inconclusive, unknown, wrong;
} counts;

static void add_entry(counts *all, const json_t *entry) {
    const json_int_t imprecise = ls_integer_at(entry, "imprecise");
    const json_int_t wrong = ls_integer_at(entry, "wrong"), seen = ls_integer_at(entry, "seen");
    const json_int_t judged = ls_integer_at(entry, "right") + imprecise + wrong;
    const json_int_t inconclusive = ls_integer_at(entry, "inconclusive");
    const json_int_t unknown = ls_integer_at(entry, "unknown");
    const json_int_t graded = judged + inconclusive + unknown;
    *all = (counts){all->seen + (seen > graded ? seen : graded),
                    all->judged + judged,
                    all->imprecise + imprecise,
                    all->inconclusive + inconclusive,
                    all->unknown + unknown,
                    all->wrong + wrong};
}

static json_t *counts_json(const counts *all) {
    return json_pack("{sI sI sI sI sI sI}", "seen", all->seen, "judged", all->judged, "imprecise",
                     all->imprecise, "inconclusive", all->inconclusive, "unknown", all->unknown,
                     "wrong", all->wrong);
}

json_t *ls_tally_calls(const json_t *tally) {
    counts all = {0};
    LS_EACH_MEMBER(id, entry, tally)
        add_entry(&all, entry);
    return counts_json(&all);
}

static json_t *reason_for(const json_t *entry, const counts *own) {
    const json_int_t left = own->inconclusive + own->unknown;
    if (left > 0)
        return json_sprintf("%lld of %lld calls are %s: %s", left, left + own->judged,
                            !own->unknown        ? "inconclusive"
                            : !own->inconclusive ? "unknown"
                                                 : "unknown or inconclusive",
                            ls_text_at(entry, "why"));
    if (own->judged == 0)
        return json_string("none of its calls was recorded");
    return own->imprecise == 0 ? json_null()
                               : json_sprintf("%lld of %lld calls are imprecise: right only if "
                                              "intermediates are rounded to the narrowest type",
                                              own->imprecise, own->judged);
}

/* A case passes only if every call of it that was looked at got a verdict. */
static json_t *case_of(const json_t *entry) {
    counts own = {0};
    add_entry(&own, entry);
    const json_t *failure = json_object_get(entry, "failure");
    const bool whole = own.judged > 0 && own.inconclusive + own.unknown == 0;
    const char *types = ls_text_at(entry, "types");
    json_t *run = json_pack("{ss ss sb s{s{sb sO}} so}", "precision", types, "plan", "calls",
                            "rejected", own.wrong > 0, "judges", "formula", "ran", own.judged > 0,
                            "share", json_object_get(entry, "share"), "ran",
                            json_sprintf("%lld of %lld calls judged", own.judged, own.seen));
    json_t *result =
        json_pack("{ss ss ss s[] s{ss} si ss sn sf sI so s[o]}", "id", ls_text_at(entry, "id"),
                  "name", ls_text_at(entry, "op"), "source", ls_text_at(entry, "source"), "tags",
                  "matrix", "types", types, "seed", 0, "status",
                  own.wrong ? "fail"
                  : whole   ? "pass"
                            : "unsupported",
                  "digest", "seconds",
                  round(json_number_value(json_object_get(entry, "seconds")) * 1e4) / 1e4,
                  "assertions", own.judged, "calls", counts_json(&own), "runs", run);
    if (!own.wrong)
        return ls_json_with(result, "reason", reason_for(entry, &own));
    return ls_json_with(result, "failure", json_deep_copy(failure));
}

static int by_order(const void *left, const void *right) {
    const json_t *a = *(const json_t *const *)left, *b = *(const json_t *const *)right;
    const json_int_t first = ls_integer_at(a, "order"), second = ls_integer_at(b, "order");
    if (first != second)
        return !second || (first && first < second) ? -1 : 1;
    return strcmp(ls_text_at(a, "id"), ls_text_at(b, "id"));
}

json_t *ls_tally_cases(const json_t *tally) {
    ls_auto_free const json_t **entries = calloc(json_object_size(tally) + 1, sizeof(json_t *));
    if (!entries)
        return NULL;
    size_t count = 0;
    LS_EACH_MEMBER(id, entry, tally)
        entries[count++] = entry;
    qsort((void *)entries, count, sizeof(json_t *), by_order);
    json_t *cases = json_array();
    for (size_t i = 0; i < count; i++)
        cases = ls_json_plus(cases, case_of(entries[i]));
    return cases;
}

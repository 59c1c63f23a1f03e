/* What changed between two reports. A result's partner is the other report's result for the same
 * case, card and seed; failing that, for the same case and card under some other seed, so that runs
 * with fresh seeds can still be compared by outcome. */
#include "harness/report/compare.h"
#include "harness/report/text.h"

#include <stdarg.h>
#include <string.h>

/* A margin shrinks when the share of a bound in use grows both by this factor and by this much.
 * Smaller moves come with any change in the order of a sum. */
static const double share_factor = 1.25, share_step = 0.1;

typedef struct {
    const json_t *record;
    json_t *results; /* by name, both with and without the seed */
    bool many_seeds;
} side;

/* `ok` is cleared when memory runs out, and read once at the end. */
typedef struct {
    side old, new;
    bool by_label; /* two lone backends are compared whatever their names */
    json_t *changes;
    bool ok;
} differ;

static json_t *name_in(differ *in, const side *of, const json_t *result, bool with_seed) {
    json_t *name = ls_result_name(result, with_seed);
    if (name && in->by_label) {
        json_t *plain = name;
        name = json_sprintf("[%s] %s", ls_part_label(ls_part_of(of->record, result)),
                            json_string_value(plain));
        json_decref(plain);
    }
    in->ok = in->ok && name;
    return name;
}

LS_PRINTF(4, 5)
static void note(differ *in, ls_change_kind kind, const char *subject, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_t *detail = json_vsprintf(format, arguments);
    va_end(arguments);
    json_t *line = detail ? json_sprintf("%s: %s", subject, json_string_value(detail)) : NULL;
    in->ok = json_array_append_new(json_array_get(in->changes, kind), line) == 0 && in->ok;
    json_decref(detail);
}

static void index_results(differ *in, side *of) {
    const json_t *cases = json_object_get(of->record, "cases");
    of->results = json_object();
    of->many_seeds = ls_has_many_seeds(of->record);
    for (size_t i = 0; in->ok && i < 2 * json_array_size(cases); i++) {
        json_t *result = json_array_get(cases, i / 2);
        json_t *name = name_in(in, of, result, i % 2);
        if (name && !json_object_get(of->results, json_string_value(name)))
            in->ok = json_object_set(of->results, json_string_value(name), result) == 0;
        json_decref(name);
    }
}

static const json_t *find_partner(differ *in, const side *of, const json_t *result) {
    const side *other = of == &in->old ? &in->new : &in->old;
    const json_t *partner = NULL;
    for (int with_seed = 1; with_seed >= 0 && !partner; with_seed--) {
        json_t *name = name_in(in, of, result, with_seed);
        partner = json_object_get(other->results, json_string_value(name));
        json_decref(name);
    }
    return partner;
}

static void compare_judges(differ *in, const char *name, const json_t *old, const json_t *new,
                           bool same_seed) {
    const json_t *first_run = json_array_get(json_object_get(old, "runs"), 0);
    const char *judge = NULL;
    json_t *entry = NULL;
    json_object_foreach(json_object_get(first_run, "judges"), judge, entry) {
        const double before = ls_largest_share(old, judge), after = ls_largest_share(new, judge);
        if (before >= 0 && after < 0)
            note(in, LS_LOST_COVERAGE, name, "the %s judge no longer runs", judge);
        else if (same_seed && before >= 0 && after > before * share_factor &&
                 after > before + share_step)
            note(in, LS_SHRINKING_MARGINS, name, "%s used %.0f%% of its bound, now %.0f%%", judge,
                 100 * before, 100 * after);
    }
}

static bool was_tested(const json_t *result) {
    return result && !ls_status_is(result, "unsupported");
}

static void note_outcome(differ *in, ls_change_kind kind, const char *name, const json_t *old,
                         const json_t *new) {
    const char *why = ls_text_at(new, "reason");
    if (!*why)
        why = ls_text_at(json_object_get(new, "failure"), "message");
    note(in, kind, name, "%s -> %s%s%.*s", old ? ls_status_of(old) : "absent",
         new ? ls_status_of(new) : "absent", *why ? ": " : "", (int)strcspn(why, "\n"), why);
}

static void compare_results(differ *in, const char *name, const json_t *old, const json_t *new) {
    const bool same_seed = ls_integer_at(old, "seed") == ls_integer_at(new, "seed");
    const bool failed_before = old && ls_result_failed(old, false);
    if (ls_result_failed(new, false)) {
        note_outcome(in, failed_before ? LS_STILL_FAILING : LS_NEW_FAILURES, name, old, new);
    } else if (!was_tested(old)) {
        if (was_tested(new))
            note_outcome(in, LS_GAINED_COVERAGE, name, old, new);
    } else if (!was_tested(new) || (ls_result_passed(old) && !ls_result_passed(new))) {
        note_outcome(in, LS_LOST_COVERAGE, name, old, new);
    } else if (!ls_result_passed(new)) {
        if (failed_before) /* and is now expected to */
            note_outcome(in, LS_STILL_FAILING, name, old, new);
    } else if (!ls_result_passed(old)) {
        if (same_seed)
            note_outcome(in, LS_FIXED, name, old, new);
    } else {
        const char *before = ls_text_at(old, "digest"), *after = ls_text_at(new, "digest");
        if (same_seed && strcmp(before, after) != 0)
            note(in, LS_CHANGED_BITS, name, "%s -> %s", before, after);
        if (!same_seed)
            note(in, LS_UNCOMPARED_BITS, name, "seed %lld -> %lld",
                 (long long)ls_integer_at(old, "seed"), (long long)ls_integer_at(new, "seed"));
        compare_judges(in, name, old, new, same_seed);
    }
}

static void compare_cases(differ *in, const side *of) {
    const json_t *cases = json_object_get(of->record, "cases");
    for (size_t i = 0; in->ok && i < json_array_size(cases); i++) {
        const json_t *result = json_array_get(cases, i), *partner = find_partner(in, of, result);
        const bool is_file =
            !strstr(ls_text_at(result, "id"), "::") && ls_flag_at(result, "mistake");
        json_t *name = name_in(in, of, result, of->many_seeds);
        if (name && of == &in->new)
            compare_results(in, json_string_value(name), partner, result);
        else if (name && !partner && was_tested(result) && !is_file) /* a file that loads again */
            note_outcome(in, LS_LOST_COVERAGE, json_string_value(name), result, NULL);
        json_decref(name);
    }
}

static void compare_environments(differ *in, const json_t *old_part, const json_t *new_part) {
    json_t *old = ls_environment(old_part), *new = ls_environment(new_part);
    json_t *keys = ls_copy_object(old), *value = NULL;
    const char *key = NULL;
    in->ok = json_object_update(keys, new) == 0 && in->ok;
    json_object_foreach(keys, key, value) {
        const char *before = json_string_value(json_object_get(old, key));
        const char *after = json_string_value(json_object_get(new, key));
        if (before && after && strcmp(before, after) == 0)
            continue;
        json_t *subject =
            in->by_label ? json_sprintf("[%s] %s", ls_part_label(new_part), key) : NULL;
        in->ok = in->ok && (subject || !in->by_label);
        note(in, LS_CHANGED_ENVIRONMENT, subject ? json_string_value(subject) : key, "%s -> %s",
             before ? before : "absent", after ? after : "absent");
        json_decref(subject);
    }
    json_decref(keys);
    json_decref(old);
    json_decref(new);
}

static void compare_parts(differ *in, const json_t *old, const json_t *new) {
    compare_environments(in, old, new);
    if (ls_ran_on_gpu(old) && !ls_ran_on_gpu(new))
        note(in, LS_LOST_COVERAGE, ls_part_label(new), "no GPU is tested any more");
    if (ls_exercised_nccl(in->old.record, ls_part_label(old)) &&
        !ls_exercised_nccl(in->new.record, ls_part_label(new)))
        note(in, LS_LOST_COVERAGE, ls_part_label(new), "NCCL is not exercised any more");
}

static void compare_runs(differ *in) {
    const json_t *old = in->old.record, *new = in->new.record;
    if (!ls_flag_at(new, "complete"))
        note(in, LS_LOST_COVERAGE, "the new run", "it is incomplete");
    for (size_t i = 0; i < ls_count_parts(old); i++) {
        if (!ls_is_first_of_label(old, i))
            continue;
        for (size_t j = 0; j < ls_count_parts(new); j++)
            if (!in->by_label ||
                strcmp(ls_part_label(ls_part(old, i)), ls_part_label(ls_part(new, j))) == 0) {
                compare_parts(in, ls_part(old, i), ls_part(new, j));
                break;
            }
    }
}

json_t *ls_diff_reports(const json_t *old, const json_t *new) {
    differ in = {.old.record = old,
                 .new.record = new,
                 .by_label = ls_has_many_labels(old) || ls_has_many_labels(new),
                 .changes = json_array(),
                 .ok = true};
    for (int kind = 0; kind < LS_CHANGE_KINDS; kind++)
        in.ok = json_array_append_new(in.changes, json_array()) == 0 && in.ok;
    index_results(&in, &in.old);
    index_results(&in, &in.new);
    compare_runs(&in);
    compare_cases(&in, &in.new);
    compare_cases(&in, &in.old);
    json_decref(in.old.results);
    json_decref(in.new.results);
    if (in.ok)
        return in.changes;
    json_decref(in.changes);
    return NULL;
}

/* What changed between two reports. A result's partner is the other report's result for the same
 * case, card and seed. Runs with fresh seeds have none, and are compared by how often each case
 * fails: a failure on a new seed is an old one only if the case failed at least as often before. */
#include "harness/report/changes.h"
#include "harness/report/text.h"

#include <string.h>

typedef struct {
    const json_t *record;
    json_t *results; /* by name and seed */
    json_t *cases;   /* by name: {runs, failures, first, and the first result of each status} */
    bool many_seeds;
} side;

typedef struct {
    side old, new;
    ls_changes changes;
    size_t compared; /* pairs of digests */
} differ;

static json_t *name_in(differ *in, const side *of, const json_t *result, bool with_seed) {
    json_t *name = ls_result_name(result, with_seed);
    if (name && in->changes.by_label) {
        json_auto_t *plain = name;
        name = json_sprintf("[%s] %s", ls_part_label(ls_part_of(of->record, result)),
                            json_string_value(plain));
    }
    in->changes.ok = in->changes.ok && name;
    return name;
}

/* The entry for a result of `of` in a table of either side. A new one is `fresh`, if that is given.
 */
static json_t *look_up(differ *in, const side *of, const json_t *result, bool with_seed,
                       json_t *table, json_t *fresh) {
    json_auto_t *name = name_in(in, of, result, with_seed);
    const char *key = json_string_value(name);
    if (fresh && !json_object_get(table, key))
        json_object_set(table, key, fresh);
    return json_object_get(table, key);
}

static bool add_to(json_t *object, const char *key, json_int_t more) {
    return json_object_set_new(object, key, json_integer(ls_integer_at(object, key) + more)) == 0;
}

static void index_results(differ *in, side *of) {
    of->results = json_object();
    of->cases = json_object();
    of->many_seeds = ls_has_many_seeds(of->record);
    LS_EACH_AT(result, of->record, "cases") {
        json_auto_t *fresh = json_pack("{s:O}", "first", result);
        json_t *all = fresh ? look_up(in, of, result, false, of->cases, fresh) : NULL;
        /* A burn counts all its rounds on the first result. */
        const json_t *burn = json_object_get(json_object_get(all, "first"), "burn");
        const bool counted = burn && all != fresh;
        in->changes.ok = in->changes.ok && look_up(in, of, result, true, of->results, result) &&
                         add_to(all, "runs",
                                counted ? 0
                                : burn  ? ls_integer_at(burn, "rounds")
                                        : 1) &&
                         add_to(all, "failures",
                                counted ? 0
                                : burn  ? ls_integer_at(burn, "errors")
                                        : ls_result_failed(result, false)) &&
                         (json_object_get(all, ls_status_of(result)) ||
                          json_object_set(all, ls_status_of(result), result) == 0);
    }
}

/* The share must grow both by a factor and by a step. Smaller moves come with any change in the
 * order of a sum. */
bool ls_margin_shrank(double before, double after) {
    return after > before * 1.25 && after > before + 0.1;
}

static void compare_judges(differ *in, const char *name, const json_t *old, const json_t *new,
                           bool same_seed) {
    const json_t *first_run = json_array_get(json_object_get(old, "runs"), 0);
    LS_EACH_MEMBER(judge, entry, json_object_get(first_run, "judges")) {
        const double before = ls_largest_share(old, judge), after = ls_largest_share(new, judge);
        if (before >= 0 && after < 0)
            ls_note_change(&in->changes, LS_LOST_COVERAGE, name, "the %s judge no longer runs",
                           judge);
        else if (same_seed && before >= 0 && ls_margin_shrank(before, after))
            ls_note_change(&in->changes, LS_SHRINKING_MARGINS, name,
                           "%s used %.0f%% of its bound, now %.0f%%", judge, 100 * before,
                           100 * after);
    }
    if (json_array_size(json_object_get(new, "on_cpu")) >
        json_array_size(json_object_get(old, "on_cpu")))
        ls_note_change(&in->changes, LS_LOST_COVERAGE, name, "more of its ops ran on the CPU");
}

static bool was_tested(const json_t *result) {
    return result && !ls_status_is(result, "unsupported");
}

static void note_outcome(differ *in, ls_change_kind kind, const char *name, const json_t *old,
                         const json_t *new) {
    const char *why = kind == LS_CHANGED_FAILURES ? "" : ls_text_at(new, "reason");
    if (!*why)
        why = ls_text_at(json_object_get(new, "failure"), "message");
    ls_note_change(&in->changes, kind, name, "%s -> %s%s%.*s", old ? ls_status_of(old) : "absent",
                   new ? ls_status_of(new) : "absent", *why ? ": " : "", (int)strcspn(why, "\n"),
                   why);
}

static void compare_passes(differ *in, const char *name, const json_t *old, const json_t *new,
                           bool same_seed) {
    const char *before = ls_text_at(old, "digest"), *after = ls_text_at(new, "digest");
    in->compared += same_seed;
    if (same_seed && strcmp(before, after) != 0)
        ls_note_change(&in->changes, LS_CHANGED_BITS, name, "%s -> %s", before, after);
    if (!same_seed)
        ls_note_change(&in->changes, LS_UNCOMPARED_BITS, name, "seed %lld -> %lld",
                       (long long)ls_integer_at(old, "seed"),
                       (long long)ls_integer_at(new, "seed"));
    const json_t *old_digests = json_object_get(json_object_get(old, "burn"), "digests");
    const json_t *new_digests = json_object_get(json_object_get(new, "burn"), "digests");
    for (size_t i = 1;
         same_seed && i < json_array_size(old_digests) && i < json_array_size(new_digests); i++)
        if (!json_equal(json_array_get(old_digests, i), json_array_get(new_digests, i))) {
            ls_note_change(&in->changes, LS_CHANGED_BITS, name, "in later rounds of the burn");
            break;
        }
    compare_judges(in, name, old, new, same_seed);
}

static void compare_results(differ *in, const char *name, const json_t *old, const json_t *new) {
    const bool same_seed = ls_integer_at(old, "seed") == ls_integer_at(new, "seed");
    const bool failed_before = old && ls_result_failed(old, false);
    if (ls_result_failed(new, false) && !failed_before) {
        note_outcome(in, LS_NEW_FAILURES, name, old, new);
    } else if (!was_tested(old)) {
        if (was_tested(new))
            note_outcome(in, LS_GAINED_COVERAGE, name, old, new);
    } else if (!was_tested(new) || (ls_result_passed(old) && !ls_result_passed(new))) {
        note_outcome(in, LS_LOST_COVERAGE, name, old, new);
    } else if (!ls_result_passed(new)) {
        if (!ls_same_failure(old, new, same_seed))
            note_outcome(in, LS_CHANGED_FAILURES, name, old, new);
        else if (failed_before)
            note_outcome(in, LS_STILL_FAILING, name, old, new);
    } else if (ls_result_passed(old)) {
        compare_passes(in, name, old, new, same_seed);
    } else if (same_seed) {
        note_outcome(in, LS_FIXED, name, old, new);
    }
}

static double failure_rate(const json_t *all) {
    return (double)ls_integer_at(all, "failures") / (double)ls_integer_at(all, "runs");
}

static void compare_new_result(differ *in, const char *name, const json_t *result) {
    const json_t *partner = look_up(in, &in->new, result, true, in->old.results, NULL);
    const json_t *before = look_up(in, &in->new, result, false, in->old.cases, NULL);
    const json_t *after = look_up(in, &in->new, result, false, in->new.cases, NULL);
    if (!partner && ls_integer_at(before, "failures") && ls_result_failed(result, false) &&
        failure_rate(after) > failure_rate(before)) {
        ls_note_change(
            &in->changes, LS_NEW_FAILURES, name, "%lld of %lld seeds failed, now %lld of %lld",
            (long long)ls_integer_at(before, "failures"), (long long)ls_integer_at(before, "runs"),
            (long long)ls_integer_at(after, "failures"), (long long)ls_integer_at(after, "runs"));
        return;
    }
    if (!partner)
        partner = json_object_get(before, ls_status_of(result));
    if (!before && !ls_flag_at(in->old.record, "complete"))
        ls_note_change(&in->changes, LS_NO_BASELINE, name,
                       "the old run is incomplete, and lacks it");
    compare_results(in, name, partner ? partner : json_object_get(before, "first"), result);
}

static void look_for_old_result(differ *in, const char *name, const json_t *result) {
    const json_t *before = look_up(in, &in->old, result, false, in->old.cases, NULL);
    const json_t *after = look_up(in, &in->old, result, false, in->new.cases, NULL);
    if (!after && was_tested(result) &&
        !ls_is_broken_file(result)) /* a file that loads again is no loss */
        note_outcome(in, LS_LOST_COVERAGE, name, result, NULL);
    if (!after)
        return;
    if (ls_result_failed(result, false) && !ls_integer_at(after, "failures") &&
        !look_up(in, &in->old, result, true, in->new.results, NULL))
        ls_note_change(&in->changes, LS_LOST_COVERAGE, name,
                       "it failed on seed %lld, which the new run lacks",
                       (long long)ls_integer_at(result, "seed"));
    else if (result == json_object_get(before, "first") && was_tested(result) &&
             !json_object_get(result, "burn") &&
             ls_integer_at(after, "runs") < ls_integer_at(before, "runs"))
        ls_note_change(&in->changes, LS_LOST_COVERAGE, name, "it ran on %lld seeds, now on %lld",
                       (long long)ls_integer_at(before, "runs"),
                       (long long)ls_integer_at(after, "runs"));
}

static void visit(differ *in, const side *of,
                  void (*compare)(differ *, const char *, const json_t *)) {
    LS_EACH_AT(result, of->record, "cases") {
        json_auto_t *name = name_in(in, of, result, of->many_seeds);
        if (in->changes.ok)
            compare(in, json_string_value(name), result);
    }
}

json_t *ls_diff_reports(const json_t *old, const json_t *new) {
    differ in = {
        {old}, {new}, {json_array(), ls_has_many_labels(old) || ls_has_many_labels(new), true}};
    for (int kind = 0; kind < LS_CHANGE_KINDS; kind++)
        in.changes.ok = json_array_append_new(in.changes.lines, json_array()) == 0 && in.changes.ok;
    index_results(&in, &in.old);
    index_results(&in, &in.new);
    ls_diff_parts(&in.changes, old, new);
    visit(&in, &in.new, compare_new_result);
    visit(&in, &in.old, look_for_old_result);
    if (in.compared == 0)
        ls_note_change(&in.changes, LS_NO_BASELINE, "both runs",
                       "no case passed in both on one seed, so no bits were compared");
    for (side *of = &in.old; of; of = of == &in.old ? &in.new : NULL) {
        json_decref(of->results);
        json_decref(of->cases);
    }
    if (in.changes.ok)
        return in.changes.lines;
    json_decref(in.changes.lines);
    return NULL;
}

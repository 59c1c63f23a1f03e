/* Following each case through the runs of one track. Runs that did not test it are passed over, so
 * its first bad run is the first of the failures that have lasted since its last pass.
 *
 * A case is flaky if it broke twice, or changed its outcome within one commit. A break within one
 * commit is no sign of that when the setup changed with it. A flaky case's failure blames no commit
 * until it has lasted more than twice as long as any before it. */
#include "harness/fleet/runs.h"
#include "harness/report/compare.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 8 };

typedef struct {
    json_t *document;
    json_t *entries; /* the findings that several cases share, by kind and runs */
    const json_t *cases, *runs;
    bool name_track;
    int latest; /* the first of the runs that stand for the present */
} track;

/* Runs are given by their numbers, or -1. */
typedef struct {
    int last_tested, last_good, first_bad;
    int good_before;                               /* the last pass before `first_bad` */
    int fixed;                                     /* the first pass after it */
    int tested, failures, breaks, streak, longest; /* `longest` leaves out the present streak */
    bool wavers;
} course;

static const json_t *nth_run(const track *in, int number) {
    return json_array_get(in->runs, (size_t)number);
}

static bool same_commit(const json_t *a, const json_t *b) {
    return *ls_text_at(a, "commit") &&
           strcmp(ls_text_at(a, "commit"), ls_text_at(b, "commit")) == 0;
}

static course follow(const track *in, size_t number) {
    course so_far = {-1, -1, -1, -1, -1};
    LS_EACH_ITEM(run, in->runs) {
        const char letter = ls_letter_at(run, number);
        const bool bad = ls_letter_is_bad(letter);
        if (!bad && !ls_letter_is_good(letter))
            continue;
        const json_t *before = json_array_get(in->runs, (size_t)so_far.last_tested);
        if (before && bad != (so_far.streak > 0) && same_commit(before, run))
            so_far.wavers |=
                !bad || json_equal(json_object_get(before, "setup"), json_object_get(run, "setup"));
        if (bad && so_far.streak == 0) {
            so_far.first_bad = (int)run_at;
            so_far.good_before = so_far.last_good;
            so_far.breaks++;
        } else if (!bad && so_far.streak > 0) {
            so_far.fixed = (int)run_at;
            so_far.longest = so_far.streak > so_far.longest ? so_far.streak : so_far.longest;
        }
        so_far.streak = bad ? so_far.streak + 1 : 0;
        so_far.last_good = bad ? so_far.last_good : (int)run_at;
        so_far.last_tested = (int)run_at;
        so_far.tested++;
        so_far.failures += bad;
    }
    return so_far;
}

json_t *ls_name_logged_run(const json_t *run) {
    const char *commit = ls_text_at(run, "commit"), *label = ls_text_at(run, "label");
    const char *started = *ls_text_at(run, "started") ? ls_text_at(run, "started") : "undated";
    return *commit  ? json_sprintf("%s (%s%s%s)", commit, label, *label ? ", " : "", started)
           : *label ? json_sprintf("%s (%s)", label, started)
                    : json_sprintf("the run of %s", started);
}

/* Takes over `name`. */
static json_t *on_track(const track *in, json_t *name) {
    if (!name || !in->name_track)
        return name;
    json_auto_t *plain = name;
    return json_sprintf("[%s] %s", ls_text_at(nth_run(in, 0), "track"), json_string_value(plain));
}

static bool add_run(const track *in, json_t *entry, const char *key, const char *words, int run) {
    if (run < 0)
        return true;
    json_auto_t *name = ls_name_logged_run(nth_run(in, run));
    return name && ls_add_detail(entry, json_sprintf("%s: %s", words, json_string_value(name))) &&
           json_object_set(entry, key, json_object_get(nth_run(in, run), "commit")) == 0;
}

/* Where the fault may lie, between a pass and the failure after it. */
static bool describe_break(const track *in, json_t *entry, int good, int bad) {
    const json_t *before = nth_run(in, good), *after = nth_run(in, bad);
    const char *planted = ls_text_at(after, "planted_fault");
    int between = 0;
    for (int i = good + 1; good >= 0 && i < bad; i++)
        between += !same_commit(nth_run(in, i), before) && !same_commit(nth_run(in, i), after);
    return add_run(in, entry, "last_good", "last good", good) &&
           (!between ||
            ls_add_detail(entry, json_sprintf("%d run%s between did not test these cases, and may "
                                              "hold the cause",
                                              between, between == 1 ? "" : "s"))) &&
           (!same_commit(before, after) ||
            ls_add_detail(entry, json_string("the same commit passed before"))) &&
           (!*planted || ls_add_detail(entry, json_sprintf("a fault was planted: %s", planted))) &&
           (!before || ls_add_setup_changes(entry, json_object_get(before, "setup"),
                                            json_object_get(after, "setup")));
}

static const char *cause_at(const json_t *run, size_t number) {
    LS_EACH_MEMBER(cause, places, json_object_get(run, "causes")) {
        LS_EACH_ITEM(place, places)
            if ((size_t)json_integer_value(place) == number)
                return cause;
    }
    return "";
}

/* Cases with the same kind of course and the same runs in it share a finding, named after `run`. */
static bool add_case(const track *in, const char *kind, const char *words, size_t number,
                     const course *its, int run) {
    const int fixed = its->streak ? -1 : its->fixed;
    const bool broke = run == its->first_bad;
    char key[96];
    snprintf(key, sizeof key, "%s %d %d %d", kind, run, broke ? its->good_before : -1,
             broke ? fixed : -1);
    json_t *entry = json_object_get(in->entries, key);
    if (!entry) {
        entry = ls_add_finding(in->document, kind,
                               on_track(in, ls_name_logged_run(nth_run(in, run))), json_string(""));
        if (json_object_set(in->entries, key, entry) != 0 ||
            json_object_update_new(
                entry, json_pack("{ss ss s[]}", "commit", ls_text_at(nth_run(in, run), "commit"),
                                 "track", ls_text_at(nth_run(in, run), "track"), "cases")) != 0 ||
            (broke && !(describe_break(in, entry, its->good_before, run) &&
                        add_run(in, entry, "fixed", "fixed by", fixed))))
            return false;
    }
    json_t *id = json_array_get(in->cases, number), *ids = json_object_get(entry, "cases");
    const char *cause = cause_at(nth_run(in, run), number);
    const size_t count = json_array_size(ids) + 1;
    return json_array_append(ids, id) == 0 &&
           json_object_set_new(
               entry, "text", json_sprintf("%zu case%s %s", count, count == 1 ? "" : "s", words)) ==
               0 &&
           ls_add_detail(entry,
                         json_sprintf("%s%s%s", json_string_value(id), *cause ? ": " : "", cause));
}

static bool judge_case(const track *in, size_t number, size_t *failing) {
    const course its = follow(in, number);
    const bool flaky = its.wavers || its.breaks > 1, present = its.last_tested >= in->latest;
    const bool lasting = its.streak > (flaky ? 2 * (its.longest ? its.longest : 1) : 0);
    *failing += its.streak > 0 && present;
    if (flaky &&
        !ls_add_finding(in->document, "flaky",
                        on_track(in, json_incref(json_array_get(in->cases, number))),
                        json_sprintf("it failed in %d of %d runs%s%s", its.failures, its.tested,
                                     its.streak ? ", the last among them" : "",
                                     its.wavers ? "; one commit both passed and failed" : "")))
        return false;
    if (its.tested && !present)
        return its.streak
                   ? add_case(in, "dropped", "failed when last tested, and first failed here",
                              number, &its, its.first_bad)
                   : add_case(in, "untested", "last passed here", number, &its, its.last_tested);
    if (lasting)
        return its.good_before < 0 ? add_case(in, "never", "failed here, and never passed", number,
                                              &its, its.first_bad)
                                   : add_case(in, "broken", "failed here, and ever since", number,
                                              &its, its.first_bad);
    return flaky || its.streak || !its.breaks ||
           add_case(in, "fixed", "failed here, and passed later", number, &its, its.first_bad);
}

typedef struct {
    double first[WINDOW], last[WINDOW]; /* `last` is a ring */
    int count;
} margins;

/* With one seed a share moves only when the arithmetic does. Fresh seeds scatter it, so then all
 * of the last few shares must lie above all of the first few. */
static bool check_drift(const track *in, size_t number, const char *judge, const margins *seen,
                        bool one_seed) {
    const int third = seen->count / 3 < WINDOW ? seen->count / 3 : WINDOW;
    double before = 0, now = INFINITY;
    for (int i = 0; i < (one_seed ? 1 : third); i++) {
        before = fmax(before, seen->first[i]);
        now = fmin(now, seen->last[(seen->count - 1 - i) % WINDOW]);
    }
    if (isinf(now) || !ls_margin_shrank(before, now))
        return true;
    const course its = follow(in, number);
    return its.streak || its.last_tested < in->latest ||
           ls_add_finding(
               in->document, "drift",
               on_track(in,
                        json_sprintf("%s: %s", json_string_value(json_array_get(in->cases, number)),
                                     judge)),
               json_sprintf("it used %.0f%% of its bound at first, and now %.0f%%", 100 * before,
                            100 * now));
}

static bool find_drift(const track *in, const char *judge) {
    const size_t count = json_array_size(in->cases);
    const json_t *seed = json_object_get(json_object_get(nth_run(in, 0), "setup"), "seed");
    ls_auto_free margins *seen = calloc(count + 1, sizeof *seen);
    bool ok = seen, one_seed = true;
    const json_t *version = NULL;
    LS_EACH_ITEM(run, ok ? in->runs : NULL) {
        const char *list = ls_text_at(json_object_get(run, "shares"), judge);
        const json_t *own = json_object_get(json_object_get(run, "setup"), "lockstep");
        if (!json_equal(version, own)) /* another lockstep has other bounds */
            memset(seen, 0, count * sizeof *seen);
        version = own;
        one_seed =
            one_seed && json_equal(seed, json_object_get(json_object_get(run, "setup"), "seed"));
        for (size_t i = 0; i < count && *list; i++) {
            const double share = ls_next_share(&list);
            if (isnan(share) || !ls_letter_is_good(ls_letter_at(run, i)))
                continue;
            if (seen[i].count < WINDOW)
                seen[i].first[seen[i].count] = share;
            seen[i].last[seen[i].count++ % WINDOW] = share;
        }
    }
    for (size_t i = 0; ok && i < count; i++)
        ok = seen[i].count < 2 || check_drift(in, i, judge, &seen[i], one_seed);
    return ok;
}

/* The last commit's runs; and before a run that is only a part, all back to one that is whole. */
static int find_latest(const json_t *runs) {
    size_t at = json_array_size(runs) - 1;
    for (; at > 0; at--) {
        const json_t *run = json_array_get(runs, at);
        if (ls_flag_at(run, "complete") && ls_flag_at(run, "all_shards") &&
            !same_commit(run, json_array_get(runs, at - 1)))
            break;
    }
    return (int)at;
}

bool ls_find_trends(json_t *document, const json_t *cases, const json_t *runs, bool name_track,
                    size_t *failing) {
    json_auto_t *entries = json_object(), *judges = json_object();
    const track in = {document, entries, cases, runs, name_track, find_latest(runs)};
    bool ok = entries && judges;
    for (size_t i = 0; ok && i < json_array_size(cases); i++)
        ok = judge_case(&in, i, failing);
    LS_EACH_ITEM(run, runs)
        ok = ok && json_object_update(judges, json_object_get(run, "shares")) == 0;
    LS_EACH_MEMBER(judge, list, judges)
        ok = ok && find_drift(&in, judge);
    return ok;
}

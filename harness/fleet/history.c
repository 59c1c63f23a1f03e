/* Putting runs in order and on their tracks, and saying how the latest stand. A report does not
 * know which commit came before its own, so commits are in the order in which each was first run.
 * A later run of an old commit, such as a retried job, stands beside the first. */
#include "harness/base/exit_status.h"
#include "harness/fleet/fleet.h"
#include "harness/fleet/runs.h"

#include <stdlib.h>
#include <string.h>

static const ls_finding_kind kinds[] = {
    {"broken", "First bad commits"},
    {"never", "Cases that never passed"},
    {"flaky", "Flaky cases"},
    {"drift", "Bounds that are being used up"},
    {"partial", "Runs that were cut short, or passed no case"},
    LS_SOURCE_FINDINGS,
    {"dropped", "Failing cases that are no longer tested"},
    {"untested", "Passing cases that are no longer tested"},
    {"fixed", "Broken once, and fixed"},
};

typedef struct {
    json_t *run;
    const char *started;
    size_t place;
    size_t first; /* the place of its commit's first run */
} ranked;

static int by_time(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    const int order = strcmp(a->started, b->started);
    return order ? order : (a->place > b->place) - (a->place < b->place);
}

static int by_commit(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    return a->first != b->first ? (a->first > b->first) - (a->first < b->first) : by_time(a, b);
}

static json_t *put_in_order(const json_t *runs) {
    const size_t count = json_array_size(runs);
    ls_auto_free ranked *order = calloc(count + 1, sizeof *order);
    json_auto_t *firsts = json_object();
    if (!order)
        return NULL;
    LS_EACH_ITEM(run, runs)
        order[run_at] = (ranked){run, ls_text_at(run, "started"), run_at};
    qsort(order, count, sizeof *order, by_time);
    for (size_t i = 0; i < count; i++) {
        const char *commit = ls_text_at(order[i].run, "commit");
        if (!*commit || !json_object_get(firsts, commit))
            firsts = ls_json_with(firsts, commit, json_integer((json_int_t)i));
        order[i].first = (size_t)ls_integer_at(firsts, commit);
    }
    qsort(order, count, sizeof *order, by_commit);
    json_t *sorted = firsts ? json_array() : NULL;
    for (size_t i = 0; i < count; i++)
        sorted = ls_json_plus(sorted, json_incref(order[i].run));
    return sorted;
}

static bool passed_a_case(const json_t *run) {
    return strpbrk(ls_text_at(run, "statuses"), "pX");
}

static bool is_whole(const json_t *run) {
    return ls_flag_at(run, "complete") && passed_a_case(run);
}

static const char *plural(size_t count) {
    return count == 1 ? "" : "s";
}

static bool conclude(json_t *document, const json_t *runs, const json_t *tracks, size_t failing) {
    const size_t count = json_array_size(runs), n_tracks = json_object_size(tracks);
    const size_t cases = json_array_size(json_object_get(document, "cases"));
    bool gpu = true, whole = is_whole(json_array_get(runs, count - 1)), in_part = false;
    LS_EACH_MEMBER(name, own, tracks) {
        const json_t *last = json_array_get(own, json_array_size(own) - 1);
        gpu = gpu && ls_flag_at(last, "gpu");
        whole = whole && is_whole(last);
        in_part = in_part || !ls_flag_at(last, "all_shards") ||
                  strpbrk(ls_text_at(last, "statuses"), "ux");
    }
    const bool damaged = ls_count_findings(document, "damaged");
    const struct {
        bool holds;
        const char *tone, *title;
    } rows[] = {
        {!count, "void", "There are no runs"},
        {failing, "fail", NULL},
        {damaged, "void", "No case fails now, but not every report was read"},
        {!whole, "void", "The latest run is incomplete"},
        {in_part || ls_count_findings(document, "dropped"), "partial", "Passing in part"},
        {ls_count_findings(document, "flaky"), "partial", "Passing now, with flaky cases"},
        {gpu, "gpu", "Passing on a GPU"},
        {true, "cpu", "Passing, not all on a GPU"},
    };
    int row = 0;
    while (!rows[row].holds)
        row++;
    const int status = damaged ? LS_EXIT_MISTAKE : count ? LS_EXIT_PASSED : LS_EXIT_UNAVAILABLE;
    return ls_conclude(
               document, rows[row].tone,
               rows[row].title
                   ? json_string(rows[row].title)
                   : json_sprintf("%zu case%s now", failing, failing == 1 ? " fails" : "s fail"),
               json_sprintf("%zu run%s of %zu case%s, on %zu backend%s", count, plural(count),
                            cases, plural(cases), n_tracks, plural(n_tracks))) &&
           json_object_set_new(document, "status", json_integer(status)) == 0;
}

/* A run whose backend did not open cannot say which model it was meant for, so it joins no track.
 */
static bool judge_runs(json_t *document, const json_t *runs) {
    json_auto_t *tracks = json_object();
    size_t failing = 0;
    bool ok = tracks;
    LS_EACH_ITEM(run, runs) {
        const char *name = ls_text_at(run, "track"), *statuses = ls_text_at(run, "statuses");
        if (!is_whole(run))
            ok = ok && ls_add_finding(
                           document, "partial", ls_name_logged_run(run),
                           json_string(passed_a_case(run) ? "it was cut short" : "no case passed"));
        if (statuses[strspn(statuses, ".")])
            ok = ok &&
                 (json_object_get(tracks, name) ||
                  json_object_set_new(tracks, name, json_array()) == 0) &&
                 json_array_append(json_object_get(tracks, name), run) == 0;
    }
    LS_EACH_MEMBER(name, own, tracks)
        ok = ok && ls_find_trends(document, json_object_get(document, "cases"), own,
                                  json_object_size(tracks) > 1, &failing);
    return ok && conclude(document, runs, tracks, failing);
}

json_t *ls_history(const ls_names *paths, const char *out, bool as_given) {
    json_auto_t *document = ls_new_findings(kinds, LS_LENGTH(kinds)), *seen = json_object();
    json_auto_t *cases = json_array(), *numbers = json_object(), *given = json_array();
    ls_run_log log = {{document, seen, &log, ls_log_parts, ls_log_history}, cases, numbers, given};
    if (!document || !seen || !cases || !numbers || !given ||
        !ls_read_reports(&log.reader, paths, out))
        return NULL;
    json_auto_t *runs = as_given ? json_incref(given) : put_in_order(given);
    const bool ok = json_object_set(document, "cases", cases) == 0 &&
                    json_object_set(document, "runs", runs) == 0 && judge_runs(document, runs);
    return ok ? json_incref(document) : NULL;
}

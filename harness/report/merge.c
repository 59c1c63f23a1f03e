/* Merging. Every input is taken apart into its parts, so a merged report can be merged again. Parts
 * are sorted into runs by keys in hash tables, so the time grows as the size of the inputs does. */
#include "harness/report/compare.h"
#include "harness/report/request.h"
#include "harness/report/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    json_t *record, *parts;
    json_t *counts; /* how often each key has been seen */
    json_t *runs;   /* for each run's key, the list of its parts */
    ls_error *error;
} merger;

static long long shard_field(const json_t *part, const char *key) {
    const json_t *shard = json_object_get(part, "shard");
    return shard ? ls_integer_at(shard, key) : 1;
}

static const char *name_of(const json_t *part, const char *what) {
    return ls_text_at(json_object_get(part, what), "name");
}

static const char *place_of(const json_t *part) {
    return *ls_given_label(part) ? ls_given_label(part) : name_of(part, "host");
}

/* Takes over `value`. */
static bool set(const merger *in, json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) == 0 || ls_out_of_memory(in->error);
}

static bool append(const merger *in, const char *key, json_t *value) {
    return json_array_append_new(json_object_get(in->record, key), value) == 0 ||
           ls_out_of_memory(in->error);
}

/* Takes over `key`, which is any value, adds `more` to its count, and gives the sum in *count. */
static bool tally(const merger *in, json_t *key, int more, json_int_t *count) {
    ls_auto_free char *text = key ? json_dumps(key, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    *count = text ? ls_integer_at(in->counts, text) + more : 0;
    json_decref(key);
    return set(in, in->counts, text, json_integer(*count));
}

static bool add_part(merger *in, const json_t *source) {
    static const char *const dropped[] = {"schema", "cases", "summary", "faults",
                                          "label",  "parts", "missing"};
    json_t *part = ls_copy_object(source);
    for (int i = 0; i < LS_LENGTH(dropped); i++)
        json_object_del(part, dropped[i]);
    json_int_t times = 0;
    return append(in, "parts", part) && tally(in, json_incref(part), 1, &times) &&
           (times == 1 || ls_fail(in->error, LS_INVALID, "a report of %s on %s was given twice",
                                  name_of(part, "backend"), name_of(part, "host")));
}

/* What the shards of one run have in common, and one more value, which it takes over. */
static json_t *shard_key(const json_t *part, json_t *more) {
    return json_pack("[s, b, I, O?, o]", name_of(part, "backend"), ls_ran_on_gpu(part),
                     (json_int_t)shard_field(part, "count"),
                     json_object_get(json_object_get(part, "backend"), "liberties"), more);
}

/* CI gives each shard its own host, so hosts tell runs apart only when some shard occurs twice. */
static bool find_runs(const merger *in) {
    json_int_t times = 0;
    LS_EACH_ITEM(part, in->parts)
        if (!tally(in, shard_key(part, json_integer(shard_field(part, "index"))), 1, &times) ||
            !tally(in, shard_key(part, json_null()), times > 1, &times))
            return false;
    LS_EACH_ITEM(part, in->parts) {
        if (!tally(in, shard_key(part, json_null()), 0, &times))
            return false;
        json_auto_t *key =
            shard_key(part, shard_field(part, "count") == 1 ? json_integer((json_int_t)part_at)
                            : times                         ? json_string(name_of(part, "host"))
                                                            : json_null());
        ls_auto_free char *text = key ? json_dumps(key, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
        if (!(json_object_get(in->runs, text) || set(in, in->runs, text, json_array())) ||
            json_array_append(json_object_get(in->runs, text), part) != 0)
            return ls_out_of_memory(in->error);
    }
    return true;
}

/* Counts a run among those of its backend, and among those of its backend and host. */
static bool tally_names(const merger *in, const json_t *part, int more, json_int_t counts[2]) {
    const char *backend = name_of(part, "backend");
    return tally(in, json_pack("[s]", backend), more, &counts[0]) &&
           tally(in, json_pack("[s, s]", backend, place_of(part)), more, &counts[1]);
}

/* The backend's name; with --label or the host, and then a number where that is not enough. */
static bool label_run(const merger *in, const json_t *shards) {
    const json_t *first = json_array_get(shards, 0);
    const char *backend = name_of(first, "backend"), *host = place_of(first);
    json_int_t counts[2], number = 0;
    if (!tally_names(in, first, 0, counts) ||
        !tally(in, json_pack("[s, s, s]", backend, host, "so far"), 1, &number))
        return false;
    json_auto_t *label = counts[0] == 1 ? json_string(backend)
                         : counts[1] == 1
                             ? json_sprintf("%s@%s", backend, host)
                             : json_sprintf("%s@%s #%lld", backend, host, (long long)number);
    bool ok = true;
    LS_EACH_ITEM(shard, shards)
        ok = ok && set(in, shard, "label", json_incref(label));
    return ok;
}

static bool check_fellow(const merger *in, const json_t *fellow, const json_t *part) {
    const long long a = shard_field(fellow, "index"), b = shard_field(part, "index");
    const char *label = ls_part_label(part), *flag = ls_differing_flag(fellow, part);
    if (a == b)
        return ls_fail(in->error, LS_INVALID, "shard %lld of %s was given twice", a, label);
    if (strcmp(ls_text_at(fellow, "lockstep"), ls_text_at(part, "lockstep")) != 0)
        return ls_fail(in->error, LS_INVALID, "the shards of %s come from lockstep %s and %s",
                       label, ls_text_at(fellow, "lockstep"), ls_text_at(part, "lockstep"));
    const char *ours = ls_text_at(fellow, "commit"), *theirs = ls_text_at(part, "commit");
    if (*ours && *theirs && strcmp(ours, theirs) != 0)
        return ls_fail(in->error, LS_INVALID, "the shards of %s come from the commits %s and %s",
                       label, ours, theirs);
    if (strcmp(ls_text_at(json_object_get(fellow, "shard"), "selection"),
               ls_text_at(json_object_get(part, "shard"), "selection")) != 0)
        return ls_fail(in->error, LS_INVALID,
                       "shards %lld and %lld of %s did not select the same cases, so some may "
                       "be in none; give all shards the same files and flags",
                       a, b, label);
    return !flag || ls_fail(in->error, LS_INVALID,
                            "shards %lld and %lld of %s differ in --%s, so they are not one run; "
                            "give all shards the same flags",
                            a, b, label, flag);
}

/* The shards after `done`, up to `last`, make one entry, however many they are. */
static bool note_gap(const merger *in, const json_t *part, long long done, long long last) {
    const long long count = shard_field(part, "count");
    const char *label = ls_part_label(part);
    return last <= done ||
           append(in, "missing",
                  last == done + 1 ? json_sprintf("shard %lld of %lld of %s", last, count, label)
                                   : json_sprintf("shards %lld to %lld of %lld of %s", done + 1,
                                                  last, count, label));
}

static int by_index(const void *a, const void *b) {
    const long long left = shard_field(*(const json_t *const *)a, "index");
    const long long right = shard_field(*(const json_t *const *)b, "index");
    return (left > right) - (left < right);
}

static bool check_shards(const merger *in, const json_t *shards) {
    const size_t count = json_array_size(shards);
    ls_auto_free const json_t **sorted = (const json_t **)calloc(count, sizeof(const json_t *));
    if (!sorted)
        return ls_out_of_memory(in->error);
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(shards, i);
    qsort((void *)sorted, count, sizeof(const json_t *), by_index);
    long long done = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        ok = (i == 0 || check_fellow(in, sorted[i - 1], sorted[i])) &&
             note_gap(in, sorted[i], done, shard_field(sorted[i], "index") - 1);
        done = shard_field(sorted[i], "index");
    }
    return ok && note_gap(in, sorted[0], done, shard_field(sorted[0], "count"));
}

static bool label_parts(const merger *in) {
    json_int_t counts[2];
    bool ok = find_runs(in);
    LS_EACH_MEMBER(key, shards, in->runs)
        ok = ok && tally_names(in, json_array_get(shards, 0), 1, counts);
    LS_EACH_MEMBER(key, shards, in->runs)
        ok = ok && label_run(in, shards) && check_shards(in, shards);
    return ok;
}

/* A case in two shards means that they divided different selections, and then other cases are in
 * neither. So a case must have been seen as often in its run as in its own part. */
static bool add_case(const merger *in, const json_t *result, json_int_t part) {
    const char *label = ls_part_label(json_array_get(in->parts, (size_t)part));
    json_int_t in_run = 0, in_part = 0;
    if (!tally(in, json_pack("[[s], o]", label, ls_result_name(result, true)), 1, &in_run) ||
        !tally(in, json_pack("[[I], o]", part, ls_result_name(result, true)), 1, &in_part))
        return false;
    if (in_run != in_part)
        return ls_fail(in->error, LS_INVALID,
                       "two shards of %s hold the case %s, so they did not select the same cases",
                       label, ls_text_at(result, "id"));
    return append(in, "cases", ls_json_with(ls_copy_object(result), "part", json_integer(part)));
}

static bool add_cases(const merger *in, const json_t *reports) {
    bool ok = true;
    for (size_t i = 0, first_part = 0; ok && i < json_array_size(reports); i++) {
        const json_t *report = json_array_get(reports, i);
        json_int_t times = 0;
        LS_EACH_AT(item, report, "cases")
            ok = ok && add_case(in, item, (json_int_t)first_part + ls_integer_at(item, "part"));
        LS_EACH_AT(item, report, "faults")
            ok = ok && tally(in, json_incref(item), 1, &times) &&
                 (times > 1 || append(in, "faults", json_incref(item)));
        first_part += ls_count_parts(report);
    }
    return ok;
}

/* For readers that know nothing of parts: the whole claims only what holds for every part. */
static bool describe_whole(const merger *in) {
    bool complete = json_array_size(json_object_get(in->record, "missing")) == 0;
    bool gpu = true, simulated = false, strict = true;
    const char *started = "";
    json_t *commit = json_object_get(json_array_get(in->parts, 0), "commit");
    LS_EACH_ITEM(part, in->parts) {
        const char *start = ls_text_at(part, "started");
        complete = complete && ls_flag_at(part, "complete");
        strict = strict && ls_flag_at(part, "strict");
        gpu = gpu && ls_ran_on_gpu(part);
        simulated = simulated || ls_flag_at(json_object_get(part, "backend"), "simulated");
        commit = json_equal(commit, json_object_get(part, "commit")) ? commit : NULL;
        if (*start && (!*started || strcmp(start, started) < 0))
            started = start;
    }
    const char *name =
        ls_has_many_labels(in->record) ? "several" : ls_part_label(json_array_get(in->parts, 0));
    json_t *whole =
        json_pack("{ss ss* sO* sb sb s{ss sb sb}}", "lockstep",
                  ls_text_at(json_array_get(in->parts, 0), "lockstep"), "started",
                  *started ? started : NULL, "commit", commit, "complete", complete, "strict",
                  strict, "backend", "name", name, "gpu", gpu, "simulated", simulated);
    return (json_object_update_new(in->record, whole) == 0 || ls_out_of_memory(in->error)) &&
           ls_summarize(in->record, in->error);
}

static bool sum_calls(const merger *in) {
    static const char *const keys[] = {"seen",  "judged",       "imprecise",
                                       "wrong", "inconclusive", "unknown"};
    if (!ls_count_having(in->record, "calls"))
        return true;
    json_t *calls = json_object();
    for (int i = 0; i < LS_LENGTH(keys); i++)
        calls = ls_json_with(calls, keys[i], json_integer(ls_count_calls(in->record, keys[i])));
    return set(in, in->record, "calls", calls);
}

json_t *ls_merge_reports(const json_t *reports, ls_error *error) {
    json_auto_t *counts = json_object(), *runs = json_object();
    json_auto_t *record =
        json_pack("{si s[] s[] s[] s[]}", "schema", 1, "parts", "missing", "faults", "cases");
    merger in = {record, json_object_get(record, "parts"), counts, runs, error};
    bool ok = (record && counts && runs) || ls_out_of_memory(error);
    LS_EACH_ITEM(report, reports)
        LS_EACH_PART(part, report)
            ok = ok && add_part(&in, part);
    ok = ok &&
         (json_array_size(in.parts) > 0 ||
          ls_fail(error, LS_INVALID, "there are no reports to merge")) &&
         label_parts(&in) && add_cases(&in, reports) && describe_whole(&in) && sum_calls(&in);
    return ok ? json_incref(record) : NULL;
}

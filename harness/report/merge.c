/* Merging. Every input is taken apart into its parts, so a merged report can be merged again. */
#include "harness/report/compare.h"
#include "harness/report/text.h"
#include "reference/base/arena.h"

#include <string.h>

typedef struct {
    json_t *record, *parts;
    size_t n_parts;
    size_t *run; /* for each part, the first part of the same run */
    ls_error *error;
} merger;

static json_t *part_at(const merger *in, size_t index) {
    return json_array_get(in->parts, index);
}

static long long shard_field(const json_t *part, const char *key) {
    const json_t *shard = json_object_get(part, "shard");
    return shard ? ls_integer_at(shard, key) : 1;
}

static const char *selection_of(const json_t *part) {
    return ls_text_at(json_object_get(part, "shard"), "selection");
}

static const char *name_of(const json_t *part, const char *what) {
    return ls_text_at(json_object_get(part, what), "name");
}

static bool same_name(const json_t *a, const json_t *b, const char *what) {
    return strcmp(name_of(a, what), name_of(b, what)) == 0;
}

/* Takes over `value`. */
static bool set(const merger *in, json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) == 0 || ls_out_of_memory(in->error);
}

static bool append(const merger *in, const char *key, json_t *value) {
    return json_array_append_new(json_object_get(in->record, key), value) == 0 ||
           ls_out_of_memory(in->error);
}

static bool add_part(merger *in, const json_t *source) {
    static const char *const dropped[] = {"schema", "cases", "summary", "faults",
                                          "label",  "parts", "missing"};
    json_t *part = ls_copy_object(source);
    for (int i = 0; i < LS_LENGTH(dropped); i++)
        json_object_del(part, dropped[i]);
    const bool repeated = ls_array_holds(in->parts, part);
    if (!append(in, "parts", part))
        return false;
    in->n_parts++;
    return !repeated || ls_fail(in->error, LS_INVALID, "a report of %s on %s was given twice",
                                name_of(part, "backend"), name_of(part, "host"));
}

static bool may_share_run(const json_t *a, const json_t *b) {
    const json_t *liberties = json_object_get(json_object_get(a, "backend"), "liberties");
    const json_t *others = json_object_get(json_object_get(b, "backend"), "liberties");
    return shard_field(a, "count") > 1 && shard_field(a, "count") == shard_field(b, "count") &&
           same_name(a, b, "backend") && ls_ran_on_gpu(a) == ls_ran_on_gpu(b) &&
           (liberties == others || json_equal(liberties, others));
}

/* CI gives each shard its own host, so hosts tell runs apart only when some shard occurs twice. */
static void find_runs(merger *in, size_t *kind, bool *by_host) {
    for (size_t i = 0; i < in->n_parts; i++) {
        kind[i] = i;
        for (size_t j = 0; j < i; j++)
            if (may_share_run(part_at(in, i), part_at(in, j))) {
                kind[i] = kind[j];
                by_host[kind[i]] |=
                    shard_field(part_at(in, i), "index") == shard_field(part_at(in, j), "index");
            }
    }
    for (size_t i = 0; i < in->n_parts; i++) {
        size_t first = kind[i];
        while (by_host[kind[i]] &&
               (kind[first] != kind[i] || !same_name(part_at(in, first), part_at(in, i), "host")))
            first++;
        in->run[i] = first;
    }
}

/* The backend's name; with the host and then a number where that is not enough. */
static json_t *make_label(const merger *in, size_t run) {
    const json_t *part = part_at(in, run);
    size_t namesakes = 0, on_host = 0, number = 1;
    for (size_t i = 0; i < in->n_parts; i++) {
        if (in->run[i] != i || i == run || !same_name(part, part_at(in, i), "backend"))
            continue;
        const bool neighbour = same_name(part, part_at(in, i), "host");
        namesakes++;
        on_host += neighbour;
        number += neighbour && i < run;
    }
    if (namesakes == 0)
        return json_string(name_of(part, "backend"));
    if (on_host == 0)
        return json_sprintf("%s@%s", name_of(part, "backend"), name_of(part, "host"));
    return json_sprintf("%s@%s #%zu", name_of(part, "backend"), name_of(part, "host"), number);
}

static bool check_fellow_shards(const merger *in, size_t index) {
    const json_t *part = part_at(in, index);
    for (size_t i = 0; i < index; i++) {
        const json_t *fellow = part_at(in, i);
        if (in->run[i] != in->run[index])
            continue;
        if (shard_field(fellow, "index") == shard_field(part, "index"))
            return ls_fail(in->error, LS_INVALID, "shard %lld of %s was given twice",
                           shard_field(part, "index"), ls_part_label(part));
        if (strcmp(ls_text_at(fellow, "lockstep"), ls_text_at(part, "lockstep")) != 0)
            return ls_fail(in->error, LS_INVALID, "the shards of %s come from lockstep %s and %s",
                           ls_part_label(part), ls_text_at(fellow, "lockstep"),
                           ls_text_at(part, "lockstep"));
        if (strcmp(selection_of(fellow), selection_of(part)) != 0)
            return ls_fail(in->error, LS_INVALID,
                           "shards %lld and %lld of %s did not select the same cases, so some may "
                           "be in none; give all shards the same files and flags",
                           shard_field(fellow, "index"), shard_field(part, "index"),
                           ls_part_label(part));
    }
    return true;
}

/* Each gap is one entry, however wide. */
static bool note_missing_shards(const merger *in, size_t run) {
    const char *label = ls_part_label(part_at(in, run));
    const long long count = shard_field(part_at(in, run), "count");
    for (long long done = 0; done < count;) {
        long long last = count; /* of the gap that follows shard `done` */
        for (size_t i = run; i < in->n_parts; i++) {
            const long long index = shard_field(part_at(in, i), "index");
            if (in->run[i] == run && index > done && index <= last)
                last = index - 1;
        }
        if (last > done &&
            !append(in, "missing",
                    last == done + 1 ? json_sprintf("shard %lld of %lld of %s", last, count, label)
                                     : json_sprintf("shards %lld to %lld of %lld of %s", done + 1,
                                                    last, count, label)))
            return false;
        done = last < count ? last + 1 : count;
    }
    return true;
}

static bool label_parts(merger *in, ls_arena *arena) {
    size_t *kind = LS_NEW(arena, size_t, in->n_parts);
    bool *by_host = LS_NEW(arena, bool, in->n_parts);
    in->run = LS_NEW(arena, size_t, in->n_parts);
    if (!kind || !by_host || !in->run)
        return ls_out_of_memory(in->error);
    find_runs(in, kind, by_host);
    for (size_t i = 0; i < in->n_parts; i++)
        if (!set(in, part_at(in, i), "label", make_label(in, in->run[i])) ||
            !check_fellow_shards(in, i) || (in->run[i] == i && !note_missing_shards(in, i)))
            return false;
    return true;
}

/* `seen` maps each run's case names to the part that ran them. A case in two shards means that they
 * divided different selections, and then other cases are in neither. */
static bool add_case(const merger *in, json_t *seen, json_t *result, size_t part) {
    json_t *name = ls_result_name(result, true);
    json_t *key = name ? json_sprintf("%zu %s", in->run[part], json_string_value(name)) : NULL;
    const json_t *earlier = json_object_get(seen, json_string_value(key));
    const bool repeated = earlier && (size_t)json_integer_value(earlier) != part;
    bool ok = repeated || set(in, seen, json_string_value(key), json_integer((json_int_t)part));
    json_decref(name);
    json_decref(key);
    if (repeated)
        return ls_fail(in->error, LS_INVALID,
                       "two shards of %s hold the case %s, so they did not select the same cases",
                       ls_part_label(part_at(in, part)), ls_text_at(result, "id"));
    json_t *copy = ok ? ls_copy_object(result) : NULL;
    return append(in, "cases", copy) && set(in, copy, "part", json_integer((json_int_t)part));
}

static bool add_cases(const merger *in, const json_t *reports) {
    json_t *seen = json_object();
    bool ok = seen || ls_out_of_memory(in->error);
    for (size_t i = 0, first_part = 0; ok && i < json_array_size(reports); i++) {
        const json_t *report = json_array_get(reports, i);
        const json_t *cases = json_object_get(report, "cases");
        const json_t *faults = json_object_get(report, "faults");
        for (size_t j = 0; ok && j < json_array_size(cases); j++) {
            json_t *result = json_array_get(cases, j);
            ok = add_case(in, seen, result, first_part + (size_t)ls_integer_at(result, "part"));
        }
        for (size_t j = 0; ok && j < json_array_size(faults); j++)
            if (!ls_array_holds(json_object_get(in->record, "faults"), json_array_get(faults, j)))
                ok = append(in, "faults", json_incref(json_array_get(faults, j)));
        first_part += ls_count_parts(report);
    }
    json_decref(seen);
    return ok;
}

/* For readers that know nothing of parts: the whole claims only what holds for every part. */
static bool describe_whole(const merger *in) {
    bool complete = json_array_size(json_object_get(in->record, "missing")) == 0;
    bool gpu = true, simulated = false, strict = true;
    const char *started = "";
    for (size_t i = 0; i < in->n_parts; i++) {
        const json_t *part = part_at(in, i);
        const char *start = ls_text_at(part, "started");
        complete = complete && ls_flag_at(part, "complete");
        strict = strict && ls_flag_at(part, "strict");
        gpu = gpu && ls_ran_on_gpu(part);
        simulated = simulated || ls_flag_at(json_object_get(part, "backend"), "simulated");
        if (*start && (!*started || strcmp(start, started) < 0))
            started = start;
    }
    const char *name = ls_has_many_labels(in->record) ? "several" : ls_part_label(part_at(in, 0));
    json_t *whole =
        json_pack("{ss ss* sb sb s{ss sb sb}}", "lockstep", ls_text_at(part_at(in, 0), "lockstep"),
                  "started", *started ? started : NULL, "complete", complete, "strict", strict,
                  "backend", "name", name, "gpu", gpu, "simulated", simulated);
    return (json_object_update_new(in->record, whole) == 0 || ls_out_of_memory(in->error)) &&
           ls_summarize(in->record, in->error);
}

json_t *ls_merge_reports(const json_t *reports, ls_error *error) {
    merger in = {.error = error};
    ls_arena arena = {0};
    in.record =
        json_pack("{si s[] s[] s[] s[]}", "schema", 1, "parts", "missing", "faults", "cases");
    in.parts = json_object_get(in.record, "parts");
    bool ok = in.record || ls_out_of_memory(error);
    for (size_t i = 0; i < json_array_size(reports); i++)
        for (size_t j = 0; ok && j < ls_count_parts(json_array_get(reports, i)); j++)
            ok = add_part(&in, ls_part(json_array_get(reports, i), j));
    ok = ok && (in.n_parts > 0 || ls_fail(error, LS_INVALID, "there are no reports to merge")) &&
         label_parts(&in, &arena) && add_cases(&in, reports) && describe_whole(&in);
    ls_arena_free(&arena);
    if (ok)
        return in.record;
    json_decref(in.record);
    return NULL;
}

/* A part's partner is the other report's part with the same label and shard. Where the runs were
 * cut into other shards, it is the first with that label. */
#include "harness/report/changes.h"
#include "harness/report/request.h"

#include <stdarg.h>

void ls_note_change(ls_changes *changes, ls_change_kind kind, const char *name, const char *format,
                    ...) {
    va_list arguments;
    va_start(arguments, format);
    json_auto_t *detail = json_vsprintf(format, arguments);
    va_end(arguments);
    json_t *line = detail ? json_sprintf("%s: %s", name, json_string_value(detail)) : NULL;
    changes->ok =
        json_array_append_new(json_array_get(changes->lines, kind), line) == 0 && changes->ok;
}

static long long shard_of(const json_t *part, const char *key) {
    return ls_integer_at(json_object_get(part, "shard"), key);
}

static const json_t *find_shard(const json_t *run, const json_t *like) {
    LS_EACH_PART(part, run)
        if (shard_of(part, "index") == shard_of(like, "index") &&
            shard_of(part, "count") == shard_of(like, "count"))
            return part;
    return NULL;
}

/* `said` holds the changes so far, so that one which all shards share is said once. */
static void compare_environments(ls_changes *changes, json_t *said, const json_t *old_part,
                                 const json_t *new_part) {
    json_auto_t *old = ls_environment(old_part), *new = ls_environment(new_part);
    json_auto_t *keys = ls_copy_object(old);
    changes->ok = json_object_update(keys, new) == 0 && changes->ok;
    LS_EACH_MEMBER(key, value, keys) {
        const json_t *before = json_object_get(old, key), *after = json_object_get(new, key);
        if (json_equal(before, after))
            continue;
        json_auto_t *line = json_sprintf("%s%s%s%s: %s -> %s", changes->by_label ? "[" : "",
                                         changes->by_label ? ls_part_label(new_part) : "",
                                         changes->by_label ? "] " : "", key,
                                         before ? json_string_value(before) : "absent",
                                         after ? json_string_value(after) : "absent");
        if (!json_object_get(said, json_string_value(line)))
            changes->ok = json_object_set(said, json_string_value(line), line) == 0 &&
                          json_array_append(json_array_get(changes->lines, LS_CHANGED_ENVIRONMENT),
                                            line) == 0 &&
                          changes->ok;
    }
}

static void compare_runs(ls_changes *changes, json_t *said, const json_t *old, const json_t *new) {
    const char *label = ls_part_label(ls_part(new, 0));
    LS_EACH_PART(part, new) {
        const json_t *partner = find_shard(old, part);
        compare_environments(changes, said, partner ? partner : ls_part(old, 0), part);
    }
    for (size_t i = 1; i < ls_count_parts(old); i++)
        if (!find_shard(new, ls_part(old, i)))
            compare_environments(changes, said, ls_part(old, i), ls_part(new, 0));
    if (ls_ran_on_gpu(ls_part(old, 0)) && !ls_ran_on_gpu(ls_part(new, 0)))
        ls_note_change(changes, LS_LOST_COVERAGE, label, "no GPU is tested any more");
    if (ls_exercised_nccl(old) && !ls_exercised_nccl(new))
        ls_note_change(changes, LS_LOST_COVERAGE, label, "NCCL is not exercised any more");
    const double before =
        json_number_value(json_object_get(json_object_get(ls_part(old, 0), "request"), "for"));
    const double after =
        json_number_value(json_object_get(json_object_get(ls_part(new, 0), "request"), "for"));
    if (after < before)
        ls_note_change(changes, LS_LOST_COVERAGE, label, "it burned for %g s, now for %g s", before,
                       after);
}

void ls_diff_parts(ls_changes *changes, const json_t *old, const json_t *new) {
    json_auto_t *old_runs = ls_group_by_label(old), *new_runs = ls_group_by_label(new);
    json_auto_t *said = json_object();
    changes->ok = changes->ok && old_runs && new_runs && said;
    if (!ls_flag_at(new, "complete"))
        ls_note_change(changes, LS_LOST_COVERAGE, "the new run", "it is incomplete");
    if (ls_count_cards(new, "ecc_uncorrected") > ls_count_cards(old, "ecc_uncorrected"))
        ls_note_change(changes, LS_NEW_FAILURES, "the new run",
                       "a card had uncorrected ECC errors");
    if (ls_a_fault_escaped(new) && !ls_a_fault_escaped(old))
        ls_note_change(changes, LS_NEW_FAILURES, "the new run", "a planted fault escaped");
    LS_EACH_MEMBER(label, run, old_runs) {
        const json_t *partner =
            json_object_get(new_runs, changes->by_label ? label : ls_part_label(ls_part(new, 0)));
        if (partner)
            compare_runs(changes, said, run, partner);
    }
}

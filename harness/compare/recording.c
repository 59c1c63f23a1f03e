/* Each rank records a summary of its own piece of a tensor, under a key that says which piece that
 * is. Summaries are linear, so pieces with different keys are added. Ranks with the same key are
 * replicas, and give one copy of the tensor each. */
#include "harness/compare/recording.h"

#include "harness/format/safetensors.h"
#include "reference/base/glob.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_NAME = 1024 };

static void step_path(char path[PATH_MAX], const char *folder, const char *run, int number,
                      size_t rank) {
    snprintf(path, PATH_MAX, "%s/%s/%d.%zu.safetensors", folder, run, number, rank);
}

bool ls_has_step(const char *folder, const char *run, int number) {
    char path[PATH_MAX];
    step_path(path, folder, run, number, 0);
    return access(path, F_OK) == 0;
}

void ls_free_recorded_step(ls_recorded_step *step) {
    ls_arena_free(&step->arena);
    json_decref(step->ranks);
    *step = (ls_recorded_step){0};
}

const ls_summary *ls_find_summary(const ls_recorded_step *step, const char *kind,
                                  const char *name) {
    char key[MOST_NAME];
    snprintf(key, sizeof key, "%s/%s", kind, name);
    const int number = ls_index_find(&step->index, key);
    return number < 0 ? NULL : &step->summaries[number];
}

const json_t *ls_facts(const ls_recorded_step *step) {
    return json_array_get(step->ranks, 0);
}

double ls_real_at(const json_t *object, const char *key) {
    double value = NAN;
    ls_json_to_number(json_object_get(object, key), &value);
    return value;
}

double ls_recorded_loss(const ls_recorded_step *step) {
    double sum = 0, count = 0;
    LS_EACH_ITEM(facts, step->ranks) {
        count += json_object_get(facts, "loss") != NULL;
        sum += json_object_get(facts, "loss") ? ls_real_at(facts, "loss") : 0;
    }
    return count ? sum / count : NAN;
}

/* The summary of that name, zeroed when new. It moves when another is added. */
static ls_summary *add_summary(ls_recorded_step *step, const char *name) {
    const int known = name ? ls_index_find(&step->index, name) : -1;
    if (known >= 0)
        return &step->summaries[known];
    ls_summary *all = ls_arena_grow(&step->arena, step->summaries, step->count, sizeof *all);
    if (!name || !all || !ls_index_add(&step->index, name, step->count, &step->arena))
        return NULL;
    step->summaries = all;
    all[step->count] = (ls_summary){name};
    return &all[step->count++];
}

/* `pieces` has, under each key, a list of [rank, position in the rank's archive]. */
static bool join(ls_recorded_step *step, const char *name, const json_t *pieces,
                 const ls_archive *archives, ls_error *error) {
    ls_summary *summary = add_summary(step, ls_arena_format(&step->arena, "%s", name));
    if (!summary)
        return ls_out_of_memory(error);
    int *ranks = LS_NEW(&step->arena, int, json_array_size(step->ranks));
    LS_EACH_MEMBER(key, holders, pieces)
        for (; ranks && (size_t)summary->n_copies < json_array_size(holders); summary->n_copies++)
            json_unpack(json_array_get(holders, (size_t)summary->n_copies), "[i]",
                        &ranks[summary->n_copies]);
    if (!ranks)
        return ls_out_of_memory(error);
    const json_t *about =
        json_object_get(json_object_get(json_array_get(step->ranks, ranks[0]), "tensors"), name);
    summary->type.dtype = LS_F64;
    if (!ls_json_to_shape(json_object_get(about, "shape"), &summary->type, error))
        return ls_fail_within(error, "%s", name);
    const int64_t elements = ls_elements(&summary->type);
    summary->ranks = ranks;
    summary->held_in = ls_text_at(about, "type");
    summary->trained = ls_flag_at(about, "trained");
    summary->length = elements <= LS_WHOLE ? (int)elements : LS_SKETCH + LS_SAMPLE;
    summary->copies = LS_NEW(&step->arena, double, summary->n_copies *(size_t)summary->length);
    if (!summary->copies)
        return ls_out_of_memory(error);
    LS_EACH_MEMBER(key, holders, pieces) {
        for (size_t copy = 0; copy < (size_t)summary->n_copies; copy++) {
            int rank = 0, position = 0;
            json_unpack(json_array_get(holders, copy % json_array_size(holders)), "[ii]", &rank,
                        &position);
            const ls_tensor *piece = &archives[rank].items[position].tensor;
            if (piece->type.dtype != LS_F64 || ls_elements(&piece->type) != summary->length)
                return ls_fail(error, LS_UNSUPPORTED,
                               "the ranks hold %s in different shapes, which cannot be joined",
                               name);
            for (int i = 0; i < summary->length; i++)
                summary->copies[copy * summary->length + i] += ((const double *)piece->data)[i];
        }
    }
    return true;
}

static json_t *member(json_t *object, const char *key, json_t *(*make)(void)) {
    if (!json_object_get(object, key))
        json_object_set_new(object, key, make());
    return json_object_get(object, key);
}

static bool join_all(ls_recorded_step *step, const ls_archive *archives, ls_error *error) {
    json_auto_t *by_name = json_object();
    LS_EACH_ITEM(facts, step->ranks) {
        for (int i = 0; i < archives[facts_at].count; i++) {
            const char *name = archives[facts_at].items[i].name;
            const json_t *about = json_object_get(json_object_get(facts, "tensors"), name);
            json_t *holders =
                member(member(by_name, name, json_object), ls_text_at(about, "piece"), json_array);
            if (json_array_append_new(holders, json_pack("[ii]", (int)facts_at, i)) != 0)
                return ls_out_of_memory(error);
        }
    }
    LS_EACH_MEMBER(name, pieces, by_name)
        if (!join(step, name, pieces, archives, error))
            return false;
    return true;
}

static bool add_updates(ls_recorded_step *step, ls_error *error) {
    for (int i = 0, count = step->count; i < count; i++) {
        ls_summary after = step->summaries[i];
        const char *name = ls_after_prefix(after.name, "after/");
        const ls_summary *before = name ? ls_find_summary(step, "weight", name) : NULL;
        if (!before || before->n_copies != after.n_copies || before->length != after.length)
            continue;
        for (size_t at = 0; at < after.n_copies * (size_t)after.length; at++)
            after.copies[at] -= before->copies[at];
        after.name = ls_arena_format(&step->arena, "update/%s", name);
        ls_summary *update = add_summary(step, after.name);
        if (!update)
            return ls_out_of_memory(error);
        *update = after;
    }
    return true;
}

bool ls_read_step(const char *folder, const char *run, int number, ls_recorded_step *step,
                  ls_error *error) {
    ls_free_recorded_step(step);
    ls_auto_arena files = {0};
    ls_archive *archives = NULL;
    size_t rank = 0;
    do {
        char path[PATH_MAX];
        step_path(path, folder, run, number, rank);
        if (access(path, F_OK) != 0) {
            ls_free_recorded_step(step);
            return true;
        }
        if (!(archives = ls_arena_grow(&files, archives, (int)rank, sizeof *archives)))
            return ls_out_of_memory(error);
        if (!ls_safetensors_read(path, &archives[rank], &files, error))
            return false;
        const char *about = ls_archive_metadata(&archives[rank], "about");
        step->ranks = ls_json_plus(rank ? step->ranks : json_array(),
                                   about ? json_loads(about, 0, NULL) : NULL);
        if (!step->ranks)
            return ls_fail(error, LS_FAILED, "%s has no readable facts", path);
    } while (++rank < (size_t)ls_integer_at(ls_facts(step), "world"));
    return join_all(step, archives, error) && add_updates(step, error);
}

/* A feed gets a rank's part of a global tensor, which depends only on the job, the name and the
 * step: never on the parallel plan. That is why runs under different plans can be compared. Leaves
 * are drawn, state comes from a trace or starts as the job says, and masks come from a trace. */
#include "reference/run/feeder.h"

#include "reference/base/glob.h"
#include "reference/graph/draw.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool filled(ls_tensor *tensor, const ls_type *type, double value, ls_arena *arena,
                   ls_error *error) {
    *tensor = (ls_tensor){*type, ls_arena_map(arena, ls_bytes(type))};
    if (!tensor->data)
        return ls_out_of_memory(error);
    for (int64_t i = 0; value != 0 && i < ls_elements(type); i++)
        ls_tensor_set(tensor, i, value);
    return true;
}

static bool converted(ls_tensor *tensor, const ls_type *type, ls_arena *arena, ls_error *error) {
    if (ls_same_type(&tensor->type, type))
        return true;
    const ls_tensor before = *tensor;
    const ls_region whole = ls_whole_region(type);
    if (!ls_tensor_new(tensor, type, arena, error))
        return false;
    ls_copy_from_region(tensor, &before, &whole);
    return true;
}

static const ls_leaf *leaf_of_state(const ls_job *job, const char *name) {
    const char *param = ls_after_prefix(name, LS_TRACE_PARAM);
    param = param ? param : ls_after_prefix(name, LS_TRACE_WEIGHT);
    return param ? ls_find_leaf(job, param) : NULL;
}

/* The global value with which the state `name` starts. `type` is the global type that it has. */
static bool initial_state(const ls_job *job, const char *name, const ls_type *type,
                          ls_tensor *tensor, ls_arena *arena, ls_error *error) {
    const ls_leaf *leaf = leaf_of_state(job, name);
    if (leaf && !ls_same_shape(&leaf->type, type))
        return ls_fail(error, LS_FAILED, "the job has no %s of %s", name, ls_type_text(type).text);
    if (leaf)
        return ls_draw(job, leaf, 1, leaf->type.dtype, tensor, arena, error) &&
               converted(tensor, type, arena, error);
    const double value =
        strcmp(name, LS_TRACE_SCALE) == 0                       ? job->amp.scaler.init
        : ls_glob_matches(LS_TRACE_STATE "*/beta1_power", name) ? job->optimizer.beta1
        : ls_glob_matches(LS_TRACE_STATE "*/beta2_power", name) ? job->optimizer.beta2
                                                                : 0;
    return filled(tensor, type, value, arena, error);
}

static bool recorded_mask(ls_feeder *feeder, const char *name, ls_tensor *mask, ls_error *error) {
    enum { TILE = 512 };
    ls_tensor recorded;
    if (!ls_step_gather(feeder->execution->masks, name, &recorded, &feeder->arena, error))
        return false;
    ls_type type = recorded.type;
    type.dtype = LS_U8;
    if (!ls_tensor_new(mask, &type, &feeder->arena, error))
        return false;
    const int64_t count = ls_elements(&type);
    for (int64_t first = 0; first < count; first += TILE) {
        const int64_t length = count - first < TILE ? count - first : TILE;
        double values[TILE];
        ls_tensor_read(&recorded, first, length, values);
        for (int64_t i = 0; i < length; i++)
            ((uint8_t *)mask->data)[first + i] = values[i] != 0;
    }
    return true;
}

static bool earlier_state(ls_feeder *feeder, const char *name, const ls_type *type,
                          ls_tensor *tensor, ls_error *error) {
    const ls_execution *execution = feeder->execution;
    const char *param = ls_after_prefix(name, LS_TRACE_PARAM);
    if (param && execution->from_masters)
        name = ls_arena_format(&feeder->arena, LS_TRACE_WEIGHT "%s", param);
    if (!name)
        return ls_out_of_memory(error);
    if (execution->from && ls_step_find(execution->from, name))
        return ls_step_gather(execution->from, name, tensor, &feeder->arena, error);
    if (execution->or_from && ls_step_find(execution->or_from, name))
        return ls_step_gather(execution->or_from, name, tensor, &feeder->arena, error);

    const bool rounded_master = execution->policy && execution->policy->masters_after_rounding &&
                                ls_after_prefix(name, LS_TRACE_WEIGHT);
    ls_type first = *type;
    if (rounded_master)
        first.dtype = execution->job->amp.dtype;
    return initial_state(execution->job, name, &first, tensor, &feeder->arena, error);
}

/* The dtype that this gives is the data's own; the feed's may be another. */
static bool make_global(ls_feeder *feeder, const char *name, const ls_type *type, ls_tensor *tensor,
                        ls_error *error) {
    const ls_job *job = feeder->execution->job;
    if (ls_is_state(name))
        return earlier_state(feeder, name, type, tensor, error);
    const ls_leaf *leaf = ls_leaf_of_feed(job, name);
    if (leaf)
        return ls_draw(job, leaf, feeder->step, leaf->type.dtype, tensor, &feeder->arena, error);
    const char *group = strcmp(name, "rates") == 0 ? "0" : ls_after_prefix(name, "rates/");
    const long number = group ? strtol(group, NULL, 10) : -1;
    if (number >= 0 && number <= job->optimizer.n_groups) {
        const ls_optimizer optimizer = ls_group_optimizer(job, (int)number);
        *tensor = (ls_tensor){{LS_F64, 1, {optimizer.n_rates}}, (void *)optimizer.rates};
        return true;
    }
    if (feeder->execution->masks && ls_after_prefix(name, LS_TRACE_FP8))
        return ls_step_gather(feeder->execution->masks, name, tensor, &feeder->arena, error);
    if (feeder->execution->masks)
        return recorded_mask(feeder, name, tensor, error);
    return ls_fail(error, LS_FAILED, "nothing feeds '%s'", name);
}

static bool find_global(ls_feeder *feeder, const char *name, const ls_type *type, ls_tensor *tensor,
                        ls_error *error) {
    const int place = ls_index_find(&feeder->places, name), count = (int)feeder->places.count;
    if (place >= 0) {
        *tensor = feeder->made[place];
        return true;
    }
    if (!make_global(feeder, name, type, tensor, error))
        return false;
    ls_tensor *made = ls_arena_grow(&feeder->arena, feeder->made, count, sizeof *made);
    if (!made || !ls_index_add(&feeder->places, name, count, &feeder->arena))
        return ls_out_of_memory(error);
    made[count] = *tensor;
    feeder->made = made;
    return true;
}

static bool overflows_here(const ls_feeder *feeder, const char *param, int rank) {
    const ls_job *job = feeder->execution->job;
    for (int i = 0; i < job->n_overflows; i++) {
        const ls_overflow *at = &job->overflows[i];
        if (at->step != feeder->step || strcmp(at->param, param) != 0)
            continue;
        int peer = ls_axis_peer(job, LS_MESH_PP, at->rank, ls_axis_index(job, LS_MESH_PP, rank));
        if (ls_find_leaf(job, param)->tp_axis < 0)
            peer = ls_axis_peer(job, LS_MESH_TP, peer, ls_axis_index(job, LS_MESH_TP, rank));
        if (peer == rank)
            return true;
    }
    return false;
}

static bool saved_state(ls_feeder *feeder, const char *name, int rank, const ls_type *type,
                        ls_tensor *part, ls_error *error) {
    if (!ls_step_gather_rank(feeder->saved, name, rank, part, &feeder->arena, error))
        return ls_fail_within(error, "in the checkpoint");
    return ls_same_type(&part->type, type) ||
           ls_fail(error, LS_FAILED, "the checkpoint's %s is not %s", name,
                   ls_type_text(type).text);
}

/* A parameter that starts as it is drawn, for the only rank, needs no copy on the host. */
static const ls_leaf *drawn_in_place(const ls_execution *execution, const char *name,
                                     const ls_type *type) {
    const bool earlier = (execution->from && execution->from->n_pieces > 0) || execution->or_from;
    const ls_leaf *leaf = ls_leaf_of_feed(execution->job, name);
    return leaf && leaf->role == LS_PARAM && !earlier && !execution->from_masters &&
                   ls_job_ranks(execution->job) == 1 && ls_same_type(&leaf->type, type)
               ? leaf
               : NULL;
}

bool ls_feed(ls_feeder *feeder, const ls_op *feed, int rank, ls_fed *fed, ls_error *error) {
    const ls_value *value = feed->outputs[0];
    const char *name = feed->args.name;
    const char *overflow = ls_after_prefix(name, "overflow/"),
               *saved = ls_after_prefix(name, "saved/");
    *fed = (ls_fed){value->type, ls_whole_region(&value->type), .job = feeder->execution->job};
    if (overflow)
        return filled(&fed->global, &value->type,
                      overflows_here(feeder, overflow, rank) ? -INFINITY : 0, &feeder->arena,
                      error);
    if (saved && feeder->saved)
        return saved_state(feeder, saved, rank, &value->type, &fed->global, error);

    fed->region = value->region;
    fed->leaf = drawn_in_place(feeder->execution, name, &value->type);
    if (fed->leaf)
        return true;
    const ls_type global = ls_global_type(&value->type, &value->region);
    if (!find_global(feeder, name, &global, &fed->global, error))
        return false;
    return ls_same_shape(&fed->global.type, &global) ||
           ls_fail(error, LS_FAILED, "%s is %s where %s is needed", name,
                   ls_type_text(&fed->global.type).text, ls_type_text(&global).text);
}

bool ls_lies_ready(const ls_fed *fed) {
    return !fed->leaf && ls_same_type(&fed->type, &fed->global.type);
}

const void *ls_read_fed(const ls_fed *fed, int64_t first, int64_t count, void *buffer) {
    if (ls_lies_ready(fed))
        return (char *)fed->global.data + (size_t)first * ls_dtype_size(fed->type.dtype);
    if (fed->leaf)
        ls_draw_range(fed->job, fed->leaf, 1, fed->type.dtype, first, count, buffer);
    else
        ls_read_region(buffer, &fed->type, first, count, &fed->global, &fed->region);
    return buffer;
}

void ls_feeder_reset(ls_feeder *feeder, int step) {
    ls_arena_free(&feeder->arena);
    *feeder = (ls_feeder){.execution = feeder->execution, .step = step};
}

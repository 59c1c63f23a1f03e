/* The optimizer pass: updates each parameter that has a gradient, and hands all parameters and
 * their state on to the next step. Under parallel.zero a rank keeps masters and state for its rows
 * of a parameter alone, updates those rows, and gathers the rest. Each of the optimizer's groups
 * has a schedule of its own, and all of them follow one count of updates. */
#include "reference/passes/partition.h"

typedef struct {
    ls_compilation *compilation;
    ls_value *skip;
    ls_value **rates; /* by group; NULL when nothing is updated */
} update_context;

/* Feeds state that has the shape and place of `model`. */
static ls_value *feed_like(ls_builder *builder, const char *name, const ls_value *model,
                           ls_dtype dtype) {
    ls_type type = model->type;
    type.dtype = dtype;
    return ls_placed_like(ls_emit_feed(builder, name, &type), model);
}

static ls_args optimizer_args(const ls_optimizer *optimizer) {
    if (optimizer->kind == LS_SGD)
        return (ls_args){.attrs.reals = {optimizer->weight_decay}};
    if (optimizer->kind == LS_MOMENTUM)
        return (ls_args){.attrs.reals = {optimizer->weight_decay, optimizer->momentum}};
    return (ls_args){.attrs.reals = {optimizer->weight_decay, optimizer->beta1, optimizer->beta2,
                                     optimizer->eps}};
}

/* Emits the update, with a last output of dtype `stored` where that differs from the weight's. */
static const ls_op *update(const update_context *stepper, const ls_leaf *leaf, ls_value *weight,
                           ls_value *gradient, ls_dtype stored) {
    enum { FIRST_STATE = 4 };
    ls_builder *builder = &stepper->compilation->builder;
    const ls_optimizer settings = ls_group_optimizer(stepper->compilation->job, leaf->group);
    const ls_optimizer *optimizer = &settings;
    const ls_dtype dtype = ls_compute_dtype(weight->type.dtype);
    const ls_state_slot *slots = ls_optimizer_state(optimizer->kind);

    ls_value *inputs[FIRST_STATE + LS_MAX_STATE_SLOTS] = {
        weight, gradient, stepper->rates[leaf->group], stepper->skip};
    ls_value **state = inputs + FIRST_STATE;
    int n_slots = 0;
    for (; slots[n_slots].name; n_slots++) {
        const char *name =
            ls_builder_text(builder, LS_TRACE_STATE "%s/%s", leaf->name, slots[n_slots].name);
        state[n_slots] = slots[n_slots].scalar ? ls_emit_feed(builder, name, &(ls_type){dtype})
                                               : feed_like(builder, name, weight, dtype);
    }
    ls_args args = optimizer_args(optimizer);
    args.name = leaf->name;
    args.attrs.ints[0] = stored != weight->type.dtype;
    args.result.dtype = stored;
    const ls_op *op = ls_emit_op(builder, ls_optimizer_names[optimizer->kind], inputs,
                                 FIRST_STATE + n_slots, &args);
    for (int i = 0; i < op->n_outputs; i++)
        ls_placed_like(op->outputs[i], i >= 1 && i <= n_slots ? state[i - 1] : weight);
    for (int i = 0; i < n_slots && ls_builder_ok(builder); i++)
        ls_emit_fetch(builder, state[i]->producer->args.name, op->outputs[1 + i]);
    return op;
}

static ls_value *gradient_of(const ls_compilation *compilation, const ls_leaf *leaf) {
    for (int i = 0; i < compilation->n_params; i++)
        if (compilation->gradients[i].leaf == leaf)
            return compilation->gradients[i].value;
    return NULL;
}

static void step_param(const update_context *stepper, const ls_leaf *leaf,
                       const ls_op *first_feed) {
    ls_compilation *compilation = stepper->compilation;
    ls_builder *builder = &compilation->builder;
    const ls_job *job = compilation->job;
    ls_emit_at_end(compilation, LS_UPDATE, first_feed);
    ls_value *param = ls_emit_copy(builder, first_feed, NULL)->outputs[0];
    const ls_dtype stored = param->type.dtype;

    const bool zero = job->parallel.zero && job->parallel.zero < 3 && param->type.ndim > 0;
    const ls_partition rows = ls_partition_of(compilation, LS_MESH_DP, param->type.shape[0]);
    ls_value owned = *param;
    if (zero)
        ls_narrow(&owned, 0, &rows);
    const char *weight_name = ls_builder_text(builder, LS_TRACE_WEIGHT "%s", leaf->name);
    ls_value *master = job->amp.master_weights && ls_is_half(stored)
                           ? feed_like(builder, weight_name, &owned, LS_F32)
                           : NULL;

    ls_value *gradient = stepper->rates ? gradient_of(compilation, leaf) : NULL;
    if (gradient) {
        if (zero && !(gradient->split & 1U << LS_MESH_DP))
            gradient = ls_emit_own_part(builder, gradient, 0, &rows);
        ls_value *weight = master ? master
                           : zero ? ls_emit_own_part(builder, param, 0, &rows)
                                  : param;
        const ls_op *op = update(stepper, leaf, weight, gradient, stored);
        if (!ls_builder_ok(builder))
            return;
        ls_value *updated = op->outputs[master ? op->n_outputs - 1 : 0];
        master = master ? op->outputs[0] : NULL;
        param = zero ? ls_emit_all_gather(compilation, updated, 0, &rows, param) : updated;
    }
    ls_emit_fetch(builder, weight_name, master ? master : param);
    ls_emit_fetch(builder, first_feed->args.name, param);
}

/* The schedule moves on only when the update is applied. */
static void start_update(update_context *stepper) {
    ls_compilation *compilation = stepper->compilation;
    ls_builder *builder = &compilation->builder;
    const ls_job *job = compilation->job;
    ls_emit_at_end(compilation, LS_UPDATE, NULL);
    stepper->skip =
        compilation->overflowed ? compilation->overflowed : ls_emit_scalar(builder, LS_F32, 0);
    stepper->rates = ls_builder_alloc(builder, job->optimizer.n_groups + 1, sizeof(ls_value *));
    ls_value *inputs[3] = {NULL, NULL, stepper->skip};
    for (int group = 0; stepper->rates && group <= job->optimizer.n_groups; group++) {
        const ls_type rates = {
            compilation->update_dtype, 1, {ls_group_optimizer(job, group).n_rates}};
        const char *name = group ? ls_builder_text(builder, "rates/%d", group) : "rates";
        inputs[0] = ls_emit_feed(builder, name, &rates);
        if (group == 0)
            inputs[1] = ls_emit_feed(builder, LS_TRACE_UPDATES, &(ls_type){LS_I64});
        const ls_op *schedule = ls_emit_op(builder, "schedule", inputs, LS_LENGTH(inputs), NULL);
        stepper->rates[group] = schedule->outputs[0];
        if (group == 0) {
            ls_emit_fetch(builder, LS_TRACE_LR, schedule->outputs[0]);
            ls_emit_fetch(builder, LS_TRACE_UPDATES, schedule->outputs[1]);
        }
    }
}

void ls_append_optimizer(ls_compilation *compilation) {
    const ls_job *job = compilation->job;
    ls_builder *builder = &compilation->builder;
    const ls_op **feeds = ls_builder_alloc(builder, job->n_leaves, sizeof(ls_op *));
    if (!feeds)
        return;
    LS_EACH_OP(op, builder->program) {
        const ls_leaf *leaf = ls_op_is(op, "feed") ? ls_leaf_of_feed(job, op->args.name) : NULL;
        if (leaf && leaf->role == LS_PARAM && !feeds[leaf - job->leaves])
            feeds[leaf - job->leaves] = op;
    }
    update_context stepper = {compilation};
    if (job->optimizer.kind != LS_NO_OPTIMIZER && !job->forward_only)
        start_update(&stepper);
    for (int i = 0; i < job->n_leaves && ls_builder_ok(builder); i++)
        if (feeds[i])
            step_param(&stepper, &job->leaves[i], feeds[i]);
}

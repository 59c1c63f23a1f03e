/* The update judge, from the gradients that the optimizer takes to the new weights. */
#include "harness/judge/update/formulas.h"
#include "harness/judge/update/update.h"

/* One parameter in one step. */
typedef struct {
    ls_updating *updating;
    const ls_leaf *leaf;
    ls_param_update update;
    ls_tensor tensors[LS_RULE_INPUTS];
} param_step;

static const char *state_name(ls_trace_check *check, const ls_leaf *leaf, const char *slot) {
    return ls_check_text(check, LS_TRACE_STATE "%s/%s", leaf->name, slot);
}

/* False if the run lacks the moment. */
static bool check_moment(param_step *step, const char *slot, bool second) {
    ls_updating *updating = step->updating;
    const char *name = state_name(updating->check, step->leaf, slot);
    const int input = second ? LS_OLD_SECOND : LS_OLD_FIRST;
    ls_tensor *after = &step->tensors[second ? LS_NEW_SECOND : LS_NEW_FIRST];
    if (!ls_find_before(updating, name, &step->leaf->type, &step->tensors[input]) ||
        !ls_find_now(updating, name, &step->leaf->type, after))
        return false;
    *(second ? &step->update.second_dtype : &step->update.first_dtype) = after->type.dtype;
    ls_rule rule = {"what the optimizer makes of its state and gradient",
                    second ? ls_second_moment : ls_first_moment,
                    &step->update,
                    {&step->tensors[LS_OLD_WEIGHT], &step->tensors[LS_GRADIENT]}};
    rule.inputs[input] = &step->tensors[input];
    ls_check_rule(updating, name, after, &rule);
    return true;
}

static void check_power(const param_step *step, const char *slot, double beta) {
    ls_trace_check *check = step->updating->check;
    const char *name = state_name(check, step->leaf, slot);
    ls_tensor power;
    if (!ls_step_find(&check->trace->steps[0], name) ||
        !ls_find_before(step->updating, name, &(ls_type){0}, &power))
        return;
    const double before = ls_tensor_get(&power, 0);
    ls_check_scalar(step->updating, name, before * beta, 3 * step->update.u * before,
                    "its last value times beta");
}

static void check_update(param_step *step, const char *name, const char *gradient) {
    ls_updating *updating = step->updating;
    ls_param_update *update = &step->update;
    const ls_optimizer *optimizer = update->optimizer;
    const ls_type *shape = &step->leaf->type;
    ls_tensor weight;
    if (!ls_find_before(updating, name, shape, &step->tensors[LS_OLD_WEIGHT]) ||
        !ls_find_now(updating, gradient, shape, &step->tensors[LS_GRADIENT]) ||
        !ls_find_now(updating, name, shape, &weight))
        return;
    update->weight_dtype = step->tensors[LS_OLD_WEIGHT].type.dtype;
    const ls_dtype compute = ls_compute_dtype(update->weight_dtype);
    update->u = ls_unit_roundoff(compute);
    update->lost = updating->check->backend->liberties.flushes_subnormals
                       ? ls_smallest_normal(compute)
                       : ls_ulp(compute, 0);
    update->narrow =
        updating->check->backend->policy.updates_in_weight_type && ls_is_half(update->weight_dtype);

    const bool adam = optimizer->kind == LS_ADAM || optimizer->kind == LS_ADAMW;
    if (optimizer->kind == LS_MOMENTUM && !check_moment(step, "velocity", false))
        return;
    if (adam) {
        if (!check_moment(step, "m", false) || !check_moment(step, "v", true))
            return;
        check_power(step, "beta1_power", optimizer->beta1);
        check_power(step, "beta2_power", optimizer->beta2);
    }
    ls_rule rule = {"what the optimizer makes of its weight and state",
                    adam ? ls_adam_weight : ls_descent_weight, update};
    for (int i = 0; i < LS_RULE_INPUTS; i++)
        rule.inputs[i] = step->tensors[i].data ? &step->tensors[i] : NULL;
    ls_check_rule(updating, name, &weight, &rule);
}

static void check_unchanged(ls_updating *updating, const ls_leaf *leaf, const char *name) {
    const ls_trace_check *check = updating->check;
    ls_tensor before;
    if (ls_step_find(&check->trace->steps[check->step - 1], name) &&
        ls_find_before(updating, name, NULL, &before))
        ls_check_copy(updating, name, &before,
                      leaf->frozen        ? "unchanged, though it is frozen"
                      : updating->skipped ? "unchanged, though the step was skipped"
                                          : "unchanged, though nothing updates it");
}

/* A restart can hand state back in another type than it was saved in. */
static void check_type_kept(ls_trace_check *check, const char *name) {
    const ls_piece *first = ls_step_find(&check->trace->steps[check->step - 1], name);
    LS_EACH_PIECE(piece, &check->trace->steps[check->step], name) {
        if (!first || piece->tensor.type.dtype == first->tensor.type.dtype)
            continue;
        ls_failure failure = ls_new_failure(
            "update", check->step, "%s is %s, but was %s in the step before", name,
            ls_dtype_name(piece->tensor.type.dtype), ls_dtype_name(first->tensor.type.dtype));
        snprintf(failure.tensor, sizeof failure.tensor, "%s", name);
        failure.rank = piece->rank;
        ls_verdict_fail(check->verdict, &failure);
    }
}

static void check_param(param_step *step) {
    ls_updating *updating = step->updating;
    ls_trace_check *check = updating->check;
    const ls_leaf *leaf = step->leaf;
    const ls_optimizer_kind kind = step->update.optimizer->kind;
    const char *name = ls_check_text(check, LS_TRACE_WEIGHT "%s", leaf->name);
    const char *stage = check->job->clip.kind == LS_NO_CLIP ? LS_TRACE_GRAD : LS_TRACE_CLIPPED_GRAD;
    const char *gradient = ls_check_text(check, "%s%s", stage, leaf->name);

    for (const ls_state_slot *slot = ls_optimizer_state(kind); slot->name; slot++)
        check_type_kept(check, state_name(check, leaf, slot->name));
    if (kind == LS_NO_OPTIMIZER || updating->skipped || leaf->frozen ||
        !ls_step_find(&check->trace->steps[check->step], gradient)) {
        check_unchanged(updating, leaf, name);
        for (const ls_state_slot *slot = ls_optimizer_state(kind); slot->name; slot++)
            check_unchanged(updating, leaf, state_name(check, leaf, slot->name));
    } else {
        check_update(step, name, gradient);
    }
    ls_arena_free(&updating->arena);
    ls_tensor weight;
    if (ls_find_now(updating, name, &leaf->type, &weight))
        ls_check_copy(updating, ls_check_text(check, LS_TRACE_PARAM "%s", leaf->name), &weight,
                      "its master weight, rounded");
    ls_arena_free(&updating->arena);
}

static double rate_after(const ls_optimizer *optimizer, int updates) {
    const int last = optimizer->n_rates - 1;
    return last < 0 ? 0 : optimizer->rates[updates < last ? updates : last];
}

void ls_check_optimizer(ls_updating *updating) {
    const ls_job *job = updating->check->job;
    const bool updates = !job->forward_only && job->optimizer.kind != LS_NO_OPTIMIZER;
    const bool applied = updates && !updating->skipped;
    if (updates)
        ls_check_scalar(updating, LS_TRACE_UPDATES, updating->updates + applied, 0,
                        "the number of updates that were applied");
    if (applied) {
        const double rate = rate_after(&job->optimizer, updating->updates);
        ls_check_scalar(updating, LS_TRACE_LR, rate, 2 * ls_unit_roundoff(LS_F32) * rate,
                        "the schedule's rate for this update");
    }
    for (const ls_leaf *leaf = job->leaves; leaf < job->leaves + job->n_leaves; leaf++) {
        if (leaf->role != LS_PARAM)
            continue;
        const ls_optimizer own = updates ? ls_group_optimizer(job, leaf->group) : (ls_optimizer){0};
        const ls_param_update update = {&own, updating->updates + 1,
                                        rate_after(&own, updating->updates),
                                        own.kind == LS_ADAMW ? 0 : own.weight_decay};
        check_param(&(param_step){updating, leaf, update});
    }
    updating->updates += applied;
}

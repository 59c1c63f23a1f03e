/* The update judge, from the gradients that the optimizer takes to the new weights. With u the unit
 * roundoff of the arithmetic, each result may be off by 8u times the size of its terms. Under
 * the policy updates_in_weight_type a 16-bit update may also round each of its scalars and products
 * to 16 bits. Those roundings are counted one by one, since 8u of a 16-bit weight would exceed the
 * update itself. */
#include "harness/judge/update/update.h"
#include "reference/number/round.h"

#include <math.h>

typedef struct {
    ls_updating *updating;
    const ls_optimizer *optimizer;
    const ls_leaf *leaf;
    double rate, u;
    double decay; /* added to the gradient, times the weight */
    bool narrow;  /* each operation may round to the weight's 16-bit type */
    ls_values weight, gradient;
} param_step;

static double narrow_rounding(const param_step *step, double x) {
    return step->narrow ? ls_ulp(step->weight.type.dtype, fabs(x)) / 2 : 0;
}

/* The error of scalar * x from rounding the scalar, and then the product. */
static double narrow_product(const param_step *step, double scalar, double x) {
    const double error = narrow_rounding(step, scalar) * fabs(x);
    return step->narrow && scalar != 1 ? error + narrow_rounding(step, fabs(scalar * x) + error)
                                       : 0;
}

static const char *state_name(ls_trace_check *check, const ls_leaf *leaf, const char *slot) {
    return ls_check_text(check, LS_TRACE_STATE "%s/%s", leaf->name, slot);
}

static double gradient_at(const param_step *step, int64_t i) {
    return step->gradient.x[i] + (step->decay != 0 ? step->decay * step->weight.x[i] : 0);
}

static double gradient_size(const param_step *step, int64_t i) {
    return fabs(step->gradient.x[i]) +
           (step->decay != 0 ? step->decay * fabs(step->weight.x[i]) : 0);
}

/* The error of the gradient from adding the decay to it in 16 bits. */
static double narrow_gradient(const param_step *step, int64_t i) {
    if (!step->narrow || step->decay == 0)
        return 0;
    const double error = narrow_product(step, step->decay, step->weight.x[i]);
    return error + narrow_rounding(step, fabs(gradient_at(step, i)) + error);
}

/* Checks state' = keep * state + take * g, or g squared. `got.x` is NULL if the run lacks it. */
static ls_expected check_moment(const param_step *step, const char *slot, double keep, double take,
                                bool squared) {
    ls_trace_check *check = step->updating->check;
    const char *name = state_name(check, step->leaf, slot);
    const ls_values before = ls_read_traced(check, check->step - 1, name, &step->leaf->type);
    ls_expected after;
    if (!before.x || !ls_expect(step->updating, name, &step->leaf->type, &after))
        return (ls_expected){0};
    const double weight = fmax(keep, 1);
    for (int64_t i = 0; i < before.count; i++) {
        const double g = gradient_at(step, i), size = gradient_size(step, i);
        after.want[i] = keep * before.x[i] + take * (squared ? g * g : g);
        after.slack[i] =
            8 * step->u * (weight * fabs(before.x[i]) + (squared ? size * size : size));
        if (step->narrow) {
            const double off = narrow_gradient(step, i), most = fabs(g) + off;
            after.slack[i] += narrow_product(step, keep, before.x[i]) +
                              narrow_product(step, take, squared ? most * most : most) +
                              take * (squared ? most * most - g * g : off);
        }
    }
    ls_check_expected(step->updating, &after, "what the optimizer makes of its state and gradient");
    return after;
}

static void check_power(const param_step *step, const char *slot, double beta) {
    ls_trace_check *check = step->updating->check;
    const char *name = state_name(check, step->leaf, slot);
    if (!ls_step_find(&check->trace->steps[0], name))
        return;
    const double *before = ls_read_traced(check, check->step - 1, name, &(ls_type){0}).x;
    if (before)
        ls_check_scalar(step->updating, name, *before * beta, 3 * step->u * *before,
                        "its last value times beta");
}

/* A moment that has left its type's normal range may have been used before it was stored. */
static double before_storing(const ls_expected *moment, int64_t i) {
    const double x = moment->got.x[i];
    return isinf(x) || fabs(x) < ls_smallest_normal(moment->got.type.dtype) ? moment->want[i] : x;
}

static bool expect_adam(const param_step *step, const ls_expected *weight) {
    const ls_optimizer *adam = step->optimizer;
    const ls_expected m = check_moment(step, "m", adam->beta1, 1 - adam->beta1, false);
    const ls_expected v = check_moment(step, "v", adam->beta2, 1 - adam->beta2, true);
    if (!m.got.x || !v.got.x)
        return false;
    check_power(step, "beta1_power", adam->beta1);
    check_power(step, "beta2_power", adam->beta2);

    const int t = step->updating->updates + 1;
    const double rate = step->rate / (1 - pow(adam->beta1, t)),
                 root = sqrt(1 - pow(adam->beta2, t));
    const double kept = 1 - (adam->kind == LS_ADAMW ? step->rate * adam->weight_decay : 0);
    /* 1 - beta^t magnifies the rounding of beta. */
    const double roundings = 16 + 2 / (1 - adam->beta1) + 2 / (1 - adam->beta2);
    for (int64_t i = 0; i < weight->got.count; i++) {
        const double start = step->weight.x[i] * kept, moved = start - weight->got.x[i];
        /* In f16 the usual eps is 0, and a v that has underflowed leaves nothing beside it. */
        const double denominator = sqrt(v.got.x[i]) / root + adam->eps;
        double change =
            rate * m.got.x[i] /
            (step->narrow ? ls_round(step->weight.type.dtype, denominator) : denominator);
        if (!isnormal((float)m.got.x[i]) || !isnormal((float)v.got.x[i])) {
            const double other =
                rate * before_storing(&m, i) / (sqrt(before_storing(&v, i)) / root + adam->eps);
            if (isfinite(moved) && isfinite(other) &&
                !(fabs(moved - change) <= fabs(moved - other)))
                change = other;
        }
        weight->want[i] = start - change;
        weight->slack[i] = step->u * (8 * fabs(step->weight.x[i]) + roundings * fabs(change));
        if (step->narrow) /* three operations and two scalars, the rounding above, the quotient */
            weight->slack[i] += 7 * ls_unit_roundoff(step->weight.type.dtype) * fabs(change) +
                                narrow_product(step, rate, rate != 0 ? change / rate : 0) +
                                narrow_product(step, kept, step->weight.x[i]);
    }
    return true;
}

static bool expect_descent(const param_step *step, const ls_expected *weight) {
    const double *velocity = NULL;
    if (step->optimizer->kind == LS_MOMENTUM) {
        velocity = check_moment(step, "velocity", step->optimizer->momentum, 1, false).got.x;
        if (!velocity)
            return false;
    }
    for (int64_t i = 0; i < weight->got.count; i++) {
        const double direction = velocity ? velocity[i] : gradient_at(step, i);
        const double size = velocity ? fabs(velocity[i]) : gradient_size(step, i);
        weight->want[i] = step->weight.x[i] - step->rate * direction;
        weight->slack[i] = 8 * step->u * (fabs(step->weight.x[i]) + step->rate * size);
        if (step->narrow) {
            const double off = velocity ? 0 : narrow_gradient(step, i);
            weight->slack[i] +=
                narrow_product(step, step->rate, fabs(direction) + off) + step->rate * off;
        }
    }
    return true;
}

static void check_unchanged(ls_updating *updating, const char *name) {
    ls_trace_check *check = updating->check;
    if (!ls_step_find(&check->trace->steps[check->step - 1], name))
        return;
    const ls_values before = ls_read_traced(check, check->step - 1, name, NULL);
    ls_check_copy(updating, name, &before,
                  updating->skipped ? "unchanged, though the step was skipped"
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
    const char *name = ls_check_text(check, LS_TRACE_WEIGHT "%s", leaf->name);
    const char *stage = check->job->clip.kind == LS_NO_CLIP ? "grad" : "clipped_grad";
    const char *gradient = ls_check_text(check, "%s/%s", stage, leaf->name);

    for (const ls_state_slot *slot = ls_optimizer_state(step->optimizer->kind); slot->name; slot++)
        check_type_kept(check, state_name(check, leaf, slot->name));
    if (step->optimizer->kind == LS_NO_OPTIMIZER || updating->skipped ||
        !ls_step_find(&check->trace->steps[check->step], gradient)) {
        check_unchanged(updating, name);
        for (const ls_state_slot *slot = ls_optimizer_state(step->optimizer->kind); slot->name;
             slot++)
            check_unchanged(updating, state_name(check, leaf, slot->name));
    } else {
        step->weight = ls_read_traced(check, check->step - 1, name, &leaf->type);
        step->gradient = ls_read_traced(check, check->step, gradient, &leaf->type);
        step->u = ls_unit_roundoff(ls_compute_dtype(step->weight.type.dtype));
        step->narrow =
            check->backend->policy.updates_in_weight_type && ls_is_half(step->weight.type.dtype);
        const bool adam = step->optimizer->kind == LS_ADAM || step->optimizer->kind == LS_ADAMW;
        ls_expected weight;
        if (step->weight.x && step->gradient.x && ls_expect(updating, name, &leaf->type, &weight) &&
            (adam ? expect_adam(step, &weight) : expect_descent(step, &weight)))
            ls_check_expected(updating, &weight,
                              "what the optimizer makes of its weight and state");
    }
    const ls_values after = ls_read_traced(check, check->step, name, &leaf->type);
    ls_check_copy(updating, ls_check_text(check, LS_TRACE_PARAM "%s", leaf->name), &after,
                  "its master weight, rounded");
}

void ls_check_optimizer(ls_updating *updating) {
    const ls_job *job = updating->check->job;
    const ls_optimizer *optimizer = job->forward_only ? &(ls_optimizer){0} : &job->optimizer;
    param_step step = {updating, optimizer,
                       .decay = optimizer->kind == LS_ADAMW ? 0 : optimizer->weight_decay};
    const bool applied = optimizer->kind != LS_NO_OPTIMIZER && !updating->skipped;
    if (optimizer->kind != LS_NO_OPTIMIZER)
        ls_check_scalar(updating, LS_TRACE_UPDATES, updating->updates + applied, 0,
                        "the number of updates that were applied");
    if (applied) {
        const int last = optimizer->n_rates - 1;
        step.rate = optimizer->rates[updating->updates < last ? updating->updates : last];
        ls_check_scalar(updating, LS_TRACE_LR, step.rate, 2 * ls_unit_roundoff(LS_F32) * step.rate,
                        "the schedule's rate for this update");
    }
    for (step.leaf = job->leaves; step.leaf < job->leaves + job->n_leaves; step.leaf++)
        if (step.leaf->role == LS_PARAM)
            check_param(&step);
    updating->updates += applied;
}

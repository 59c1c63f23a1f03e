/* The optimizers, written out anew: no formula here comes from the op table. With u the unit
 * roundoff of the arithmetic, each result may be off by 8u times the size of its terms. A new
 * weight is judged from the run's own new moments, so that errors do not add up.
 *
 * Under the policy updates_in_weight_type a 16-bit update may also round each of its scalars and
 * products to 16 bits. Those roundings are counted one by one, since 8u of a 16-bit weight would
 * exceed the update itself. */
#include "harness/judge/update/formulas.h"

#include "reference/number/round.h"

#include <math.h>

static double narrow_rounding(const ls_param_update *update, double x) {
    return ls_ulp(update->weight_dtype, fabs(x)) / 2;
}

/* The error of scalar * x from rounding the scalar, and then the product. */
static double narrow_product(const ls_param_update *update, double scalar, double x) {
    const double error = narrow_rounding(update, scalar) * fabs(x);
    return scalar != 1 ? error + narrow_rounding(update, fabs(scalar * x) + error) : 0;
}

/* The size from which a term may overflow, a few roundings short of the largest number. */
static double overflow_size(const ls_param_update *update) {
    return ls_largest(ls_compute_dtype(update->weight_dtype)) * (1 - 8 * update->u);
}

/* With the decay added. */
typedef struct {
    double value, size;
    double narrow_error; /* from adding the decay in 16 bits */
} gradient;

static inline gradient gradient_at(const ls_param_update *update, const ls_rule_tile *tile,
                                   int64_t i) {
    const double g = tile->x[LS_GRADIENT][i], w = tile->x[LS_OLD_WEIGHT][i];
    if (update->decay == 0)
        return (gradient){g, fabs(g)};
    gradient decayed = {g + update->decay * w, fabs(g) + update->decay * fabs(w)};
    if (update->narrow) {
        const double error = narrow_product(update, update->decay, w);
        decayed.narrow_error = error + narrow_rounding(update, fabs(decayed.value) + error);
    }
    return decayed;
}

/* new = keep * old + take * g, or g squared. */
typedef struct {
    double keep, take;
    bool squared;
} moment;

static moment moment_of(const ls_optimizer *optimizer, bool second) {
    if (optimizer->kind == LS_MOMENTUM)
        return (moment){optimizer->momentum, 1};
    const double beta = second ? optimizer->beta2 : optimizer->beta1;
    return (moment){beta, 1 - beta, second};
}

static double new_moment(moment kind, double old, double g) {
    return kind.keep * old + kind.take * (kind.squared ? g * g : g);
}

static void expect_moment(const ls_param_update *update, ls_rule_tile *tile, bool second) {
    const moment kind = moment_of(update->optimizer, second);
    const double huge = overflow_size(update);
    const double *old = tile->x[second ? LS_OLD_SECOND : LS_OLD_FIRST],
                 most_kept = fmax(kind.keep, 1);
    for (int64_t i = 0; i < tile->count; i++) {
        const gradient g = gradient_at(update, tile, i);
        tile->want[i] = new_moment(kind, old[i], g.value);
        tile->slack[i] =
            8 * update->u * (most_kept * fabs(old[i]) + (second ? g.size * g.size : g.size));
        if (update->narrow) {
            const double most = fabs(g.value) + g.narrow_error;
            tile->slack[i] +=
                narrow_product(update, kind.keep, old[i]) +
                narrow_product(update, kind.take, second ? most * most : most) +
                kind.take * (second ? most * most - g.value * g.value : g.narrow_error);
        }
        if (kind.keep * fabs(old[i]) > huge || (second ? g.size * g.size : g.size) > huge)
            tile->slack[i] *= -1;
    }
}

void ls_first_moment(const void *update, ls_rule_tile *tile) {
    expect_moment(update, tile, false);
}

void ls_second_moment(const void *update, ls_rule_tile *tile) {
    expect_moment(update, tile, true);
}

/* A moment that has left its type's normal range may have been used before it was stored. */
static double before_storing(const ls_param_update *update, const ls_rule_tile *tile, int64_t i,
                             bool second) {
    const double stored = tile->x[second ? LS_NEW_SECOND : LS_NEW_FIRST][i];
    const ls_dtype dtype = second ? update->second_dtype : update->first_dtype;
    if (!isinf(stored) && !(fabs(stored) < ls_smallest_normal(dtype)))
        return stored;
    return new_moment(moment_of(update->optimizer, second),
                      tile->x[second ? LS_OLD_SECOND : LS_OLD_FIRST][i],
                      gradient_at(update, tile, i).value);
}

/* The error of rate * m / denominator from underflow. The product or the quotient may come first
 * and underflow, and the rest then magnifies the loss. So does the root, if v is corrected before
 * it. */
static double underflow_slack(const ls_param_update *update, double m, double v, double correction,
                              double root) {
    const ls_dtype compute = ls_compute_dtype(update->weight_dtype);
    const double eps = update->optimizer->eps, denominator = sqrt(v) / root + eps;
    const double least = sqrt(fmax(0, v / (root * root) - ls_ulp(compute, 0) / 2)) + eps;
    const double slack = update->lost * correction * (1 / denominator + update->rate) +
                         fabs(update->rate * correction * m) * fmax(0, 1 / least - 1 / denominator);
    return isfinite(slack) ? slack : 0;
}

void ls_adam_weight(const void *context, ls_rule_tile *tile) {
    const ls_param_update *update = context;
    const ls_optimizer *adam = update->optimizer;
    const double bias = 1 - pow(adam->beta1, update->number), rate = update->rate / bias,
                 root = sqrt(1 - pow(adam->beta2, update->number));
    const double shrink = adam->kind == LS_ADAMW ? update->rate * adam->weight_decay : 0;
    const double normal = ls_smallest_normal(ls_compute_dtype(update->weight_dtype));
    const double huge = overflow_size(update);
    /* 1 - beta^t magnifies the rounding of beta. */
    const double roundings = 16 + 2 / (1 - adam->beta1) + 2 / (1 - adam->beta2);
    for (int64_t i = 0; i < tile->count; i++) {
        const double w = tile->x[LS_OLD_WEIGHT][i], m = tile->x[LS_NEW_FIRST][i],
                     v = tile->x[LS_NEW_SECOND][i];
        const double start = w * (1 - shrink), moved = start - tile->got[i];
        /* In f16 the usual eps is 0, and a v that has underflowed leaves nothing beside it. */
        const double denominator = sqrt(v) / root + adam->eps;
        double change =
            rate * m / (update->narrow ? ls_round(update->weight_dtype, denominator) : denominator);
        if (!isnormal((float)m) || !isnormal((float)v)) {
            const double other = rate * before_storing(update, tile, i, false) /
                                 (sqrt(before_storing(update, tile, i, true)) / root + adam->eps);
            if (isfinite(moved) && isfinite(other) &&
                !(fabs(moved - change) <= fabs(moved - other)))
                change = other;
        }
        tile->want[i] = start - change;
        tile->slack[i] = update->u * (8 * fabs(w) * (1 + shrink) + roundings * fabs(change));
        if (m != 0 &&
            (fabs(m * update->rate) < normal || fabs(m) < normal * denominator || v < normal))
            tile->slack[i] += underflow_slack(update, m, v, 1 / bias, root);
        if (update->narrow) /* three operations and two scalars, the rounding above, the quotient */
            tile->slack[i] += 7 * ls_unit_roundoff(update->weight_dtype) * fabs(change) +
                              narrow_product(update, rate, rate != 0 ? change / rate : 0) +
                              narrow_product(update, 1 - shrink, w);
        if (fabs(w) * shrink > huge || fabs(rate * m) > huge || fabs(m) > huge * denominator ||
            fabs(change) > huge)
            tile->slack[i] *= -1;
    }
}

void ls_descent_weight(const void *context, ls_rule_tile *tile) {
    const ls_param_update *update = context;
    const double rate = update->rate, *velocity = tile->x[LS_NEW_FIRST];
    const double underflow = rate * update->lost; /* of the decayed gradient */
    const double huge = overflow_size(update);
    for (int64_t i = 0; i < tile->count; i++) {
        const double w = tile->x[LS_OLD_WEIGHT][i];
        const gradient g = update->optimizer->kind == LS_MOMENTUM
                               ? (gradient){velocity[i], fabs(velocity[i])}
                               : gradient_at(update, tile, i);
        tile->want[i] = w - rate * g.value;
        tile->slack[i] = 8 * update->u * (fabs(w) + rate * g.size) + underflow;
        if (update->narrow)
            tile->slack[i] += narrow_product(update, rate, fabs(g.value) + g.narrow_error) +
                              rate * g.narrow_error;
        if (g.size > huge || rate * g.size > huge)
            tile->slack[i] *= -1;
    }
}

/* The optimizers. They share their first four inputs; the rest are state, and come back changed.
 *
 * Each rule is a chain of steps y = a * y + b * x. A quantity carries its slack through the chain:
 * a step scales the slacks of y and x as it does their values, and adds its own roundings. Errors
 * thus follow the sizes of the terms, and hold where a gradient cancels a weight or a moment. */
#include "reference/ops/family.h"

enum { WEIGHT, GRADIENT, RATE, SKIP, STATE, POWERS = STATE + 2 };
enum { WEIGHT_DECAY, BETA1, BETA2, EPS, MOMENTUM = BETA1 };

/* Input STATE + i comes back as output 1 + i. */
static bool infer_optimizer(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *inputs = signature->inputs, *w = &inputs[WEIGHT], *g = &inputs[GRADIENT];
    const ls_args *args = signature->args;
    ls_dtype compute = ls_compute_dtype(w->dtype);
    if (!ls_expect_float(w, "the weight", error) || !ls_expect_float(g, "the gradient", error) ||
        !ls_expect_type(g, ls_with_dtype(*w, g->dtype), "the gradient", error) ||
        !ls_expect_wide_scalar(&inputs[RATE], "lr", error) ||
        !ls_expect_type(&inputs[SKIP], ls_scalar_type(LS_F32), "skip", error) ||
        !ls_expect_flag(args->attrs.ints[0], "multi_precision", error))
        return false;
    ls_yield(outputs, *w);
    for (int i = STATE; i < signature->n_inputs; i++) {
        ls_type state = i < POWERS ? ls_with_dtype(*w, compute) : ls_scalar_type(compute);
        if (!ls_expect_type(&inputs[i], state, i < POWERS ? "the state" : "a beta's power", error))
            return false;
        ls_yield(outputs, state);
    }
    if (!args->attrs.ints[0])
        return true;
    if (w->dtype != LS_F32 || !ls_is_half(args->result.dtype))
        return ls_fail(error, LS_INVALID,
                       "multi_precision needs an f32 master and a 16-bit parameter, not %s and %s",
                       ls_dtype_name(w->dtype), ls_dtype_name(args->result.dtype));
    return ls_yield(outputs, ls_with_dtype(*w, args->result.dtype));
}

/* Exact values, and their slack as a size. The reach covers all that they were made from. */
typedef struct {
    double value[LS_TILE], slack[LS_TILE], reach[LS_TILE];
} quantity;

typedef struct {
    int64_t count;
    double lr;
    quantity w, g, state[2];
} update;

typedef void rule(const ls_kernel *kernel, update *tile);

static void load_quantity(const ls_kernel *kernel, int input, int64_t first, int64_t count,
                          quantity *x) {
    ls_load(kernel, input, first, count, x->value);
    /* A device first rounds an f64 gradient to the compute type. */
    bool narrowed = kernel->inputs[input].type.dtype == LS_F64 && kernel->compute != LS_F64;
    for (int64_t i = 0; kernel->wants_slack && i < count; i++) {
        x->reach[i] = fabs(x->value[i]);
        x->slack[i] = narrowed ? kernel->unit * x->reach[i] + kernel->underflow : 0;
    }
}

/* y = a * y + b * x. Each factor may have been rounded, as may the products and the sum. */
static void combine(const ls_kernel *kernel, int64_t count, double a, quantity *y, double b,
                    const quantity *x) {
    double error = kernel->wants_slack ? ls_roundings(kernel, 4) : 0;
    for (int64_t i = 0; kernel->wants_slack && i < count; i++) {
        /* With a = 1 the product a * y is exact, and only the sum rounds. */
        double own = a == 1 ? kernel->unit : error;
        y->slack[i] = own * fabs(y->value[i]) * ls_reach(a) + error * fabs(b * x->value[i]) +
                      (fabs(a) * y->slack[i] + fabs(b) * x->slack[i]) * (1 + error) +
                      2 * kernel->underflow;
        y->reach[i] = ls_reach(a) * y->reach[i] + ls_reach(b) * x->reach[i];
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        y->value[i] = a * y->value[i] + b * x->value[i];
}

static void add_decay(const ls_kernel *kernel, update *tile) {
    if (kernel->attrs->reals[WEIGHT_DECAY] != 0)
        combine(kernel, tile->count, 1, &tile->g, ls_real_attr(kernel, WEIGHT_DECAY), &tile->w);
}

static void sgd_rule(const ls_kernel *kernel, update *tile) {
    add_decay(kernel, tile);
    combine(kernel, tile->count, 1, &tile->w, -tile->lr, &tile->g);
}

static void momentum_rule(const ls_kernel *kernel, update *tile) {
    add_decay(kernel, tile);
    combine(kernel, tile->count, ls_real_attr(kernel, MOMENTUM), tile->state, 1, &tile->g);
    combine(kernel, tile->count, 1, &tile->w, -tile->lr, tile->state);
}

static void square(const ls_kernel *kernel, int64_t count, quantity *x) {
    for (int64_t i = 0; kernel->wants_slack && i < count; i++) {
        double size = fabs(x->value[i]);
        x->slack[i] = x->slack[i] * (2 * size + x->slack[i]) + kernel->unit * size * size;
        x->reach[i] *= ls_reach(x->reach[i]);
    }
    for (int64_t i = 0; i < count; i++)
        x->value[i] *= x->value[i];
}

/* Sets `direction` to m / (sqrt(v) / sqrt(1 - beta2_power) + eps). */
static void adam_direction(const ls_kernel *kernel, int64_t count, const quantity *m,
                           const quantity *v, quantity *direction) {
    double eps = ls_real_attr(kernel, EPS), root = sqrt(1 - ls_load_one(kernel, POWERS + 1, 0));
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        direction->value[i] = m->value[i] / (sqrt(v->value[i]) / root + eps);
    double error = kernel->wants_slack ? ls_roundings(kernel, 6) : 0;
    for (int64_t i = 0; kernel->wants_slack && i < count; i++) {
        double size = sqrt(v->value[i]), divisor = size / root + eps;
        double moved = fmin(v->slack[i] / size, sqrt(v->slack[i])) / root + error * divisor;
        double least = fmax(divisor - moved, eps);
        /* Where v overflows, the quotient is 0. */
        double lost = ls_overflows(kernel, v->reach[i]) ? 1 : moved / least;
        direction->slack[i] = m->slack[i] / least + fabs(direction->value[i]) * (lost + error) +
                              kernel->underflow * ls_reach(1 / least);
        direction->reach[i] = m->reach[i] * ls_reach(1 / least);
    }
}

static void adam_step(const ls_kernel *kernel, update *tile, double kept) {
    double beta1 = ls_real_attr(kernel, BETA1), beta2 = ls_real_attr(kernel, BETA2);
    double rate = tile->lr / (1 - ls_load_one(kernel, POWERS, 0));
    quantity *m = &tile->state[0], *v = &tile->state[1], *spare = &tile->g;
    combine(kernel, tile->count, beta1, m, 1 - beta1, &tile->g);
    square(kernel, tile->count, spare);
    combine(kernel, tile->count, beta2, v, 1 - beta2, spare);
    adam_direction(kernel, tile->count, m, v, spare);
    combine(kernel, tile->count, kept, &tile->w, -rate, spare);
}

static void adam_rule(const ls_kernel *kernel, update *tile) {
    add_decay(kernel, tile);
    adam_step(kernel, tile, 1);
}

static void adamw_rule(const ls_kernel *kernel, update *tile) {
    adam_step(kernel, tile, 1 - tile->lr * ls_real_attr(kernel, WEIGHT_DECAY));
}

static void store_quantity(ls_task *task, int output, int64_t first, int64_t count, quantity *x,
                           bool is_skipped) {
    const ls_kernel *kernel = task->kernel;
    for (int64_t i = 0; kernel->wants_slack && i < count; i++)
        x->slack[i] = ls_unless_overflow(kernel, x->slack[i], x->reach[i]);
    ls_store(task, output, first, count, x->value, is_skipped ? NULL : x->slack);
}

/* The 16-bit parameter is the nearest rounding of the master as stored, whoever stored it. */
static void store_parameter(ls_task *task, int64_t first, int64_t count) {
    const ls_kernel *kernel = task->kernel;
    int last = kernel->n_outputs - 1;
    double master[LS_TILE];
    uint16_t parameter[LS_TILE];
    ls_decode(master, ls_address(&kernel->outputs[0], first), LS_F32, count);
    ls_encode(parameter, kernel->outputs[last].type.dtype, master, count);
    ls_store_bits(task, last, first, count, parameter);
}

static void update_tile(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    int64_t first = index * LS_TILE;
    int64_t count = ls_block_length(ls_elements(&kernel->inputs[WEIGHT].type), first, LS_TILE);
    int n_states = (kernel->n_inputs < POWERS ? kernel->n_inputs : POWERS) - STATE;
    bool is_skipped = ls_load_one(kernel, SKIP, 0) != 0;
    update tile;
    tile.count = count;
    tile.lr = ls_load_one(kernel, RATE, 0);
    load_quantity(kernel, WEIGHT, first, count, &tile.w);
    load_quantity(kernel, GRADIENT, first, count, &tile.g);
    for (int i = 0; i < n_states; i++)
        load_quantity(kernel, STATE + i, first, count, &tile.state[i]);
    if (!is_skipped)
        (*(rule **)task->context)(kernel, &tile);
    store_quantity(task, 0, first, count, &tile.w, is_skipped);
    for (int i = 0; i < n_states; i++)
        store_quantity(task, 1 + i, first, count, &tile.state[i], is_skipped);
    if (kernel->attrs->ints[0])
        store_parameter(task, first, count);
}

static bool run_rule(ls_kernel *kernel, rule *apply, ls_error *error) {
    bool is_skipped = ls_load_one(kernel, SKIP, 0) != 0;
    for (int i = 0; POWERS + i < kernel->n_inputs; i++) {
        double beta = is_skipped ? 1 : ls_real_attr(kernel, BETA1 + i);
        ls_store_scalar(kernel, 1 + POWERS - STATE + i, ls_load_one(kernel, POWERS + i, 0) * beta,
                        NULL);
    }
    return ls_run_tiles(kernel, update_tile, ls_elements(&kernel->inputs[WEIGHT].type), &apply,
                        error);
}

static bool sgd_kernel(ls_kernel *kernel, ls_error *error) {
    return run_rule(kernel, sgd_rule, error);
}

static bool momentum_kernel(ls_kernel *kernel, ls_error *error) {
    return run_rule(kernel, momentum_rule, error);
}

static bool adam_kernel(ls_kernel *kernel, ls_error *error) {
    return run_rule(kernel, adam_rule, error);
}

static bool adamw_kernel(ls_kernel *kernel, ls_error *error) {
    return run_rule(kernel, adamw_rule, error);
}

static void offer_update(ls_sampler *sampler, ls_type w, ls_dtype gradient, bool skip,
                         ls_args args) {
    static const double settings[] = {[BETA1] = 0.9, [BETA2] = 0.999, [EPS] = 1e-8};
    ls_dtype compute = ls_compute_dtype(w.dtype);
    ls_type state = ls_with_dtype(w, compute), scalar = ls_scalar_type(compute);
    for (int i = BETA1; i <= EPS && sampler->def->reals[i]; i++)
        if (args.attrs.reals[i] == 0)
            args.attrs.reals[i] = settings[i];
    ls_sample_input inputs[] = {
        {w},
        {ls_with_dtype(w, gradient)},
        {scalar, LS_DRAW_SETTING, 0.001, 0.5},
        {ls_scalar_type(LS_F32), LS_DRAW_WHOLE, skip, skip},
        {state},
        {state, LS_DRAW_SIZE},
        {scalar, LS_DRAW_SETTING, 0.01, 0.9},
        {scalar, LS_DRAW_SETTING, 0.5, 0.999},
    };
    ls_offer(sampler, &args, inputs, sampler->def->min_inputs);
}

static void sample_optimizer(ls_sampler *sampler) {
    ls_dtype dtype = sampler->dtype;
    ls_args args = {0};
    ls_type w;
    for (int i = 0; ls_sample_shape(sampler, i, &w); i++) {
        args.attrs.reals[WEIGHT_DECAY] = i % 2 ? 0 : 0.1;
        offer_update(sampler, w, dtype, false, args);
    }
    w = LS_TYPE(dtype, ls_length_or(sampler, 0, 3), ls_length_or(sampler, 1, 43));
    offer_update(sampler, w, dtype, true, args);
    if (sampler->def->reals[EPS]) /* an eps large enough to show where it is added */
        offer_update(sampler, w, dtype, false, (ls_args){.attrs.reals = {0.01, 0.78, 0.836, 0.25}});
    if (!ls_is_half(dtype))
        return;
    offer_update(sampler, w, LS_F32, false, args);
    args.attrs.ints[0] = 1;
    args.result.dtype = dtype;
    w.dtype = LS_F32;
    offer_update(sampler, w, dtype, false, args);
    offer_update(sampler, w, LS_F32, false, args);
    offer_update(sampler, w, dtype, true, args);
}

#define OPTIMIZER(op, count)                                                                       \
    .name = #op, .ints = {"multi_precision"}, LS_INPUTS(count), .flags = LS_OP_OPTIMIZER,          \
    .infer = infer_optimizer, .kernel = op##_kernel, .sample = sample_optimizer
#define ADAM(op)                                                                                   \
    OPTIMIZER(op, 8), .reals = {"weight_decay", "beta1", "beta2", "eps"},                          \
                      .signature = "w, g, lr, skip, m, v, beta1_power, beta2_power -> w, m, v, "   \
                                   "beta1_power, beta2_power [, parameter]"

static const ls_op_def ops[] = {
    {OPTIMIZER(sgd, 4), .signature = "w, g, lr, skip -> w [, parameter]",
     .meaning = "`g += weight_decay * w`, unless weight_decay is 0; then `w -= lr * g`.\n\n"
                "In every optimizer w has dtype T, g any floating dtype and w's shape, and all "
                "state dtype C. lr is a scalar of f32 or f64, and skip of f32. If skip is not 0, "
                "every output equals its input. With `multi_precision`, w is an f32 master and "
                "there is a last output, parameter: the new w, as stored, rounded to 16 bits.",
     .reals = {"weight_decay"}},
    {OPTIMIZER(momentum, 5), .signature = "w, g, lr, skip, velocity -> w, velocity [, parameter]",
     .meaning = "Decay as in `sgd`; `velocity = momentum * velocity + g`; `w -= lr * velocity`.",
     .reals = {"weight_decay", "momentum"}},
    {ADAM(adam),
     .meaning = "Decay as in `sgd`; then, in order:\n\n"
                "1. `m = beta1 * m + (1 - beta1) * g`\n"
                "2. `v = beta2 * v + (1 - beta2) * g * g`\n"
                "3. `d = sqrt(v) / sqrt(1 - beta2_power) + eps`\n"
                "4. `w -= m / d * lr / (1 - beta1_power)`\n"
                "5. `beta1_power *= beta1` and `beta2_power *= beta2`, scalars, correctly rounded"},
    {ADAM(adamw), .meaning = "`w *= 1 - lr * weight_decay`; then `adam`'s five steps, with g as "
                             "it is."},
};

const ls_family ls_optimizer_ops = {"Optimizers", ops, LS_LENGTH(ops)};

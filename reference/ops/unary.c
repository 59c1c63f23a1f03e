/* Elementary functions of one tensor, and their gradients. */
#include "reference/ops/family.h"

#include "reference/number/functions.h"

static void neg_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = -tile->x[0][i];
}

static void sqrt_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = sqrt(tile->x[0][i]);
}

static void rsqrt_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = 1 / sqrt(tile->x[0][i]);
}

static void exp_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    ls_exp(tile->y, tile->x[0], tile->count);
}

static void log_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    ls_log(tile->y, tile->x[0], tile->count);
}

static void tanh_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    ls_tanh(tile->y, tile->x[0], tile->count);
}

static void sin_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    ls_sin(tile->y, tile->x[0], tile->count);
}

static void cos_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    ls_cos(tile->y, tile->x[0], tile->count);
}

/* The reference's own sine and cosine are off by up to 3.5 ULPs, 2 more than its other functions.
 */
static void wave_slack(const ls_kernel *kernel, ls_tile *tile) {
    const double own = kernel->mode == LS_AUDIT ? 4 * ls_unit_roundoff(LS_F64) : 0;
    for (int64_t i = 0; i < tile->count; i++)
        tile->slack[i] = (kernel->function_error + own) * fabs(tile->y[i]);
}

static void function_slack(const ls_kernel *kernel, ls_tile *tile) {
    for (int64_t i = 0; i < tile->count; i++)
        tile->slack[i] = kernel->function_error * fabs(tile->y[i]);
}

/* The declared function, or a root and a division. */
static void rsqrt_slack(const ls_kernel *kernel, ls_tile *tile) {
    double error = fmax(kernel->function_error, ls_roundings(kernel, 2));
    for (int64_t i = 0; i < tile->count; i++)
        tile->slack[i] = error * fabs(tile->y[i]);
}

static void sqrt_grad_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = tile->x[0][i] / (2 * tile->x[1][i]);
}

static void sqrt_grad_slack(const ls_kernel *kernel, ls_tile *tile) {
    double error = ls_roundings(kernel, 2);
    for (int64_t i = 0; i < tile->count; i++) {
        double dy = tile->x[0][i], y = tile->x[1][i];
        /* Where 2y overflows, the quotient is 0. */
        double slack = ls_overflows(kernel, 2 * fabs(y)) ? fabs(dy / y) : error * fabs(tile->y[i]);
        tile->slack[i] = ls_product_slack(kernel, slack, ls_reach(dy) * ls_reach(1 / y));
    }
}

static void rsqrt_grad_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    const double *dy = tile->x[0], *y = tile->x[1];
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = -0.5 * dy[i] * (y[i] * y[i] * y[i]);
}

static void rsqrt_grad_slack(const ls_kernel *kernel, ls_tile *tile) {
    double error = ls_roundings(kernel, 3);
    for (int64_t i = 0; i < tile->count; i++) {
        double y = ls_reach(tile->x[1][i]), reach = ls_reach(tile->x[0][i]) * y * y * y;
        tile->slack[i] = ls_product_slack(kernel, error * fabs(tile->y[i]), reach);
    }
}

static void tanh_grad_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    const double *dy = tile->x[0], *y = tile->x[1];
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = dy[i] * (1 - y[i] * y[i]);
}

static void tanh_grad_slack(const ls_kernel *kernel, ls_tile *tile) {
    double error = ls_roundings(kernel, 3);
    for (int64_t i = 0; i < tile->count; i++) {
        double dy = tile->x[0][i], terms = 1 + tile->x[1][i] * tile->x[1][i];
        tile->slack[i] = ls_product_slack(kernel, error * fabs(dy) * terms, ls_reach(dy) * terms);
    }
}

LS_MAP_KERNEL(neg, NULL)
LS_MAP_KERNEL(sqrt, NULL)
LS_MAP_KERNEL(rsqrt, rsqrt_slack)
LS_MAP_KERNEL(exp, function_slack)
LS_MAP_KERNEL(log, function_slack)
LS_MAP_KERNEL(tanh, function_slack)
LS_MAP_KERNEL(sin, wave_slack)
LS_MAP_KERNEL(cos, wave_slack)
LS_MAP_KERNEL(sqrt_grad, sqrt_grad_slack)
LS_MAP_KERNEL(rsqrt_grad, rsqrt_grad_slack)
LS_MAP_KERNEL(tanh_grad, tanh_grad_slack)

LS_GRADIENT_RULE(neg_gradient) {
    return LS_EMIT(builder, "neg", NULL, dy);
}

LS_GRADIENT_RULE(exp_gradient) {
    return LS_EMIT(builder, "mul", NULL, dy, op->outputs[0]);
}

LS_GRADIENT_RULE(log_gradient) {
    return LS_EMIT(builder, "div", NULL, dy, op->inputs[0]);
}

LS_GRADIENT_RULE(sin_gradient) {
    return LS_EMIT(builder, "mul", NULL, dy, LS_EMIT(builder, "cos", NULL, op->inputs[0]));
}

LS_GRADIENT_RULE(cos_gradient) {
    ls_value *sine = LS_EMIT(builder, "sin", NULL, op->inputs[0]);
    return LS_EMIT(builder, "mul", NULL, LS_EMIT(builder, "neg", NULL, dy), sine);
}

/* Rotary embeddings turn by as many radians as there are tokens. */
static void sample_angles(ls_sampler *sampler) {
    ls_sample_alike(sampler);
    LS_OFFER(sampler, NULL, {LS_TYPE(sampler->dtype, 257), LS_DRAW_BETWEEN, 0, 60000});
}

/* The last input is positive. */
static void sample_positive(ls_sampler *sampler) {
    int count = sampler->def->min_inputs;
    ls_type x;
    for (int i = 0; ls_sample_shape(sampler, i, &x); i++) {
        ls_sample_input inputs[] = {{x}, {x, LS_DRAW_POSITIVE}};
        ls_offer(sampler, NULL, inputs + 2 - count, count);
    }
}

static void sample_tanh_grad(ls_sampler *sampler) {
    ls_type x;
    for (int i = 0; ls_sample_shape(sampler, i, &x); i++)
        LS_OFFER(sampler, NULL, {x}, {x, LS_DRAW_BETWEEN, -1, 1});
}

#define FUNCTION(op) LS_ELEMENTWISE(op, 1), .signature = "x -> y", .infer = ls_infer_alike
#define GRADIENT(op) LS_ELEMENTWISE(op, 2), .signature = "dy, y -> dx", .infer = ls_infer_alike

static const ls_op_def ops[] = {
    {FUNCTION(neg), .meaning = "`y = -x`, so the negation of +0 is -0.",
     .flags = LS_OP_PUBLIC | LS_OP_EXACT, .amp = LS_AMP_GRAY, .linear = 1, .gradient = neg_gradient,
     .sample = ls_sample_alike},
    {FUNCTION(sqrt), .meaning = "The square root. That of -0 is -0, and of a negative number NaN.",
     .flags = LS_OP_PUBLIC | LS_OP_EXACT, .amp = LS_AMP_UNLISTED,
     .gradient = ls_gradient_from_output, .sample = sample_positive},
    {GRADIENT(sqrt_grad), .meaning = "`dx = dy / (2 * y)`.", .sample = sample_positive},
    {FUNCTION(rsqrt),
     .meaning = "`y = 1 / sqrt(x)`, by a function within the declared ULPs or by those two "
                "operations. -0 gives -inf.",
     .flags = LS_OP_PUBLIC, .amp = LS_AMP_BLACK_AT_O1, .gradient = ls_gradient_from_output,
     .sample = sample_positive},
    {GRADIENT(rsqrt_grad), .meaning = "`dx = -dy * y^3 / 2`.", .sample = sample_positive},
    {FUNCTION(exp), .meaning = "`y = e^x`, within the declared ULPs.", .flags = LS_OP_PUBLIC,
     .amp = LS_AMP_BLACK_AT_O1, .gradient = exp_gradient, .sample = ls_sample_alike},
    {FUNCTION(log),
     .meaning = "The natural logarithm, within the declared ULPs. That of 0 is -inf, and of a "
                "negative number NaN.",
     .flags = LS_OP_PUBLIC, .amp = LS_AMP_BLACK_AT_O1, .gradient = log_gradient,
     .sample = sample_positive},
    {FUNCTION(tanh), .meaning = "The hyperbolic tangent, within the declared ULPs.",
     .flags = LS_OP_PUBLIC, .amp = LS_AMP_GRAY, .gradient = ls_gradient_from_output,
     .sample = ls_sample_alike},
    {GRADIENT(tanh_grad), .meaning = "`dx = dy * (1 - y^2)`.", .sample = sample_tanh_grad},
    {FUNCTION(sin), .meaning = "The sine, within the declared ULPs for angles of any size.",
     .flags = LS_OP_PUBLIC | LS_OP_FEATURE, .amp = LS_AMP_UNLISTED, .gradient = sin_gradient,
     .sample = sample_angles},
    {FUNCTION(cos), .meaning = "The cosine, likewise.", .flags = LS_OP_PUBLIC | LS_OP_FEATURE,
     .amp = LS_AMP_UNLISTED, .gradient = cos_gradient, .sample = sample_angles},
};

const ls_family ls_unary_ops = {"Elementary functions", ops, LS_LENGTH(ops)};

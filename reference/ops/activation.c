/* ReLU, sigmoid and GELU, and their gradients. */
#include "reference/ops/family.h"

#include "reference/number/functions.h"

#include <float.h>

static void relu_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
#pragma omp simd
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = tile->x[0][i] <= 0 ? 0 : tile->x[0][i];
}

static void relu_grad_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
#pragma omp simd
    for (int64_t i = 0; i < tile->count; i++) {
        double dy = tile->x[0][i];
        tile->y[i] = tile->x[1][i] > 0 ? dy : 0;
    }
}

/* `to` may be `from`. */
static void sigmoid(double *to, const double *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = -from[i];
    ls_exp(to, to, count);
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        to[i] = 1 / (1 + to[i]);
}

static void sigmoid_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    sigmoid(tile->y, tile->x[0], tile->count);
}

static void sigmoid_slack(const ls_kernel *kernel, ls_tile *tile) {
    double error = kernel->function_error + ls_roundings(kernel, 3);
    /* Below this, exp(-x) overflows and the quotient is 0. */
    double vanishing = kernel->mode == LS_AUDIT ? 2 / kernel->largest : 0;
    for (int64_t i = 0; i < tile->count; i++)
        tile->slack[i] = tile->y[i] < vanishing ? vanishing : error * tile->y[i];
}

static void sigmoid_grad_values(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    const double *dy = tile->x[0], *y = tile->x[1];
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = dy[i] * y[i] * (1 - y[i]);
}

static void sigmoid_grad_slack(const ls_kernel *kernel, ls_tile *tile) {
    double error = ls_roundings(kernel, 3);
    for (int64_t i = 0; i < tile->count; i++) {
        double dy = fabs(tile->x[0][i]), y = fabs(tile->x[1][i]);
        tile->slack[i] =
            ls_product_slack(kernel, error * dy * y * (1 + y), ls_reach(dy) * (1 + y) * (1 + y));
    }
}

static const double root_two_over_pi = 0.79788456080286535588, gelu_cubic = 0.044715;

static bool uses_tanh(const ls_kernel *kernel) {
    return kernel->attrs->ints[0] != 0;
}

/* The derivative of the tanh form's argument. */
static double gelu_argument_slope(double x) {
    return root_two_over_pi * (1 + 3 * gelu_cubic * x * x);
}

/* gelu(x) / x, in forms that do not cancel for negative x: (1 + tanh(z)) / 2 is sigmoid(2z). */
static void gelu_gate(const ls_kernel *kernel, double *gate, const double *x, int64_t count) {
    if (uses_tanh(kernel)) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            gate[i] = 2 * root_two_over_pi * (x[i] + gelu_cubic * x[i] * x[i] * x[i]);
        sigmoid(gate, gate, count);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        gate[i] = -x[i] * M_SQRT1_2;
    ls_erfc(gate, gate, count);
    for (int64_t i = 0; i < count; i++)
        gate[i] *= 0.5;
}

static void gelu_values(const ls_kernel *kernel, ls_tile *tile) {
    const double *x = tile->x[0];
    gelu_gate(kernel, tile->y, x, tile->count);
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] *= x[i] < -DBL_MAX ? -1 : x[i];
}

/* Devices form 1 + erf or 1 + tanh, whose error is absolute: the function's own, and that of its
 * argument's roundings, which the function's slope at least halves. */
static double gate_error(const ls_kernel *kernel) {
    return kernel->function_error + ls_roundings(kernel, 4);
}

static void gelu_slack(const ls_kernel *kernel, ls_tile *tile) {
    double absolute = gate_error(kernel) / 2, relative = ls_roundings(kernel, 3);
    for (int64_t i = 0; i < tile->count; i++) {
        double x = fabs(tile->x[0][i]);
        double slack = isinf(x) ? 0 : absolute * x + relative * fabs(tile->y[i]);
        tile->slack[i] = ls_unless_overflow(kernel, slack, 2 * x);
    }
}

static void gelu_grad_values(const ls_kernel *kernel, ls_tile *tile) {
    const double *dy = tile->x[0], *x = tile->x[1];
    double *gate = tile->y, slope[LS_TILE];
    gelu_gate(kernel, gate, x, tile->count);
    if (uses_tanh(kernel)) {
        for (int64_t i = 0; i < tile->count; i++)
            slope[i] = 2 * gate[i] * (1 - gate[i]) * gelu_argument_slope(x[i]);
    } else {
        for (int64_t i = 0; i < tile->count; i++)
            slope[i] = -0.5 * x[i] * x[i];
        ls_exp(slope, slope, tile->count);
        for (int64_t i = 0; i < tile->count; i++)
            slope[i] *= root_two_over_pi / 2;
    }
    /* Far out the slope is 0, which a huge x must not turn into NaN. */
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = dy[i] * (gate[i] + (fabs(x[i]) > 64 ? 0 : x[i] * slope[i]));
}

static void gelu_grad_slack(const ls_kernel *kernel, ls_tile *tile) {
    double gate = gate_error(kernel), rest = ls_roundings(kernel, 8);
    for (int64_t i = 0; i < tile->count; i++) {
        double dy = fabs(tile->x[0][i]), x = fabs(tile->x[1][i]);
        /* The tanh form multiplies 1 - tanh^2, error and all, by this. */
        double gain = uses_tanh(kernel) ? x * gelu_argument_slope(x) : 0;
        /* Far out, tanh is exactly 1 in any usual library. */
        double usual_gain = kernel->mode != LS_AUDIT && x > 10 ? 0 : gain;
        double slack = isinf(x) ? dy * rest : dy * (gate * (1 + usual_gain) + rest);
        tile->slack[i] = ls_product_slack(kernel, slack, ls_reach(dy) * (2 + x + gain));
    }
}

LS_MAP_KERNEL(relu, NULL)
LS_MAP_KERNEL(relu_grad, NULL)
LS_MAP_KERNEL(sigmoid, sigmoid_slack)
LS_MAP_KERNEL(sigmoid_grad, sigmoid_grad_slack)
LS_MAP_KERNEL(gelu, gelu_slack)
LS_MAP_KERNEL(gelu_grad, gelu_grad_slack)

static bool infer_gelu(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    return ls_expect_flag(signature->args->attrs.ints[0], "approximate", error) &&
           ls_infer_alike(signature, outputs, error);
}

LS_GRADIENT_RULE(gelu_gradient) {
    return LS_EMIT(builder, "gelu_grad", &(ls_args){op->args.attrs}, dy, op->inputs[0]);
}

static void sample_sigmoid_grad(ls_sampler *sampler) {
    ls_type x;
    for (int i = 0; ls_sample_shape(sampler, i, &x); i++)
        LS_OFFER(sampler, NULL, {x}, {x, LS_DRAW_BETWEEN, 0, 1});
}

static void sample_gelu(ls_sampler *sampler) {
    ls_type x;
    for (int approximate = 0; approximate < 2; approximate++)
        for (int i = 0; ls_sample_shape(sampler, i, &x); i++)
            ls_offer(sampler, &(ls_args){.attrs.ints = {approximate}},
                     (ls_sample_input[]){{x}, {x}}, sampler->def->min_inputs);
}

static const ls_op_def ops[] = {
    {LS_ELEMENTWISE(relu, 1), .signature = "x -> y",
     .meaning = "x where it is positive or NaN; +0 elsewhere, and for -0.",
     .flags = LS_OP_PUBLIC | LS_OP_EXACT, .amp = LS_AMP_GRAY, .infer = ls_infer_alike,
     .gradient = ls_gradient_from_output, .sample = ls_sample_alike},
    {LS_ELEMENTWISE(relu_grad, 2), .signature = "dy, y -> dx",
     .meaning = "`dx = y > 0 ? dy : +0`. It selects, so an infinite dy does not give NaN.",
     .flags = LS_OP_EXACT, .infer = ls_infer_alike, .sample = ls_sample_alike},
    {LS_ELEMENTWISE(sigmoid, 1), .signature = "x -> y", .meaning = "`y = 1 / (1 + exp(-x))`.",
     .flags = LS_OP_PUBLIC, .amp = LS_AMP_UNLISTED, .infer = ls_infer_alike,
     .gradient = ls_gradient_from_output, .sample = ls_sample_alike},
    {LS_ELEMENTWISE(sigmoid_grad, 2), .signature = "dy, y -> dx",
     .meaning = "`dx = dy * y * (1 - y)`.", .infer = ls_infer_alike, .sample = sample_sigmoid_grad},
    {LS_ELEMENTWISE(gelu, 1), .signature = "x -> y",
     .meaning = "`y = x * (1 + t) / 2`, where `t = erf(x / sqrt(2))`, or with `approximate` "
                "`t = tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))`. -inf gives -0 or NaN.",
     .ints = {"approximate"}, .flags = LS_OP_PUBLIC, .amp = LS_AMP_UNLISTED, .infer = infer_gelu,
     .gradient = gelu_gradient, .sample = sample_gelu},
    {LS_ELEMENTWISE(gelu_grad, 2), .signature = "dy, x -> dx",
     .meaning = "`dx = dy * ((1 + t) / 2 + x * s)`, with gelu's t, and `s = exp(-x^2 / 2) / "
                "sqrt(2 * pi)`, or with `approximate` `s = (1 - t^2) * sqrt(2 / pi) * "
                "(1 + 3 * 0.044715 * x^2) / 2`.",
     .ints = {"approximate"}, .infer = infer_gelu, .sample = sample_gelu},
};

const ls_family ls_activation_ops = {"Activations", ops, LS_LENGTH(ops)};

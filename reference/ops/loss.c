/* Losses that reduce whole tensors to a scalar. */
#include "reference/ops/family.h"

/* The first two inputs are floating and of one type. */
static bool expect_pair(const ls_type *inputs, ls_error *error) {
    ls_outputs ignored = {0};
    return ls_infer_alike(&(ls_signature){2, inputs}, &ignored, error);
}

static bool infer_loss(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    ls_type scalar = ls_scalar_type(signature->inputs[0].dtype);
    return expect_pair(signature->inputs, error) &&
           (signature->n_inputs == 2 ||
            ls_expect_type(&signature->inputs[2], scalar, "the total", error)) &&
           ls_yield(outputs, scalar);
}

static bool infer_mse_grad(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *dy = signature->inputs, *x = dy + 1;
    return expect_pair(x, error) && ls_expect_type(dy, ls_scalar_type(x->dtype), "dy", error) &&
           ls_yield(outputs, *x);
}

static bool infer_counted_mean(const ls_signature *signature, ls_outputs *outputs,
                               ls_error *error) {
    const ls_type *x = signature->inputs, *labels = x + 1;
    return ls_expect_float(x, "the input", error) &&
           ls_expect_type(labels, ls_with_dtype(*labels, LS_I64), "the labels", error) &&
           ls_yield(outputs, ls_scalar_type(x->dtype));
}

/* The labels stay whole, so that every part of the batch divides by the same count. */
static void label_counted_mean(const ls_signature *signature, const ls_outputs *types LS_UNUSED,
                               ls_labels *inputs, ls_labels *outputs LS_UNUSED) {
    ls_label_leading(inputs, signature->inputs[0].ndim);
}

static void label_loss(const ls_signature *signature, const ls_outputs *types LS_UNUSED,
                       ls_labels *inputs, ls_labels *outputs LS_UNUSED) {
    for (int i = 0; i < signature->n_inputs; i++)
        ls_label_leading(&inputs[i], signature->inputs[i].ndim);
}

static bool store_quotient(ls_kernel *kernel, int n_inputs, ls_formula *term, int roundings,
                           double divisor, ls_error *error) {
    ls_terms terms;
    if (!ls_sum_of(kernel, n_inputs, term, &terms, error))
        return false;
    double slack = ls_quotient_slack(kernel, &terms, roundings, divisor);
    ls_store_scalar(kernel, 0, terms.sum / divisor, &slack);
    kernel->tally.n_inconclusive += ls_is_inconclusive(kernel, &terms);
    return true;
}

static void squared_differences(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    for (int64_t i = 0; i < tile->count; i++) {
        double difference = tile->x[0][i] - tile->x[1][i];
        tile->y[i] = difference * difference;
    }
}

static bool mse_kernel(ls_kernel *kernel, ls_error *error) {
    return store_quotient(kernel, 2, squared_differences, 3, kernel->attrs->reals[0], error);
}

static void products(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = tile->x[0][i] * tile->x[1][i];
}

static bool weighted_mean_kernel(ls_kernel *kernel, ls_error *error) {
    return store_quotient(kernel, 2, products, 1, ls_load_one(kernel, 2, 0), error);
}

static void first_input(const ls_kernel *kernel LS_UNUSED, ls_tile *tile) {
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = tile->x[0][i];
}

static bool counted_mean_kernel(ls_kernel *kernel, ls_error *error) {
    int64_t counted = 0;
    for (int64_t i = 0; i < ls_elements(&kernel->inputs[1].type); i++)
        counted += ls_load_integer(kernel, 1, i) != kernel->attrs->ints[0];
    return store_quotient(kernel, 1, first_input, 0, (double)counted, error);
}

static void mse_grad_values(const ls_kernel *kernel, ls_tile *tile) {
    double factor = tile->x[0][0] * 2 / kernel->attrs->reals[0];
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = factor * (tile->x[1][i] - tile->x[2][i]);
}

static void mse_grad_slack(const ls_kernel *kernel, ls_tile *tile) {
    double error = ls_roundings(kernel, 5);
    double reach = 2 * ls_reach(tile->x[0][0]) * ls_reach(1 / kernel->attrs->reals[0]);
    for (int64_t i = 0; i < tile->count; i++)
        tile->slack[i] = ls_product_slack(kernel, error * fabs(tile->y[i]),
                                          reach * ls_reach(tile->x[1][i] - tile->x[2][i]));
}

LS_MAP_KERNEL(mse_grad, mse_grad_slack)

LS_GRADIENT_RULE(mse_gradient) {
    return LS_EMIT(builder, "mse_grad", &(ls_args){op->args.attrs}, dy, op->inputs[input],
                   op->inputs[1 - input]);
}

/* With s = dy / total: dx = s * weight, dweight = s * x, dtotal = -s * y. */
LS_GRADIENT_RULE(weighted_mean_gradient) {
    if (!*memo)
        *memo = ls_emit_op(builder, "div", (ls_value *[]){dy, op->inputs[2]}, 2, NULL);
    ls_value *other = input == 2 ? op->outputs[0] : op->inputs[1 - input];
    ls_value *product = LS_EMIT(builder, "mul", NULL, (*memo)->outputs[0], other);
    return input == 2 ? LS_EMIT(builder, "neg", NULL, product) : product;
}

LS_GRADIENT_RULE(counted_mean_gradient) {
    if (input != 0)
        return NULL;
    ls_value *share =
        LS_EMIT(builder, "counted_mean", &(ls_args){op->args.attrs}, dy, op->inputs[1]);
    const ls_args args = {.attrs.reals = {1}, .result = op->inputs[0]->type};
    return LS_EMIT(builder, "expand", &args, share);
}

/* Some calls are of a part, with more labels than x has elements, and one counts none. */
static void sample_counted_mean(ls_sampler *sampler) {
    const ls_args args = {.attrs.ints = {-1}};
    ls_type x;
    for (int i = 0; ls_sample_shape(sampler, i, &x); i++) {
        const ls_type labels = i % 2 ? ls_with_dtype(x, LS_I64) : LS_TYPE(LS_I64, 1031);
        LS_OFFER(sampler, &args, {x}, {labels, LS_DRAW_WHOLE, -1, 2});
    }
    LS_OFFER(sampler, &args, {LS_TYPE(sampler->dtype, 3), LS_DRAW_SETTING, 0, 0},
             {LS_TYPE(LS_I64, 3), LS_DRAW_WHOLE, -1, -1});
}

static void sample_mse(ls_sampler *sampler) {
    int count = sampler->def->min_inputs;
    ls_type x;
    for (int i = 0; ls_sample_shape(sampler, i, &x); i++) {
        ls_sample_input inputs[] = {{ls_scalar_type(x.dtype)}, {x}, {x}};
        ls_args args = {.attrs.reals = {(double)ls_elements(&x) + i % 2}};
        ls_offer(sampler, &args, inputs + 3 - count, count);
    }
}

static void sample_weighted_mean(ls_sampler *sampler) {
    ls_type x;
    for (int i = 0; ls_sample_shape(sampler, i, &x); i++)
        LS_OFFER(sampler, NULL, {x}, {x, LS_DRAW_BETWEEN, 0, 1},
                 {ls_scalar_type(x.dtype), LS_DRAW_BETWEEN, 1, 100});
}

static const ls_op_def ops[] = {
    {.name = "mse",
     .signature = "x, target -> y",
     .meaning = "The scalar `sum((x - target)^2) / divisor`. The inputs have one shape.",
     .reals = {"divisor"},
     LS_INPUTS(2),
     .flags = LS_OP_PUBLIC,
     .amp = LS_AMP_BLACK_AT_O1,
     .infer = infer_loss,
     .gradient = mse_gradient,
     .label = label_loss,
     .kernel = mse_kernel,
     .sample = sample_mse},
    {LS_ELEMENTWISE(mse_grad, 3), .signature = "dy, x, target -> dx",
     .meaning = "`dx = dy * 2 * (x - target) / divisor`. dy is a scalar.", .reals = {"divisor"},
     .infer = infer_mse_grad, .sample = sample_mse},
    {.name = "weighted_mean",
     .signature = "x, weight, total -> y",
     .meaning = "The scalar `sum(x * weight) / total`. x and weight have one shape. total is a "
                "scalar: the sum of the global weight, of which this one may be a part.",
     LS_INPUTS(3),
     .flags = LS_OP_PUBLIC,
     .amp = LS_AMP_BLACK_AT_O1,
     .linear = 3,
     .infer = infer_loss,
     .gradient = weighted_mean_gradient,
     .label = label_loss,
     .kernel = weighted_mean_kernel,
     .sample = sample_weighted_mean},
    {.name = "counted_mean",
     .signature = "x, labels -> y",
     .meaning = "The scalar `sum(x) / count`, where the count is exact, and is that of the labels "
                "other than `ignore_index`. labels is i64 and has any shape: it is the whole "
                "batch's, while x may be a part.",
     .ints = {"ignore_index"},
     LS_INPUTS(2),
     .flags = LS_OP_PUBLIC | LS_OP_FEATURE,
     .amp = LS_AMP_BLACK_AT_O1,
     .linear = 1,
     .infer = infer_counted_mean,
     .gradient = counted_mean_gradient,
     .label = label_counted_mean,
     .kernel = counted_mean_kernel,
     .sample = sample_counted_mean},
};

const ls_family ls_loss_ops = {"Losses", ops, LS_LENGTH(ops)};

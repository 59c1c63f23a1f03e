/* Layer normalisation. */
#include "reference/ops/family.h"

#include "reference/ops/layer_norm_error.h"

#include <stdlib.h>

enum { EPS, BLOCK_COLUMNS = 32 };

/* Loads row `index` of an input and normalises it in place. `spare` is room for a row. */
static ls_moments normalise(const ls_kernel *kernel, int input, int64_t index, double *x,
                            double *spare) {
    int64_t n = ls_row_length(&kernel->inputs[input].type);
    ls_terms terms;
    ls_start_terms(kernel, &terms, n);
    ls_load(kernel, input, index * n, n, x);
    ls_add_terms(kernel, &terms, x, 1, n);
    ls_moments row = {terms.sum / (double)n};
#pragma omp simd
    for (int64_t i = 0; i < n; i++) {
        x[i] -= row.mean;
        spare[i] = x[i] * x[i];
    }
    double variance = ls_fixed_sum(spare, 1, n) / (double)n;
    row.scale = 1 / sqrt(variance + ls_real_attr(kernel, EPS));
#pragma omp simd
    for (int64_t i = 0; i < n; i++)
        x[i] *= row.scale;
    if (kernel->wants_slack)
        ls_bound_moments(kernel, &row, &terms, variance, ls_real_attr(kernel, EPS));
    return row;
}

static void layer_norm_row(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    int64_t n = ls_row_length(&kernel->inputs[0].type);
    double *x = task->scratch, *y = x + n, *gain = y + n, *bias = gain + n, *slack = x;
    ls_moments row = normalise(kernel, 0, index, x, y);
    ls_load(kernel, 1, 0, n, gain);
    ls_load(kernel, 2, 0, n, bias);
#pragma omp simd
    for (int64_t i = 0; i < n; i++)
        y[i] = x[i] * gain[i] + bias[i];
    if (kernel->wants_slack)
        ls_bound_layer_norm(kernel, &row, x, gain, bias, n, slack);
    task->tally.n_inconclusive += n * row.inconclusive;
    ls_store(task, 0, index * n, n, y, slack);
}

static bool layer_norm_kernel(ls_kernel *kernel, ls_error *error) {
    const ls_type *x = &kernel->inputs[0].type;
    ls_loop loop = {layer_norm_row, ls_rows(x), 4 * ls_row_length(x), 4 * ls_row_length(x)};
    return ls_run_loop(kernel, &loop, error);
}

static void input_gradient_row(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    int64_t n = ls_row_length(&kernel->inputs[1].type);
    double *x = task->scratch, *dx = x + n, *h = dx + n, *slack = h + n;
    ls_moments *row = (ls_moments *)task->context + index;
    *row = normalise(kernel, 1, index, x, dx);
    ls_load(kernel, 0, index * n, n, h);
    ls_load(kernel, 2, 0, n, dx);
#pragma omp simd
    for (int64_t i = 0; i < n; i++) {
        h[i] *= dx[i];
        dx[i] = h[i] * x[i];
    }
    ls_row_sums sums;
    ls_start_terms(kernel, &sums.plain, n);
    ls_start_terms(kernel, &sums.weighted, n);
    ls_add_terms(kernel, &sums.plain, h, 1, n);
    ls_add_terms(kernel, &sums.weighted, dx, 1, n);
    double plain = sums.plain.sum / (double)n, weighted = sums.weighted.sum / (double)n;
#pragma omp simd
    for (int64_t i = 0; i < n; i++)
        dx[i] = row->scale * (h[i] - plain - x[i] * weighted);
    if (kernel->wants_slack)
        ls_bound_input_gradient(kernel, row, &sums, x, h, slack);
    task->tally.n_inconclusive += n * row->inconclusive;
    ls_store(task, 0, index * n, n, dx, slack);
}

/* One column's sums over the rows. */
typedef struct {
    ls_terms gain, bias;
    double inherited, reach; /* the gain's terms' own slack, and their factors' reach */
} column_sums;

/* The normalised rows have size 1, so terms that do not cancel have the norm of the bias's. */
static bool is_gain_inconclusive(const ls_kernel *kernel, const column_sums *sums) {
    return sums->gain.has_trend && ls_rivals(ls_sum_error(kernel, &sums->gain, 3) + sums->inherited,
                                             sums->gain.sum, sqrt(sums->bias.squares));
}

static void parameter_gradient_columns(ls_task *task, int64_t block) {
    const ls_kernel *kernel = task->kernel;
    const ls_moments *rows = task->context;
    const ls_type *type = &kernel->inputs[1].type;
    int64_t n = ls_row_length(type), first = block * BLOCK_COLUMNS, n_rows = ls_rows(type);
    int64_t width = ls_block_length(n, first, BLOCK_COLUMNS);
    column_sums sums[BLOCK_COLUMNS];
    double dy[BLOCK_COLUMNS], x[BLOCK_COLUMNS];
    bool unbounded = false;
    for (int64_t i = 0; i < width; i++) {
        ls_start_terms(kernel, &sums[i].gain, n_rows);
        ls_start_terms(kernel, &sums[i].bias, n_rows);
        sums[i].inherited = sums[i].reach = 0;
    }
    for (int64_t row = 0; row < n_rows; row++) {
        ls_load(kernel, 0, row * n + first, width, dy);
        ls_load(kernel, 1, row * n + first, width, x);
        unbounded = unbounded || rows[row].unbounded;
        for (int64_t i = 0; i < width; i++) {
            double normalised = (x[i] - rows[row].mean) * rows[row].scale;
            if (!kernel->wants_slack) {
                sums[i].gain.sum += dy[i] * normalised;
                sums[i].bias.sum += dy[i];
                continue;
            }
            ls_add_term(&sums[i].gain, dy[i] * normalised);
            ls_add_term(&sums[i].bias, dy[i]);
            sums[i].inherited += fabs(dy[i]) * ls_normalised_slack(kernel, &rows[row], normalised);
            sums[i].reach += ls_reach(dy[i]) * rows[row].reach;
        }
    }
    for (int64_t i = 0; i < width; i++) {
        double slack = ls_sum_slack(kernel, &sums[i].gain, 3) + sums[i].inherited;
        slack = unbounded ? LS_UNBOUNDED : ls_product_slack(kernel, slack, sums[i].reach);
        ls_store(task, 1, first + i, 1, &sums[i].gain.sum, &slack);
        slack = ls_quotient_slack(kernel, &sums[i].bias, 0, 1);
        task->tally.n_inconclusive += ls_is_inconclusive(kernel, &sums[i].bias) +
                                      (!unbounded && is_gain_inconclusive(kernel, &sums[i]));
        ls_store(task, 2, first + i, 1, &sums[i].bias.sum, &slack);
    }
}

static bool layer_norm_grad_kernel(ls_kernel *kernel, ls_error *error) {
    const ls_type *x = &kernel->inputs[1].type;
    int64_t n = ls_row_length(x), n_rows = ls_rows(x);
    if (n == 0)
        return true;
    ls_auto_free ls_moments *rows = calloc((size_t)n_rows + 1, sizeof *rows);
    if (!rows)
        return ls_out_of_memory(error);
    ls_loop by_row = {input_gradient_row, n_rows, 4 * n, 4 * n, rows};
    ls_loop by_column = {parameter_gradient_columns, ls_blocks(n, BLOCK_COLUMNS),
                         2 * n_rows * BLOCK_COLUMNS, 0, rows};
    return ls_run_loop(kernel, &by_row, error) && ls_run_loop(kernel, &by_column, error);
}

static bool expect_gain(const ls_type *x, const ls_type *gain, const ls_args *args,
                        ls_error *error) {
    double eps = args->attrs.reals[EPS];
    if (!ls_expect_rows(x, "the input", error))
        return false;
    if (!(eps >= 0 && eps <= ls_largest(LS_F32)))
        return ls_fail(error, LS_INVALID, "eps must be finite and at least 0, not %g", eps);
    ls_dtype dtype = ls_is_half(x->dtype) && gain->dtype == LS_F32 ? LS_F32 : x->dtype;
    return ls_expect_type(gain, LS_TYPE(dtype, ls_row_length(x)), "the gain", error);
}

static bool infer_layer_norm(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *x = signature->inputs, *gain = x + 1, *bias = x + 2;
    return expect_gain(x, gain, signature->args, error) &&
           ls_expect_type(bias, *gain, "the bias", error) && ls_yield(outputs, *x);
}

static bool infer_layer_norm_grad(const ls_signature *signature, ls_outputs *outputs,
                                  ls_error *error) {
    const ls_type *dy = signature->inputs, *x = dy + 1, *gain = dy + 2;
    return expect_gain(x, gain, signature->args, error) && ls_expect_type(dy, *x, "dy", error) &&
           ls_yield(outputs, *x) && ls_yield(outputs, *gain) && ls_yield(outputs, *gain);
}

LS_GRADIENT_RULE(layer_norm_gradient) {
    if (!*memo)
        *memo =
            ls_emit_op(builder, "layer_norm_grad", (ls_value *[]){dy, op->inputs[0], op->inputs[1]},
                       3, &(ls_args){op->args.attrs});
    return (*memo)->outputs[ls_builder_ok(builder) ? input : 0];
}

static void offer_rows(ls_sampler *sampler, ls_sample_input x, ls_dtype gain_dtype, double eps) {
    ls_args args = {.attrs.reals = {eps}};
    ls_type gain = LS_TYPE(gain_dtype, ls_row_length(&x.type));
    if (sampler->def->gradient)
        LS_OFFER(sampler, &args, x, {gain}, {gain});
    else
        LS_OFFER(sampler, &args, {x.type}, x, {gain});
}

static void sample_layer_norm(ls_sampler *sampler) {
    ls_dtype dtype = sampler->dtype;
    ls_type x;
    for (int i = 0; ls_sample_rows(sampler, i, &x); i++) {
        offer_rows(sampler, (ls_sample_input){x}, dtype, i % 2 ? 1e-5 : 0.25);
        if (ls_is_half(dtype))
            offer_rows(sampler, (ls_sample_input){x}, LS_F32, 1e-5);
    }
    /* A mean far larger than the spread. */
    offer_rows(sampler, (ls_sample_input){LS_TYPE(dtype, 3, 17), LS_DRAW_BETWEEN, 100, 102}, dtype,
               1e-5);
}

static const ls_op_def ops[] = {
    {.name = "layer_norm",
     .signature = "x[.., n], gain[n], bias[n] -> y[.., n]",
     .meaning = "Along the last axis, `y = z * gain + bias`, where `z = (x - mean(x)) * r` and "
                "`r = 1 / sqrt(mean((x - mean(x))^2) + eps)`. Take the variance from the centred "
                "row or by Welford's method: `mean(x^2) - mean(x)^2` cancels, and fails. gain and "
                "bias have dtype T, or both f32 when T has 16 bits.",
     .reals = {"eps"},
     LS_INPUTS(3),
     .flags = LS_OP_PUBLIC,
     .amp = LS_AMP_BLACK_AT_O1,
     .wide_inputs = 1 << 1 | 1 << 2,
     .infer = infer_layer_norm,
     .gradient = layer_norm_gradient,
     .label = ls_label_rows,
     .kernel = layer_norm_kernel,
     .sample = sample_layer_norm},
    {.name = "layer_norm_grad",
     .signature = "dy[.., n], x[.., n], gain[n] -> dx[.., n], dgain[n], dbias[n]",
     .meaning = "With the z and r of `layer_norm` and `h = dy * gain`: "
                "`dx = r * (h - mean(h) - z * mean(h * z))`. `dgain = sum(dy * z)` and "
                "`dbias = sum(dy)` over all rows; they have gain's dtype.",
     .reals = {"eps"},
     LS_INPUTS(3),
     .wide_inputs = 1 << 2,
     .infer = infer_layer_norm_grad,
     .kernel = layer_norm_grad_kernel,
     .sample = sample_layer_norm},
};

const ls_family ls_layer_norm_ops = {"Layer norm", ops, LS_LENGTH(ops)};

/* Softmax, its gradient and the log-sum-exp, along the last axis. */
#include "reference/ops/family.h"

#include "reference/ops/exponentials.h"

LS_VECTORISED static void softmax_row(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    int64_t n = ls_row_length(&kernel->inputs[0].type);
    double *x = task->scratch, *y = x + n, *slack = y + n;
    ls_load(kernel, 0, index * n, n, x);
    ls_exponentials row = ls_exponentiate(y, x, n, ls_row_maximum(x, n));
    double scale = 1 / row.sum;
#pragma omp simd
    for (int64_t i = 0; i < n; i++)
        y[i] *= scale;
    if (kernel->wants_slack) {
        double unit = ls_roundings(kernel, 2);
        double error = ls_exp_sum_error(kernel, n) + kernel->function_error + unit;
#pragma omp simd
        for (int64_t i = 0; i < n; i++)
            slack[i] = y[i] * (error + unit * (row.shift - x[i]));
    }
    ls_store(task, 0, index * n, n, y, slack);
}

LS_VECTORISED static void softmax_grad_row(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    int64_t n = ls_row_length(&kernel->inputs[0].type);
    double *dy = task->scratch, *y = dy + n, *dx = y + n, *slack = dy;
    ls_load(kernel, 0, index * n, n, dy);
    ls_load(kernel, 1, index * n, n, y);
#pragma omp simd
    for (int64_t i = 0; i < n; i++)
        dx[i] = dy[i] * y[i];
    ls_terms dot;
    ls_start_terms(kernel, &dot, n);
    ls_add_terms(kernel, &dot, dx, 1, n);
#pragma omp simd
    for (int64_t i = 0; i < n; i++)
        dx[i] = y[i] * (dy[i] - dot.sum);
    if (kernel->wants_slack) {
        double dot_slack = ls_sum_slack(kernel, &dot, 1), error = ls_roundings(kernel, 3);
        double sizes = ls_reach_of_products(kernel, &dot);
        task->tally.n_inconclusive += n * ls_is_inconclusive(kernel, &dot);
        for (int64_t i = 0; i < n; i++) {
            /* A sum that overflowed both ways is NaN, which must not hide its terms' sizes. */
            double terms = fabs(dy[i]) + fmax(fabs(dot.sum), 0);
            slack[i] = ls_unless_overflow(kernel, fabs(y[i]) * (dot_slack + error * terms),
                                          ls_reach(y[i]) * (terms + sizes));
        }
    }
    ls_store(task, 0, index * n, n, dx, slack);
}

static void logsumexp_row(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    int64_t n = ls_row_length(&kernel->inputs[0].type);
    double *x = task->scratch;
    ls_load(kernel, 0, index * n, n, x);
    ls_exponentials row = ls_exponentiate(x, x, n, ls_finite_shift(x, n));
    double y = row.shift + row.log_sum;
    double slack = isinf(y) ? ls_may_overflow(0)
                            : ls_log_sum_slack(kernel, &row, n) + ls_roundings(kernel, 1) * fabs(y);
    ls_store(task, 0, index, 1, &y, &slack);
}

static bool softmax_kernel(ls_kernel *kernel, ls_error *error) {
    return ls_run_rows(kernel, 0, softmax_row, error);
}

static bool softmax_grad_kernel(ls_kernel *kernel, ls_error *error) {
    return ls_run_rows(kernel, 0, softmax_grad_row, error);
}

static bool logsumexp_kernel(ls_kernel *kernel, ls_error *error) {
    return ls_run_rows(kernel, 0, logsumexp_row, error);
}

static bool infer_softmax(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    return ls_expect_rows(signature->inputs, "the input", error) &&
           ls_infer_alike(signature, outputs, error);
}

static bool infer_logsumexp(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    return ls_expect_rows(signature->inputs, "the input", error) &&
           ls_yield(outputs, ls_log_sum_exp_type(signature->inputs[0]));
}

static void sample_rows(ls_sampler *sampler) {
    ls_type x;
    for (int i = 0; ls_sample_rows(sampler, i, &x); i++)
        ls_offer(sampler, NULL, (ls_sample_input[]){{x}, {x, LS_DRAW_PROBABILITIES}},
                 sampler->def->min_inputs);
    /* Only a kernel that subtracts the maximum survives these. */
    if (sampler->def->min_inputs == 1)
        LS_OFFER(sampler, NULL, {LS_TYPE(sampler->dtype, 4, 9), LS_DRAW_BETWEEN, 800, 810});
}

static const ls_op_def ops[] = {
    {.name = "softmax",
     .signature = "x[.., n] -> y[.., n]",
     .meaning = "Along the last axis, `y = e / sum(e)` with `e = exp(x - max(x))`. A row that "
                "holds NaN or +inf, or only -inf, is all NaN.",
     LS_INPUTS(1),
     .flags = LS_OP_PUBLIC,
     .amp = LS_AMP_BLACK_AT_O1,
     .infer = infer_softmax,
     .gradient = ls_gradient_from_output,
     .label = ls_label_rows,
     .kernel = softmax_kernel,
     .sample = sample_rows},
    {.name = "softmax_grad",
     .signature = "dy[.., n], y[.., n] -> dx[.., n]",
     .meaning = "Along the last axis, `dx = y * (dy - sum(dy * y))`.",
     LS_INPUTS(2),
     .infer = infer_softmax,
     .label = ls_label_rows,
     .kernel = softmax_grad_kernel,
     .sample = sample_rows},
    {.name = "logsumexp",
     .signature = "x[.., n] -> lse[.., 1]",
     .meaning = "Along the last axis, `lse = max(x) + log(sum(exp(x - max(x))))`, of dtype C. "
                "Where the maximum is infinite, it is the result, though NaN passes too; that of "
                "an empty row is -inf. Used when ranks split the classes of `cross_entropy`.",
     LS_INPUTS(1),
     .infer = infer_logsumexp,
     .label = ls_label_rows,
     .kernel = logsumexp_kernel,
     .sample = sample_rows},
};

const ls_family ls_softmax_ops = {"Softmax", ops, LS_LENGTH(ops)};

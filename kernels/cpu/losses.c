/* Losses and their gradients. */
#include "kernels/cpu/real.h"

static void mse(const ls_cpu_work *work) {
    const real *x = work->in[0], *y = work->in[1];
    real *terms = work->scratch;
    const int64_t count = ls_elements(input_type(work, 0));
    LS_PARALLEL(count)
    for (int64_t i = 0; i < count; i++)
        terms[i] = (x[i] - y[i]) * (x[i] - y[i]);
    *(real *)work->out[0] = TYPED(ls_cpu_threaded_sum)(terms, count) / real_attr(work, 0);
}

static void mse_grad(const ls_cpu_work *work) {
    const real *x = work->in[1], *y = work->in[2];
    real *dx = work->out[0];
    const real factor = scalar_input(work, 0) / real_attr(work, 0) * 2;
    const int64_t count = ls_elements(output_type(work, 0));
    LS_PARALLEL(count)
    for (int64_t i = 0; i < count; i++)
        dx[i] = factor * (x[i] - y[i]);
}

static void weighted_mean(const ls_cpu_work *work) {
    const real *x = work->in[0], *weight = work->in[1];
    real *terms = work->scratch;
    const int64_t count = ls_elements(input_type(work, 0));
    LS_PARALLEL(count)
    for (int64_t i = 0; i < count; i++)
        terms[i] = x[i] * weight[i];
    *(real *)work->out[0] = TYPED(ls_cpu_threaded_sum)(terms, count) / scalar_input(work, 2);
}

/* loss[rows] = lse - logits[rows, label]. Without a given lse the row's maximum meets the logit
 * first, so that large logits cost no digits. */
static void cross_entropy(const ls_cpu_work *work) {
    const row_shape shape = rows_of(input_type(work, 0));
    const int64_t *labels = work->in[1];
    const real *lse = work->call->n_inputs > 2 ? work->in[2] : NULL;
    real *loss = work->out[0];
    LS_PARALLEL(shape.rows * shape.n)
    for (int64_t row = 0; row < shape.rows; row++) {
        const real *logits = (const real *)work->in[0] + row * shape.n;
        const int64_t label = ls_cpu_local_id(labels[row], work->call->attrs.ints[0], shape.n);
        if (label < 0) {
            loss[row] = 0;
        } else if (lse) {
            loss[row] = lse[row] - logits[label];
        } else {
            real *terms = (real *)work->scratch + row * shape.n;
            const real largest = TYPED(ls_cpu_largest)(logits, shape.n);
            loss[row] = (largest - logits[label]) +
                        MATH(log)(TYPED(ls_cpu_sum_exp)(terms, logits, largest, shape.n));
        }
    }
}

/* dlogits[rows, n] = dy[rows] * (exp(logits - lse) - onehot). */
static void cross_entropy_grad(const ls_cpu_work *work) {
    const row_shape shape = rows_of(input_type(work, 1));
    const real *dy = work->in[0], *lse = work->call->n_inputs > 3 ? work->in[3] : NULL;
    const int64_t *labels = work->in[2];
    LS_PARALLEL(shape.rows * shape.n)
    for (int64_t row = 0; row < shape.rows; row++) {
        const real *logits = (const real *)work->in[1] + row * shape.n;
        real *dlogits = (real *)work->out[0] + row * shape.n;
        const real shift = lse ? lse[row] : TYPED(ls_cpu_largest)(logits, shape.n);
        const real own_total = TYPED(ls_cpu_sum_exp)(dlogits, logits, shift, shape.n);
        const real total = lse ? 1 : own_total, upstream = dy[row];
        const int64_t label = ls_cpu_local_id(labels[row], work->call->attrs.ints[0], shape.n);
        if (label >= 0)
            dlogits[label] -= total;
        for (int64_t i = 0; i < shape.n; i++)
            dlogits[i] = upstream * (dlogits[i] / total);
    }
}

const ls_cpu_op TYPED(ls_cpu_losses)[] = {
    {"mse", mse, .needs_scratch = true},
    {"mse_grad", mse_grad},
    {"weighted_mean", weighted_mean, .needs_scratch = true},
    {"cross_entropy", cross_entropy, .needs_scratch = true},
    {"cross_entropy_grad", cross_entropy_grad},
    {NULL},
};

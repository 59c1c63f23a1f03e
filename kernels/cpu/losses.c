/* Losses and their gradients. */
#include "kernels/cpu/real.h"

#include <string.h>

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

static void counted_mean(const ls_cpu_work *work) {
    const int64_t *labels = work->in[1];
    int64_t counted = 0;
    for (int64_t i = 0; i < ls_elements(input_type(work, 1)); i++)
        counted += labels[i] != work->call->attrs.ints[0];
    const real sum = TYPED(ls_cpu_threaded_sum)(work->in[0], ls_elements(input_type(work, 0)));
    *(real *)work->out[0] = sum / (real)counted;
}

/* The distribution that the logits are held to: `own` on the label, and `each` on every class. */
typedef struct {
    bool ignores;
    real own, each;
} target;

static target target_of(const ls_cpu_work *work) {
    const ls_attrs *attrs = &work->call->attrs;
    if (strncmp(work->call->op, "token_", strlen("token_")) != 0)
        return (target){false, 1, 0};
    return (target){true, (real)(1 - attrs->reals[0]),
                    (real)(attrs->reals[0] / (double)attrs->ints[2])};
}

static bool is_ignored(const ls_cpu_work *work, target wanted, int64_t label) {
    return wanted.ignores && label == work->call->attrs.ints[1];
}

/* loss[rows] = lse - logits[rows, label]. Without a given lse the row's maximum meets the logit
 * first, so that large logits cost no digits. */
static void cross_entropy(const ls_cpu_work *work) {
    const row_shape shape = rows_of(input_type(work, 0));
    const int64_t *labels = work->in[1];
    const real *lse = work->call->n_inputs > 2 ? work->in[2] : NULL;
    const target wanted = target_of(work);
    real *loss = work->out[0];
    LS_PARALLEL(shape.rows * shape.n)
    for (int64_t row = 0; row < shape.rows; row++) {
        const real *logits = (const real *)work->in[0] + row * shape.n;
        const int64_t label = ls_cpu_local_id(labels[row], work->call->attrs.ints[0], shape.n);
        loss[row] = 0;
        if (is_ignored(work, wanted, labels[row]) || (label < 0 && wanted.each == 0))
            continue;
        real *terms = (real *)work->scratch + row * shape.n;
        const real shift = lse ? lse[row] : TYPED(ls_cpu_largest)(logits, shape.n);
        /* x + -0 is x for every x */
        const real rest =
            lse ? (real)-0.0 : MATH(log)(TYPED(ls_cpu_sum_exp)(terms, logits, shift, shape.n));
        if (label >= 0)
            loss[row] = wanted.own * ((shift - logits[label]) + rest);
        if (wanted.each == 0)
            continue;
        for (int64_t i = 0; i < shape.n; i++)
            terms[i] = (shift - logits[i]) + rest;
        loss[row] += wanted.each * TYPED(ls_cpu_sum)(terms, shape.n);
    }
}

/* dlogits[rows, n] = dy[rows] * (exp(logits - lse) - target). */
static void cross_entropy_grad(const ls_cpu_work *work) {
    const row_shape shape = rows_of(input_type(work, 1));
    const real *dy = work->in[0], *lse = work->call->n_inputs > 3 ? work->in[3] : NULL;
    const int64_t *labels = work->in[2];
    const target wanted = target_of(work);
    LS_PARALLEL(shape.rows * shape.n)
    for (int64_t row = 0; row < shape.rows; row++) {
        const real *logits = (const real *)work->in[1] + row * shape.n;
        real *dlogits = (real *)work->out[0] + row * shape.n;
        if (is_ignored(work, wanted, labels[row])) {
            memset(dlogits, 0, (size_t)shape.n * sizeof *dlogits);
            continue;
        }
        const real shift = lse ? lse[row] : TYPED(ls_cpu_largest)(logits, shape.n);
        const real own_total = TYPED(ls_cpu_sum_exp)(dlogits, logits, shift, shape.n);
        const real total = lse ? 1 : own_total, upstream = dy[row];
        const int64_t label = ls_cpu_local_id(labels[row], work->call->attrs.ints[0], shape.n);
        if (label >= 0)
            dlogits[label] -= wanted.own * total;
        for (int64_t i = 0; i < shape.n; i++)
            dlogits[i] = upstream * (dlogits[i] / total - wanted.each);
    }
}

const ls_cpu_op TYPED(ls_cpu_losses)[] = {
    {"mse", mse, .needs_scratch = true},
    {"mse_grad", mse_grad},
    {"weighted_mean", weighted_mean, .needs_scratch = true},
    {"cross_entropy", cross_entropy, .needs_scratch = true},
    {"cross_entropy_grad", cross_entropy_grad},
    {"token_cross_entropy", cross_entropy, .needs_scratch = true},
    {"token_cross_entropy_grad", cross_entropy_grad},
    {"counted_mean", counted_mean},
    {NULL},
};

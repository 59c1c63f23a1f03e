/* Ops that normalise along the last axis. An output row holds the terms of a sum until its own
 * values are known. */
#include "kernels/cpu/exp.h"
#include "kernels/cpu/real.h"

real TYPED(ls_cpu_largest)(const real *x, int64_t n) {
    real largest = -INFINITY;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < n; i++)
        largest = x[i] > largest ? x[i] : largest;
    return largest;
}

real TYPED(ls_cpu_sum_exp)(real *terms, const real *x, real shift, int64_t n) {
    TYPED(ls_cpu_exp)(terms, x, shift, n);
    return TYPED(ls_cpu_sum)(terms, n);
}

static real dot(real *terms, const real *a, const real *b, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        terms[i] = a[i] * b[i];
    return TYPED(ls_cpu_sum)(terms, n);
}

/* y[rows, n] = softmax(x[rows, n]). Subtracting the row's maximum keeps exp in range. */
static void softmax(const ls_cpu_work *work) {
    const row_shape shape = rows_of(input_type(work, 0));
    LS_PARALLEL(shape.rows * shape.n)
    for (int64_t row = 0; row < shape.rows; row++) {
        const real *x = (const real *)work->in[0] + row * shape.n;
        real *y = (real *)work->out[0] + row * shape.n;
        const real total = TYPED(ls_cpu_sum_exp)(y, x, TYPED(ls_cpu_largest)(x, shape.n), shape.n);
        for (int64_t i = 0; i < shape.n; i++)
            y[i] /= total;
    }
}

/* dx = y * (dy - sum(dy * y)). */
static void softmax_grad(const ls_cpu_work *work) {
    const row_shape shape = rows_of(input_type(work, 0));
    LS_PARALLEL(shape.rows * shape.n)
    for (int64_t row = 0; row < shape.rows; row++) {
        const real *dy = (const real *)work->in[0] + row * shape.n;
        const real *y = (const real *)work->in[1] + row * shape.n;
        real *dx = (real *)work->out[0] + row * shape.n;
        const real along = dot(dx, dy, y, shape.n);
        for (int64_t i = 0; i < shape.n; i++)
            dx[i] = y[i] * (dy[i] - along);
    }
}

/* y[rows] = log(sum(exp(x[rows, n]))). An infinite maximum is not subtracted, so that a shard
 * whose logits are all masked gives -infinity and not NaN. */
static void logsumexp(const ls_cpu_work *work) {
    const row_shape shape = rows_of(input_type(work, 0));
    LS_PARALLEL(shape.rows * shape.n)
    for (int64_t row = 0; row < shape.rows; row++) {
        const real *x = (const real *)work->in[0] + row * shape.n;
        real *terms = (real *)work->scratch + row * shape.n;
        const real largest = TYPED(ls_cpu_largest)(x, shape.n);
        const real shift = isinf(largest) ? 0 : largest;
        ((real *)work->out[0])[row] =
            shift + MATH(log)(TYPED(ls_cpu_sum_exp)(terms, x, shift, shape.n));
    }
}

/* normal[n] = (x - mean) * scale. Returns scale = 1 / sqrt(variance + eps). The variance takes a
 * second pass, which a large mean cannot cancel. */
static real normalise(real *normal, const real *x, real eps, int64_t n) {
    const real mean = TYPED(ls_cpu_sum)(x, n) / (real)n;
    for (int64_t i = 0; i < n; i++)
        normal[i] = (x[i] - mean) * (x[i] - mean);
    const real scale = 1 / MATH(sqrt)(TYPED(ls_cpu_sum)(normal, n) / (real)n + eps);
    for (int64_t i = 0; i < n; i++)
        normal[i] = (x[i] - mean) * scale;
    return scale;
}

static void layer_norm(const ls_cpu_work *work) {
    const row_shape shape = rows_of(input_type(work, 0));
    const real *gain = work->in[1], *bias = work->in[2];
    LS_PARALLEL(shape.rows * shape.n)
    for (int64_t row = 0; row < shape.rows; row++) {
        real *y = (real *)work->out[0] + row * shape.n;
        normalise(y, (const real *)work->in[0] + row * shape.n, real_attr(work, 0), shape.n);
        for (int64_t i = 0; i < shape.n; i++)
            y[i] = y[i] * gain[i] + bias[i];
    }
}

/* With g = dy * gain: dx = (g - mean(g) - normal * mean(g * normal)) * scale.
 * dgain and dbias are the sums over rows of dy * normal, which scratch ends with, and of dy. */
static void layer_norm_grad(const ls_cpu_work *work) {
    const row_shape shape = rows_of(input_type(work, 0));
    const int64_t n = shape.n;
    const real *gain = work->in[2];
    LS_PARALLEL(shape.rows * n)
    for (int64_t row = 0; row < shape.rows; row++) {
        const real *dy = (const real *)work->in[0] + row * n;
        real *dx = (real *)work->out[0] + row * n, *normal = (real *)work->scratch + row * n;
        const real scale =
            normalise(normal, (const real *)work->in[1] + row * n, real_attr(work, 0), n);
        const real level = dot(dx, dy, gain, n) / (real)n;
        const real along = dot(dx, dx, normal, n) / (real)n;
        for (int64_t i = 0; i < n; i++) {
            dx[i] = (dy[i] * gain[i] - level - normal[i] * along) * scale;
            normal[i] *= dy[i];
        }
    }
    TYPED(ls_cpu_sum_rows)(work->out[1], work->scratch, shape.rows, n);
    TYPED(ls_cpu_sum_rows)(work->out[2], work->in[0], shape.rows, n);
}

const ls_cpu_op TYPED(ls_cpu_rows)[] = {
    {"softmax", softmax},
    {"softmax_grad", softmax_grad},
    {"logsumexp", logsumexp, .needs_scratch = true},
    {"layer_norm", layer_norm},
    {"layer_norm_grad", layer_norm_grad, .needs_scratch = true},
    {NULL},
};

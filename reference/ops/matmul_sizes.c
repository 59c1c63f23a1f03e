/* The sums of the sizes and of the squares of a product's terms. A bound needs few of their bits,
 * so they are taken by sgemm, at twice the speed, whenever a power of two brings all factors into a
 * range in which no product of squares overflows or underflows f32. */
#include "reference/ops/matmul_error.h"

#include <cblas.h>

/* Sizes in [2^LEAST, 2^MOST) keep the sum of 2^10 fourth powers among f32's normal numbers. */
enum { LEAST = -31, MOST = 29 };

LS_VECTORISED static bool narrow_sizes(float *to, const double *x, double scale, int64_t count) {
    int64_t is_lost = 0;
#pragma omp simd reduction(| : is_lost)
    for (int64_t i = 0; i < count; i++) {
        const double scaled = x[i] * scale;
        to[i] = (float)scaled;
        const int64_t is_non_zero = ls_bits(x[i]) != 0;
        is_lost |= is_non_zero & (ls_bits(scaled) < ls_power_bits(LEAST));
    }
    return !is_lost;
}

/* Returns the power of two that takes `to` back to x, or 0 if the sizes lie too far apart. */
static double narrow(float *to, const double *x, int64_t count) {
    int exponent = 0;
    (void)frexp(ls_largest_finite_size(x, count), &exponent);
    return narrow_sizes(to, x, ldexp(1, MOST - exponent), count) ? ldexp(1, exponent - MOST) : 0;
}

LS_VECTORISED static void square_floats(float *x, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        x[i] *= x[i];
}

LS_VECTORISED static void add_scaled_floats(double *sum, const float *x, double scale,
                                            int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        sum[i] += x[i] * scale;
}

/* sum += scale * a * b, by way of c. */
static void add_product(const ls_gemm *shape, const float *a, const float *b, float *c,
                        double scale, double *sum) {
    const int m = (int)shape->m, n = (int)shape->n, k = (int)shape->k;
    cblas_sgemm(CblasRowMajor, shape->transpose_a ? CblasTrans : CblasNoTrans,
                shape->transpose_b ? CblasTrans : CblasNoTrans, m, n, k, 1, a,
                shape->transpose_a ? m : k, b, shape->transpose_b ? k : n, 0, c, n);
    add_scaled_floats(sum, c, scale, shape->m * shape->n);
}

void ls_add_sizes_and_squares(const ls_gemm *shape, double *a, double *b, float *room,
                              double *sizes, double *squares) {
    const int64_t in_a = shape->m * shape->k, in_b = shape->k * shape->n;
    float *narrow_a = room, *narrow_b = narrow_a + in_a, *c = narrow_b + in_b;
    const double scale = narrow(narrow_a, a, in_a) * narrow(narrow_b, b, in_b);
    if (scale == 0) {
        ls_dgemm(shape, a, b, 1, sizes);
        ls_take_squares(a, in_a);
        ls_take_squares(b, in_b);
        ls_dgemm(shape, a, b, 1, squares);
        return;
    }
    add_product(shape, narrow_a, narrow_b, c, scale * (1 + 0x1p-13), sizes); /* never too little */
    square_floats(narrow_a, in_a + in_b);
    add_product(shape, narrow_a, narrow_b, c, scale * scale, squares);
}

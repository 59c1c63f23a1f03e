/* What a device's liberties do to a matrix product, and the error that it usually makes. */
#include "reference/ops/matmul_error.h"

#include "reference/ops/fp8.h"
#include "reference/ops/terms.h"

enum { MAX_SPLITS = 32 }; /* roundings that half_split_k is allowed in the worst case */

/* A device may multiply the two scales first, or the sum by each in turn. */
static void allow_for_scales(const ls_product_tile *tile, double k, ls_matmul_liberties *taken) {
    const ls_kernel *kernel = tile->kernel;
    const ls_liberties *liberties = &kernel->liberties;
    const ls_tensor *inputs = kernel->inputs;
    const double of_sums = k * ls_largest(inputs[0].type.dtype) * ls_largest(inputs[1].type.dtype);
    taken->scalings = 3;
    taken->magnified = of_sums + k * tile->reach_of_scales;
    taken->scales_overflow = ls_overflows(kernel, of_sums * tile->reach_of_scales);
    if (liberties->fp8_sum_bits == 0)
        return;
    taken->adder_unit = ldexp(1, -liberties->fp8_sum_bits);
    taken->adder_span = fmin(kernel->attrs->ints[LS_SCALED_LINES] ? fmin(k, LS_FP8_BLOCK) : k,
                             liberties->fp8_sum_span ? liberties->fp8_sum_span : k);
}

ls_matmul_liberties ls_liberties_of_tile(const ls_product_tile *tile) {
    const ls_kernel *kernel = tile->kernel;
    const ls_liberties *liberties = &kernel->liberties;
    const ls_dtype dtype = kernel->inputs[0].type.dtype;
    const double k = (double)tile->shape.k;
    ls_matmul_liberties taken = {liberties->tf32 && dtype == LS_F32,
                                 liberties->truncating_matmul && dtype != LS_F64};
    if (ls_is_half(dtype) && liberties->half_accumulator)
        taken.half_roundings = 2 * k;
    else if (ls_is_half(dtype) && liberties->half_split_k)
        taken.half_roundings = fmin(k, MAX_SPLITS);
    taken.headroom = taken.half_roundings > 0 ? kernel->largest / ls_largest(dtype) : 1;
    if (ls_is_scaled(kernel))
        allow_for_scales(tile, k, &taken);
    return taken;
}

/* Sizes are given by their bits. Those in [raised_from, least) become `least`. */
LS_VECTORISED static void clamp_sizes(double *x, int64_t count, int64_t raised_from, int64_t least,
                                      int64_t most) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        int64_t size = ls_bits(x[i]) & INT64_MAX;
        size = ls_select(size < ls_bits(INFINITY), size, 0);
        size = ls_select((size >= raised_from) & (size < least), least, size);
        x[i] = ls_from_bits(ls_select(size > most, ls_bits(0x1p300), size));
    }
}

/* Tensor cores align a subnormal, and TF32 cuts it, as if it were the smallest normal number. A
 * factor that TF32 rounds to infinity gets a size that overflows in any product. */
void ls_take_sizes(const ls_product_tile *tile, const ls_matmul_liberties *taken, int64_t k,
                   double *a, double *b) {
    const bool aligns = taken->tf32 || taken->truncates || taken->adder_unit > 0;
    for (int operand = 0; operand < 2; operand++) {
        const ls_dtype dtype = tile->kernel->inputs[operand].type.dtype;
        const double least = aligns ? ls_smallest_normal(dtype) : 0;
        const double most = taken->tf32 ? ls_largest(dtype) * (1 - 0x1p-11) : INFINITY;
        clamp_sizes(operand ? b : a, k * (operand ? tile->shape.n : tile->shape.m), !taken->tf32,
                    ls_bits(least), ls_bits(most));
    }
}

LS_VECTORISED static void square_each(double *x, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        x[i] *= x[i];
}

void ls_take_squares(double *x, int64_t count) {
    square_each(x, count);
}

double ls_unless_product_overflows(const ls_kernel *kernel, const ls_matmul_liberties *taken,
                                   double slack, double y, double sizes) {
    /* Infinite sizes can leave the slack NaN, which fmax drops. */
    const double reach = (sizes + fmax(slack, 0)) * taken->headroom;
    if (taken->truncates && ls_overflows(kernel, reach))
        return LS_UNBOUNDED; /* toward zero, an overflow may stop at a number */
    if (taken->scales_overflow)
        return ls_may_overflow(slack);
    if (taken->tf32 && isinf(y))
        return ls_may_overflow(0); /* inf times an operand that was cut to 0 */
    return ls_unless_overflow(kernel, slack, reach);
}

/* Sets sizes = |a| * |b|, unless the largest factors show that no sum can overflow. */
static bool may_overflow(const ls_product_tile *tile, const ls_matmul_liberties *taken, double *a,
                         double *b, double *sizes) {
    const ls_gemm *shape = &tile->shape;
    const double in_a = ls_largest_finite_size(a, shape->m * shape->k);
    const double in_b = ls_largest_finite_size(b, shape->k * shape->n);
    const double reach = 2 * (double)shape->k * ls_reach(in_a) * ls_reach(in_b) * taken->headroom;
    if (!ls_overflows(tile->kernel, reach))
        return false;
    ls_take_sizes(tile, taken, shape->k, a, b);
    ls_dgemm(shape, a, b, 0, sizes);
    return true;
}

/* Rounding errors walk at random, or drift where terms are alike (see ls_drift). A tensor core also
 * drops up to half a unit of the running sum with each term, and cutting both operands to TF32
 * loses up to 2^-10 on average. A narrow adder does the same in its own unit, over its span, in
 * which the running sum is on average half of the last. */
void ls_usual_product_error(const ls_product_tile *tile, double *a, double *b, double *y,
                            double *slack) {
    const ls_kernel *kernel = tile->kernel;
    const ls_gemm *shape = &tile->shape;
    const ls_dtype dtype = kernel->outputs[0].type.dtype;
    const ls_matmul_liberties taken = ls_liberties_of_tile(tile);
    const double k = (double)shape->k;
    double *sizes = slack + shape->m * shape->n;
    const bool has_sizes = may_overflow(tile, &taken, a, b, sizes);
    /* Beside a 16-bit result's rounding, the terms' own f32 errors are not worth a product. */
    const bool counts_terms =
        !ls_is_half(dtype) || taken.half_roundings > 0 || taken.adder_unit > 0;
    if (counts_terms) {
        ls_take_squares(a, shape->m * shape->k);
        ls_take_squares(b, shape->k * shape->n);
        ls_dgemm(shape, a, b, 0, slack);
    }
    const double relative = ls_roundings(kernel, k + taken.scalings) +
                            ls_roundings_of(kernel, taken.adder_span, taken.adder_unit) +
                            (taken.tf32 ? 0x1p-10 : 0) +
                            ls_roundings_of(kernel, taken.half_roundings, ls_unit_roundoff(dtype));
    const double drift = (taken.truncates ? k * kernel->unit / 2 : 0) + (taken.tf32 ? 0x1p-10 : 0) +
                         taken.adder_span * taken.adder_unit / 4;
    const double of_like_term =
        (kernel->unit + taken.half_roundings / fmax(k, 1) * ls_unit_roundoff(dtype)) / 6;
    const double kept = 1 - fmin(drift, 1) * ((double)(kernel->salt >> 11) * 0x1p-53);
    for (int64_t i = 0; i < shape->m * shape->n; i++) {
        /* BLAS's last bits vary with its threads, and must not reach the hash. */
        double value = dtype == LS_F64 ? y[i] : (float)y[i];
        value = isinf(value) ? y[i] : value;
        const double squares = counts_terms ? slack[i] : 0;
        const double walk = relative * sqrt(value * value + squares);
        const double of_likeness = of_like_term * ls_like_terms(value, squares) * fabs(value);
        slack[i] = of_likeness > walk ? of_likeness : walk;
        y[i] = value * kept;
        if ((has_sizes && ls_overflows(kernel, sizes[i] * taken.headroom)) ||
            (taken.tf32 && isinf(value)) || taken.scales_overflow)
            slack[i] = ls_may_overflow(slack[i]);
    }
}

/* A block adds a few exact products and the running sum. All of them are aligned to the largest
 * exponent among them, lose the bits that fall too far below it, and are then added exactly. A
 * product is not normalised: its exponent is the sum of its factors'.
 *
 * The loops run along a strip of columns of the result, so that they vectorise. */
#include "kernels/cpu/tensor_core.h"

#include "kernels/cpu/convert.h"
#include "kernels/cpu/kernel.h"
#include "reference/base/arena.h"
#include "reference/base/error.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    STRIP = 32,
    FIT_IN_32_BITS = 16,  /* aligned products, each below 4 * 2^25 */
    NO_FLOOR = -512,      /* below the exponent of any product of non-zero numbers */
    ZERO_EXPONENT = -1024 /* keeps a zero from deciding the alignment */
};

static const ls_tensor_core cores[] = {
    {"v100", 4, 0, 23, NO_FLOOR},
    {"a100", 8, 4, 24, -132},
    {"h100", 16, 8, 25, -133, 32, 13},
    {"b200", 16, 8, 25, -133, 32, 25, true},
};

const ls_tensor_core *ls_tensor_core_at(int index) {
    return index < LS_LENGTH(cores) ? &cores[index] : NULL;
}

const ls_tensor_core *ls_find_tensor_core(const char *name) {
    for (int index = 0; index < LS_LENGTH(cores); index++)
        if (strcmp(cores[index].name, name) == 0)
            return &cores[index];
    return NULL;
}

#define INLINE static inline __attribute__((always_inline))

INLINE bool is_fp8(const ls_core_mode *mode) {
    return mode->input == LS_E4M3 || mode->input == LS_E5M2;
}

/* significand * 2^exponent, with a significand below 2 in size. */
typedef struct {
    float significand;
    int32_t exponent;
} factor;

/* One row of a strip of b. */
typedef struct {
    float significands[STRIP];
    int32_t exponents[STRIP];
} strip_row;

/* 2^exponent, or 0 below the normal range. */
INLINE float power_of_two(int32_t exponent) {
    return ls_bits_float((uint32_t)(exponent > -127 ? exponent + 127 : 0) << 23);
}

INLINE double wide_power_of_two(int32_t exponent) {
    const union {
        uint64_t bits;
        double value;
    } pun = {.bits = (uint64_t)(exponent + 1023) << 52};
    return pun.value;
}

/* A subnormal counts at the lowest exponent of its type. */
INLINE int32_t exponent_of(float x, int32_t lowest) {
    const int32_t exponent = (int32_t)(ls_float_bits(x) >> 23 & 0xffU) - 127;
    return x == 0 ? ZERO_EXPONENT : exponent > lowest ? exponent : lowest;
}

/* Infinities and NaNs become zeros here; add_nonfinite deals with them. */
static factor split(float x, ls_dtype input) {
    const float kept = ls_bits_float(ls_float_bits(x) & ~0x1fffU); /* changes only f32 inputs */
    if (kept == 0 || !isfinite(x))
        return (factor){0, ZERO_EXPONENT};
    const int32_t lowest = input == LS_E4M3 ? -6 : input == LS_F16 || input == LS_E5M2 ? -14 : -126;
    const int32_t exponent = exponent_of(kept, lowest);
    return (factor){(float)(kept * wide_power_of_two(-exponent)), exponent};
}

/* Toward zero; what is too large for f32 becomes infinite. */
INLINE float truncate_to_f32(double x) {
    const float nearest = (float)x;
    const float size = fabs(x) < 0x1p128 ? fabsf(nearest) : 0;
    return ls_bits_float(ls_float_bits(nearest) - (size > fabs(x)));
}

/* sums[STRIP] += `count` products, each in whole units of 2^(top - kept). */
INLINE void add_products(double *restrict sums, const int32_t *restrict top, int32_t kept,
                         const factor *restrict a, const strip_row *restrict b, int count) {
    int32_t products[STRIP] = {0};
    for (int i = 0; i < count; i++) {
#pragma omp simd
        for (int j = 0; j < STRIP; j++) {
            /* Any shift below -2 gives 0. Stopping at -64 avoids slow subnormal arithmetic. */
            const int32_t shift = a[i].exponent + kept + b[i].exponents[j] - top[j];
            products[j] += (int32_t)(a[i].significand * b[i].significands[j] *
                                     power_of_two(shift > -64 ? shift : -64));
        }
    }
    for (int j = 0; j < STRIP; j++)
        sums[j] += products[j];
}

/* exact[STRIP] = the aligned sum of c[STRIP] and `count` products. */
INLINE void add_block(const ls_core_mode *mode, double *restrict exact, const float *restrict c,
                      const factor *restrict a, const strip_row *restrict b, int count) {
    const int32_t kept = is_fp8(mode) ? mode->core->fp8_bits : mode->core->fraction_bits;
    const int32_t lowest = mode->core->lowest_exponent;
    const int32_t lowest_of_c = mode->f16_accumulator ? -14 : -126;
    int32_t top[STRIP];
    for (int j = 0; j < STRIP; j++) {
        const int32_t exponent = exponent_of(c[j], lowest_of_c);
        top[j] = exponent > lowest ? exponent : lowest;
    }
    for (int i = 0; i < count; i++) {
#pragma omp simd
        for (int j = 0; j < STRIP; j++) {
            const int32_t exponent = a[i].exponent + b[i].exponents[j];
            top[j] = exponent > top[j] ? exponent : top[j];
        }
    }
    double products[STRIP] = {0};
    for (int i = 0; i < count; i += FIT_IN_32_BITS)
        add_products(products, top, kept, a + i, b + i,
                     count - i < FIT_IN_32_BITS ? count - i : FIT_IN_32_BITS);
    for (int j = 0; j < STRIP; j++) {
        const double finite = fabsf(c[j]) < INFINITY ? c[j] : 0;
        const double aligned = (int32_t)(finite * wide_power_of_two(kept - top[j]));
        exact[j] = (aligned + products[j]) * wide_power_of_two(top[j] - kept) + (c[j] - finite);
    }
}

/* c[STRIP] += a[k] b[k, STRIP]. */
INLINE void multiply_strip(const ls_core_mode *mode, float *c, const factor *a, const strip_row *b,
                           int64_t k) {
    static const float zeros[STRIP];
    const ls_tensor_core *core = mode->core;
    const int block = is_fp8(mode)            ? core->fp8_block
                      : mode->input == LS_F32 ? core->tf32_block
                                              : core->half_block;
    const bool adds_after = is_fp8(mode) && core->fp8_adds_after;
    const uint32_t kept = is_fp8(mode) && core->fp8_bits < 23 ? ~0U << (23 - core->fp8_bits) : ~0U;
    for (int64_t first = 0; first < k; first += block) {
        double exact[STRIP];
        add_block(mode, exact, adds_after ? zeros : c, a + first, b + first,
                  k - first < block ? (int)(k - first) : block);
        if (mode->f16_accumulator)
            ls_cpu_round(exact, LS_F64, LS_F16, STRIP);
        for (int j = 0; j < STRIP; j++) {
            const float sum = ls_bits_float(ls_float_bits(truncate_to_f32(exact[j])) & kept);
            c[j] = adds_after ? c[j] + sum : sum;
        }
    }
}

typedef void strip_kernel(const ls_core_mode *, float *, const factor *, const strip_row *,
                          int64_t);

/* The same code for each instruction set. All arithmetic in it is exact, so the bits agree. */
#define STRIP_KERNEL(name)                                                                         \
    static void name(const ls_core_mode *mode, float *c, const factor *a, const strip_row *b,      \
                     int64_t k) {                                                                  \
        multiply_strip(mode, c, a, b, k);                                                          \
    }

STRIP_KERNEL(multiply_strip_plain)
#ifdef __x86_64__
__attribute__((target("avx2"))) STRIP_KERNEL(multiply_strip_avx2)
#endif

    static strip_kernel *choose_kernel(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return multiply_strip_avx2;
#endif
    return multiply_strip_plain;
}

static float a_at(const ls_gemm *gemm, const float *a, int64_t row, int64_t i) {
    return a[gemm->transpose_a ? i * gemm->m + row : row * gemm->k + i];
}

static float b_at(const ls_gemm *gemm, const float *b, int64_t i, int64_t column) {
    return b[gemm->transpose_b ? column * gemm->k + i : i * gemm->n + column];
}

/* Adds, by the rules of IEEE 754, the products of term i that have a factor which is not finite. */
static void add_nonfinite(const ls_gemm *gemm, int64_t i, const float *a, const float *b,
                          float *c) {
    for (int64_t row = 0; row < gemm->m; row++) {
        const float x = a_at(gemm, a, row, i);
        for (int64_t column = 0; !isfinite(x) && column < gemm->n; column++)
            c[row * gemm->n + column] += x * b_at(gemm, b, i, column);
    }
    for (int64_t column = 0; column < gemm->n; column++) {
        const float y = b_at(gemm, b, i, column);
        for (int64_t row = 0; !isfinite(y) && row < gemm->m; row++)
            c[row * gemm->n + column] += a_at(gemm, a, row, i) * y;
    }
}

static void split_row(strip_row *row, const ls_gemm *gemm, const float *b, int64_t i,
                      int64_t column, ls_dtype input) {
    for (int j = 0; j < STRIP; j++) {
        const factor y = split(column + j < gemm->n ? b_at(gemm, b, i, column + j) : 0, input);
        row->significands[j] = y.significand;
        row->exponents[j] = y.exponent;
    }
}

bool ls_tensor_core_terms(const ls_core_mode *mode, const ls_gemm *gemm, int64_t first,
                          int64_t count, const float *a, const float *b, float *c) {
    const int64_t m = gemm->m, n = gemm->n;
    ls_auto_free factor *rows = malloc((size_t)(m * count + 1) * sizeof *rows);
    ls_auto_free strip_row *strip = malloc((size_t)(count + 1) * sizeof *strip);
    if (!rows || !strip)
        return false;
    for (int64_t row = 0; row < m; row++)
        for (int64_t i = 0; i < count; i++)
            rows[row * count + i] = split(a_at(gemm, a, row, first + i), mode->input);

    strip_kernel *kernel = choose_kernel();
    for (int64_t column = 0; column < n; column += STRIP) {
        const size_t bytes = (size_t)(n - column < STRIP ? n - column : STRIP) * sizeof *c;
        for (int64_t i = 0; i < count; i++)
            split_row(&strip[i], gemm, b, first + i, column,
                      is_fp8(mode) ? mode->fp8_b : mode->input);
        LS_PARALLEL(m * count * STRIP)
        for (int64_t row = 0; row < m; row++) {
            float sums[STRIP] = {0};
            memcpy(sums, c + row * n + column, bytes);
            kernel(mode, sums, rows + row * count, strip, count);
            memcpy(c + row * n + column, sums, bytes);
        }
    }
    for (int64_t i = first; i < first + count; i++)
        add_nonfinite(gemm, i, a, b, c);
    return true;
}

bool ls_tensor_core_gemm(const ls_core_mode *mode, const ls_gemm *gemm, const float *a,
                         const float *b, float *c) {
    return ls_tensor_core_terms(mode, gemm, 0, gemm->k, a, b, c);
}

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
    NO_FLOOR = -512,      /* below the exponent of any product of non-zero numbers */
    ZERO_EXPONENT = -1024 /* keeps a zero from deciding the alignment */
};

static const ls_tensor_core cores[] = {
    {"v100", 4, 0, 23, NO_FLOOR},
    {"a100", 8, 4, 24, -132},
    {"h100", 16, 8, 25, -133},
    {"b200", 16, 8, 25, -133},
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
    const int32_t exponent = exponent_of(kept, input == LS_F16 ? -14 : -126);
    return (factor){(float)(kept * wide_power_of_two(-exponent)), exponent};
}

/* Toward zero; what is too large for f32 becomes infinite. */
INLINE float truncate_to_f32(double x) {
    const float nearest = (float)x;
    const float size = fabs(x) < 0x1p128 ? fabsf(nearest) : 0;
    return ls_bits_float(ls_float_bits(nearest) - (size > fabs(x)));
}

/* exact[STRIP] = the aligned sum of c[STRIP] and `count` products. The products' sum fits 32 bits:
 * there are at most 16, each below 4 * 2^25. */
INLINE void add_block(const ls_core_mode *mode, double *restrict exact, const float *restrict c,
                      const factor *restrict a, const strip_row *restrict b, int count) {
    const int32_t kept = mode->core->fraction_bits, lowest = mode->core->lowest_exponent;
    const int32_t lowest_of_c = mode->f16_accumulator ? -14 : -126;
    int32_t top[STRIP], products[STRIP] = {0};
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
    for (int i = 0; i < count; i++) {
#pragma omp simd
        for (int j = 0; j < STRIP; j++) {
            /* Any shift below -2 gives 0. Stopping at -64 avoids slow subnormal arithmetic. */
            const int32_t shift = a[i].exponent + kept + b[i].exponents[j] - top[j];
            products[j] += (int32_t)(a[i].significand * b[i].significands[j] *
                                     power_of_two(shift > -64 ? shift : -64));
        }
    }
    for (int j = 0; j < STRIP; j++) {
        const double finite = fabsf(c[j]) < INFINITY ? c[j] : 0;
        const double aligned = (int32_t)(finite * wide_power_of_two(kept - top[j]));
        exact[j] = (aligned + products[j]) * wide_power_of_two(top[j] - kept) + (c[j] - finite);
    }
}

/* c[STRIP] += a[k] b[k, STRIP]. */
INLINE void multiply_strip(const ls_core_mode *mode, float *c, const factor *a, const strip_row *b,
                           int64_t k) {
    const int block = mode->input == LS_F32 ? mode->core->tf32_block : mode->core->half_block;
    for (int64_t first = 0; first < k; first += block) {
        double exact[STRIP];
        add_block(mode, exact, c, a + first, b + first,
                  k - first < block ? (int)(k - first) : block);
        if (mode->f16_accumulator)
            ls_cpu_round(exact, LS_F64, LS_F16, STRIP);
        for (int j = 0; j < STRIP; j++)
            c[j] = truncate_to_f32(exact[j]);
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

static bool all_finite(const float *x, int64_t count) {
    int finite = 1;
    for (int64_t i = 0; i < count; i++)
        finite &= fabsf(x[i]) < INFINITY;
    return finite;
}

/* Adds, by the rules of IEEE 754, the products that have a factor which is not finite. */
static void add_nonfinite(const ls_gemm *gemm, const float *a, const float *b, float *c) {
    if (all_finite(a, gemm->m * gemm->k) && all_finite(b, gemm->k * gemm->n))
        return;
    for (int64_t i = 0; i < gemm->k; i++) {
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
}

static void split_strip(strip_row *strip, const ls_gemm *gemm, const float *b, int64_t column,
                        ls_dtype input) {
    for (int64_t i = 0; i < gemm->k; i++) {
        for (int j = 0; j < STRIP; j++) {
            const factor y = split(column + j < gemm->n ? b_at(gemm, b, i, column + j) : 0, input);
            strip[i].significands[j] = y.significand;
            strip[i].exponents[j] = y.exponent;
        }
    }
}

bool ls_tensor_core_gemm(const ls_core_mode *mode, const ls_gemm *gemm, const float *a,
                         const float *b, float *c) {
    const int64_t m = gemm->m, n = gemm->n, k = gemm->k;
    ls_auto_free factor *rows = malloc((size_t)(m * k + 1) * sizeof *rows);
    ls_auto_free strip_row *strip = malloc((size_t)(k + 1) * sizeof *strip);
    const bool allocated = rows && strip;
    for (int64_t row = 0; allocated && row < m; row++)
        for (int64_t i = 0; i < k; i++)
            rows[row * k + i] = split(a_at(gemm, a, row, i), mode->input);

    strip_kernel *kernel = choose_kernel();
    for (int64_t column = 0; allocated && column < n; column += STRIP) {
        const size_t bytes = (size_t)(n - column < STRIP ? n - column : STRIP) * sizeof *c;
        split_strip(strip, gemm, b, column, mode->input);
        LS_PARALLEL(m * k * STRIP)
        for (int64_t row = 0; row < m; row++) {
            float sums[STRIP] = {0};
            memcpy(sums, c + row * n + column, bytes);
            kernel(mode, sums, rows + row * k, strip, k);
            memcpy(c + row * n + column, sums, bytes);
        }
    }
    add_nonfinite(gemm, a, b, c);
    return allocated;
}

/* Every conversion to or from 16 or 8 bits passes through f32. What f32 cannot hold is rounded to
 * odd on the way, which keeps the second rounding from seeing a false tie. The scalar routines have
 * no branches that a vectoriser could not turn into selects. */
#include "kernels/cpu/convert.h"

#include "kernels/cpu/kernel.h"

#include <math.h>
#include <string.h>

enum { TILE = 1024 };

static const uint32_t f32_sign = 0x80000000U, f32_infinity = 0x7f800000U;
static const uint32_t f16_rebias = (127U - 15U) << 23;

static inline float from_f16(uint16_t half) {
    const uint32_t size = half & 0x7fffU;
    const uint32_t normal = (size << 13) + (size >= 0x7c00U ? 2 * f16_rebias : f16_rebias);
    const uint32_t subnormal = ls_float_bits((float)(int32_t)size * 0x1p-24F);
    return ls_bits_float((size < 0x400U ? subnormal : normal) | (uint32_t)(half & 0x8000U) << 16);
}

static inline uint16_t to_f16(float value) {
    const uint32_t bits = ls_float_bits(value), size = bits & ~f32_sign;
    const uint32_t normal = (size - f16_rebias + 0xfffU + (size >> 13 & 1U)) >> 13;
    /* The f32 numbers just above 0.5 are spaced as the f16 subnormals are, so the adder rounds. */
    const uint32_t subnormal = ls_float_bits(ls_bits_float(size) + 0.5F) - ls_float_bits(0.5F);
    uint32_t half = size < ls_float_bits(0x1p-14F) ? subnormal : normal;
    half = size >= ls_float_bits(0x1p16F) ? 0x7c00U : half;
    half = size > f32_infinity ? 0x7e00U : half;
    return (uint16_t)(half | (bits & f32_sign) >> 16);
}

static inline float from_bf16(uint16_t half) {
    return ls_bits_float((uint32_t)half << 16);
}

static inline uint16_t to_bf16(float value) {
    const uint32_t bits = ls_float_bits(value);
    const uint32_t rounded = bits + 0x7fffU + (bits >> 16 & 1U);
    return (uint16_t)(((bits & ~f32_sign) > f32_infinity ? 0x7fc00000U : rounded) >> 16);
}

/* E5M2 is the top half of an f16. */
static inline float from_e5m2(uint8_t code) {
    return from_f16((uint16_t)(code << 8));
}

/* Moved into an f16, whose bias is 8 more, the fields make 2^-8 of the number. */
static inline float from_e4m3(uint8_t code) {
    const float value = from_f16((uint16_t)((code & 0x80U) << 8 | (code & 0x7fU) << 7)) * 256;
    return (code & 0x7fU) == 0x7fU ? NAN : value;
}

/* As to_f16, for a type with `bits` fraction bits, in which what is too large gets the code `last`.
 */
static inline uint8_t to_fp8(float value, unsigned bits, unsigned bias, uint32_t last) {
    const uint32_t size = ls_float_bits(value) & ~f32_sign, cut = 23 - bits;
    const uint32_t normal =
        (size - ((127U - bias) << 23) + (1U << (cut - 1)) - 1 + (size >> cut & 1U)) >> cut;
    const float rounder = ls_bits_float((128U - bias + cut) << 23);
    const uint32_t subnormal =
        ls_float_bits(ls_bits_float(size) + rounder) - ls_float_bits(rounder);
    uint32_t code = size < (128U - bias) << 23 ? subnormal : normal;
    code = code > last ? last : code;
    code = size > f32_infinity ? 0x7fU : code;
    return (uint8_t)(code | (ls_float_bits(value) & f32_sign) >> 24);
}

static inline uint8_t to_e4m3(float value) {
    return to_fp8(value, 3, 7, 0x7eU);
}

static inline uint8_t to_e5m2(float value) {
    return to_fp8(value, 2, 15, 0x7cU);
}

/* Of the two f32 numbers around an inexact value, the one whose last bit is set. */
static inline float f64_to_odd(double value) {
    const float nearest = (float)value;
    const uint32_t toward_zero = ls_float_bits(nearest) - (fabsf(nearest) > fabs(value));
    return ls_bits_float(toward_zero | (nearest != value));
}

static float i64_to_odd(int64_t value) {
    uint64_t size = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    float scale = value < 0 ? -1.0F : 1.0F;
    while (size >> 24) {
        size = size >> 1 | (size & 1U);
        scale *= 2;
    }
    return (float)size * scale;
}

#define CONVERT(to_type, from_type, function)                                                      \
    for (int64_t i = 0; i < count; i++)                                                            \
    ((to_type *)to)[i] = function(((const from_type *)from)[i])

static void to_floats(void *restrict to, const void *restrict from, ls_dtype dtype, int64_t count,
                      bool to_odd) {
    if (dtype == LS_F16)
        CONVERT(float, uint16_t, from_f16);
    else if (dtype == LS_BF16)
        CONVERT(float, uint16_t, from_bf16);
    else if (dtype == LS_E4M3)
        CONVERT(float, uint8_t, from_e4m3);
    else if (dtype == LS_E5M2)
        CONVERT(float, uint8_t, from_e5m2);
    else if (dtype == LS_U8)
        CONVERT(float, uint8_t, (float));
    else if (dtype == LS_F64 && to_odd)
        CONVERT(float, double, f64_to_odd);
    else if (dtype == LS_F64)
        CONVERT(float, double, (float));
    else if (to_odd)
        CONVERT(float, int64_t, i64_to_odd);
    else
        CONVERT(float, int64_t, (float));
}

static void from_floats(void *restrict to, ls_dtype dtype, const void *restrict from,
                        int64_t count) {
    if (dtype == LS_F16)
        CONVERT(uint16_t, float, to_f16);
    else if (dtype == LS_BF16)
        CONVERT(uint16_t, float, to_bf16);
    else if (dtype == LS_E4M3)
        CONVERT(uint8_t, float, to_e4m3);
    else if (dtype == LS_E5M2)
        CONVERT(uint8_t, float, to_e5m2);
    else
        CONVERT(double, float, (double));
}

static void convert_tile(void *to, ls_dtype to_dtype, const void *from, ls_dtype from_dtype,
                         int64_t count) {
    if (to_dtype == from_dtype) {
        memcpy(to, from, (size_t)count * ls_dtype_size(to_dtype));
    } else if (to_dtype == LS_F64 && from_dtype == LS_I64) {
        CONVERT(double, int64_t, (double));
    } else if (to_dtype == LS_F32) {
        to_floats(to, from, from_dtype, count, false);
    } else if (from_dtype == LS_F32) {
        from_floats(to, to_dtype, from, count);
    } else {
        float between[TILE];
        to_floats(between, from, from_dtype, count, true);
        from_floats(to, to_dtype, between, count);
    }
}

void ls_cpu_convert(void *to, ls_dtype to_dtype, const void *from, ls_dtype from_dtype,
                    int64_t count) {
    if (count <= TILE) {
        convert_tile(to, to_dtype, from, from_dtype, count);
        return;
    }
    LS_PARALLEL(count)
    for (int64_t first = 0; first < count; first += TILE)
        convert_tile((char *)to + (size_t)first * ls_dtype_size(to_dtype), to_dtype,
                     (const char *)from + (size_t)first * ls_dtype_size(from_dtype), from_dtype,
                     count - first < TILE ? count - first : TILE);
}

void ls_cpu_round(void *values, ls_dtype held, ls_dtype dtype, int64_t count) {
    for (int64_t first = 0; held != dtype && first < count; first += TILE) {
        const int64_t length = count - first < TILE ? count - first : TILE;
        void *tile = (char *)values + (size_t)first * ls_dtype_size(held);
        float narrow[TILE];
        convert_tile(narrow, dtype, tile, held, length);
        convert_tile(tile, held, narrow, dtype, length);
    }
}

#include "reference/number/round.h"

#include "reference/number/format.h"

#include <math.h>

/* Saturates, and takes NaN to 0, where a plain conversion would be undefined. */
static double round_to_integer(ls_dtype dtype, double x) {
    const double least = dtype == LS_U8 ? 0 : -0x1p63;
    const double most = dtype == LS_U8 ? UINT8_MAX : 0x1.fffffffffffffp62;
    if (isnan(x))
        return 0;
    return x < least ? least : x > most ? most : rint(x) + 0.0;
}

double ls_round(ls_dtype dtype, double x) {
    switch (dtype) {
    case LS_F64:
        return x;
    case LS_F32:
        return (float)x;
    case LS_F16:
    case LS_BF16:
        return ls_round_to(ls_format_of(dtype), x);
    default:
        return round_to_integer(dtype, x);
    }
}

double ls_round_stochastic(ls_dtype dtype, double x, double h) {
    if (dtype == LS_F64 || !ls_is_float(dtype) || !isfinite(x))
        return ls_round(dtype, x);
    return ls_round(dtype, ls_round_by_chance(ls_format_of(dtype), x, h));
}

LS_INLINE float float_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

LS_INLINE uint32_t float_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

/* Moves the fields into an f32 and adds the difference of the exponents' biases; twice that takes
 * the exponent of infinity and NaN to all ones. A subnormal is its bits times 2^-24. */
LS_INLINE float f16_value(uint16_t code) {
    const int32_t size = code & 0x7fff;
    const uint32_t rebias = (127U - 15U) << 23;
    const uint32_t is_special = -(uint32_t)(size >= 0x7c00), is_small = -(uint32_t)(size < 0x400);
    const uint32_t normal = ((uint32_t)size << 13) + rebias + (rebias & is_special);
    const uint32_t small = float_bits((float)size * 0x1p-24F);
    return float_from_bits((small & is_small) | (normal & ~is_small) | (code & 0x8000U) << 16);
}

/* After the rounding addition, the sum's low bits count the format's steps from zero to |x|. Added
 * to the exponent field, that count supplies the hidden bit and carries into the next binade. */
LS_INLINE uint16_t half_code(ls_format format, double x) {
    const int fraction_bits = format.precision - 1;
    const int64_t infinity = (int64_t)(2 * format.max_exponent + 1) << fraction_bits;
    const int64_t quiet_nan = infinity | INT64_C(1) << (fraction_bits - 1);
    const double rounder = ls_rounder(format, x);
    const int64_t steps = (ls_bits(fabs(x) + rounder) & INT64_MAX) - ls_bits(rounder);
    const uint64_t binade = ls_binade_bits(format, x) - ls_power_bits(1 - format.max_exponent);
    const int64_t size = (int64_t)(binade >> (52 - fraction_bits)) + steps;
    const int64_t sign = (int64_t)((uint64_t)ls_bits(x) >> 63 << 15);
    const int64_t code = (size > infinity ? infinity : size) | sign;
    return (uint16_t)ls_select((ls_bits(x) & INT64_MAX) > LS_EXPONENT_MASK, quiet_nan, code);
}

LS_INLINE double with_one_nan(double x) {
    const int64_t is_nan = (ls_bits(x) & INT64_MAX) > LS_EXPONENT_MASK;
    return ls_from_bits(ls_select(is_nan, LS_EXPONENT_MASK | INT64_C(1) << 51, ls_bits(x)));
}

LS_VECTORISED static void decode_narrow_floats(double *to, const void *from, ls_dtype dtype,
                                               int64_t count) {
    const float *singles = from;
    const uint16_t *halves = from;
    if (dtype == LS_F32) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            to[i] = singles[i];
    } else if (dtype == LS_F16) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            to[i] = f16_value(halves[i]);
    } else {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            to[i] = float_from_bits((uint32_t)halves[i] << 16);
    }
}

LS_VECTORISED static void decode_masks(double *to, const uint8_t *from, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        to[i] = from[i];
}

void ls_decode(double *to, const void *from, ls_dtype dtype, int64_t count) {
    if (count <= 0)
        return;
    if (dtype == LS_F64)
        memmove(to, from, (size_t)count * sizeof *to);
    else if (dtype == LS_U8)
        decode_masks(to, from, count);
    else if (dtype == LS_I64)
        for (int64_t i = 0; i < count; i++)
            to[i] = (double)((const int64_t *)from)[i];
    else
        decode_narrow_floats(to, from, dtype, count);
}

LS_VECTORISED static void encode_halves(uint16_t *to, ls_dtype dtype, const double *from,
                                        int64_t count) {
    const ls_format format = ls_format_of(dtype);
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        to[i] = half_code(format, from[i]);
}

LS_VECTORISED static void encode_singles(float *to, const double *from, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        to[i] = (float)with_one_nan(from[i]);
}

LS_VECTORISED static void encode_doubles(double *to, const double *from, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        to[i] = with_one_nan(from[i]);
}

/* round_to_integer without branches. Adding 2^52 leaves the nearest integer in the low bits. */
LS_VECTORISED static void encode_masks(uint8_t *to, const double *from, int64_t count) {
    const int64_t most = ls_bits(UINT8_MAX);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        const int64_t bits = ls_bits(from[i]);
        const int64_t size = ls_select((bits < 0) | (bits > LS_EXPONENT_MASK), 0, bits);
        to[i] = (uint8_t)ls_bits(ls_from_bits(ls_select(size > most, most, size)) + 0x1p52);
    }
}

void ls_encode(void *to, ls_dtype dtype, const double *from, int64_t count) {
    if (dtype == LS_F64)
        encode_doubles(to, from, count);
    else if (dtype == LS_F32)
        encode_singles(to, from, count);
    else if (dtype == LS_U8)
        encode_masks(to, from, count);
    else if (dtype == LS_I64)
        for (int64_t i = 0; i < count; i++)
            ((int64_t *)to)[i] = (int64_t)round_to_integer(dtype, from[i]);
    else
        encode_halves(to, dtype, from, count);
}

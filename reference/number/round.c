/* The processor converts f64 and f32. Every narrower floating type takes the same code, given only
 * its ls_format, so that a new one needs nothing here. Loops have no branches, and become vector
 * code. */
#include "reference/number/round.h"

#include "reference/number/format.h"

#include <math.h>

#define IS_HANDLED(dtype, bytes, fraction_bits, ...)                                               \
    _Static_assert(dtype == LS_F64 || dtype == LS_F32 || dtype == LS_I64 || dtype == LS_U8 ||      \
                       (fraction_bits > 0 && bytes <= 2),                                          \
                   "round.c cannot round, encode or decode " #dtype);
LS_DTYPE_ROWS(IS_HANDLED)

/* Saturates, and takes NaN to 0, where a plain conversion would be undefined. */
static double round_to_integer(ls_dtype dtype, double x) {
    const double least = dtype == LS_U8 ? 0 : -0x1p63;
    const double most = dtype == LS_U8 ? UINT8_MAX : 0x1.fffffffffffffp62;
    if (isnan(x))
        return 0;
    return x < least ? least : x > most ? most : rint(x) + 0.0;
}

double ls_round(ls_dtype dtype, double x) {
    if (dtype == LS_F64 || dtype == LS_F32)
        return dtype == LS_F32 ? (float)x : x;
    return ls_is_float(dtype) ? ls_round_to(ls_format_of(dtype), x) : round_to_integer(dtype, x);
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

/* The first code past the largest number: infinity's, or else NaN's. */
LS_INLINE int64_t beyond_code(ls_format format, int width) {
    const int64_t all_ones = INT64_MAX >> (64 - width);
    return all_ones - ((INT64_C(1) << (format.precision - 1)) - 1) * format.has_infinity;
}

/* Moves the fields into an f32 and adds the difference of the exponents' biases. A subnormal is its
 * bits times the smallest one. */
LS_INLINE float narrow_value(ls_format format, int width, uint32_t code) {
    const int fraction_bits = format.precision - 1;
    const int32_t size = (int32_t)code & ((1 << (width - 1)) - 1);
    const uint32_t is_special = -(uint32_t)(size >= (int32_t)beyond_code(format, width));
    const uint32_t is_small = -(uint32_t)(size < 1 << fraction_bits);
    const uint32_t rebias = (uint32_t)(126 + format.min_exponent) << 23;
    const uint32_t normal =
        (((uint32_t)size << (23 - fraction_bits)) + rebias) | (is_special & 0x7f800000U);
    const float smallest = (float)ls_from_bits(ls_power_bits(format.min_exponent - fraction_bits));
    const uint32_t small = float_bits((float)size * smallest);
    return float_from_bits((small & is_small) | (normal & ~is_small) | code >> (width - 1) << 31);
}

LS_INLINE int64_t is_nan(double x) {
    return (ls_bits(x) & INT64_MAX) > LS_EXPONENT_MASK;
}

/* After the rounding addition, the sum's low bits count the format's steps from zero to |x|. Added
 * to the exponent field, that count supplies the hidden bit and carries into the next binade. */
LS_INLINE int64_t narrow_code(ls_format format, int width, double x) {
    const int fraction_bits = format.precision - 1;
    const int64_t beyond = beyond_code(format, width);
    const int64_t quiet_nan = beyond | INT64_C(1) << (fraction_bits - 1);
    const double rounder = ls_rounder(format, x);
    const int64_t steps = (ls_bits(fabs(x) + rounder) & INT64_MAX) - ls_bits(rounder);
    const uint64_t binade = ls_binade_bits(format, x) - ls_power_bits(format.min_exponent);
    const int64_t size = (int64_t)(binade >> (52 - fraction_bits)) + steps;
    const int64_t sign = (int64_t)((uint64_t)ls_bits(x) >> 63 << (width - 1));
    const int64_t last = beyond - 1 + format.has_infinity;
    return ls_select(is_nan(x), quiet_nan, (size > last ? last : size) | sign);
}

LS_INLINE double with_one_nan(double x) {
    return ls_from_bits(ls_select(is_nan(x), LS_NAN_BITS, ls_bits(x)));
}

/* round_to_integer without branches. Adding 2^52 leaves the nearest integer in the low bits. */
LS_INLINE uint8_t mask_code(double x) {
    const int64_t bits = ls_bits(x), most = ls_bits(UINT8_MAX);
    const int64_t size = ls_select((bits < 0) | (bits > LS_EXPONENT_MASK), 0, bits);
    return (uint8_t)ls_bits(ls_from_bits(ls_select(size > most, most, size)) + 0x1p52);
}

/* Sets element i of `to`, an array of `to_type`, to `value`, for each i below `count`. */
#define CONVERT(to_type, value)                                                                    \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++)((to_type *)to)[i] = (to_type)(value)

LS_VECTORISED static void decode_elements(double *to, const void *from, ls_dtype dtype,
                                          int64_t count) {
    const ls_format format = ls_format_of(dtype);
    const uint16_t *halves = from;
    const uint8_t *bytes = from;
    if (dtype == LS_F32)
        CONVERT(double, ((const float *)from)[i]);
    else if (dtype == LS_I64)
        CONVERT(double, ((const int64_t *)from)[i]);
    else if (dtype == LS_U8)
        CONVERT(double, bytes[i]);
    else if (dtype == LS_BF16) /* the top half of an f32 */
        CONVERT(double, float_from_bits((uint32_t)halves[i] << 16));
    else if (ls_dtype_size(dtype) == 2)
        CONVERT(double, narrow_value(format, 16, halves[i]));
    else
        CONVERT(double, narrow_value(format, 8, bytes[i]));
}

void ls_decode(double *to, const void *from, ls_dtype dtype, int64_t count) {
    if (dtype != LS_F64)
        decode_elements(to, from, dtype, count);
    else if (count > 0)
        memmove(to, from, (size_t)count * sizeof *to);
}

LS_VECTORISED static void encode_elements(void *to, ls_dtype dtype, const double *from,
                                          int64_t count) {
    const ls_format format = ls_format_of(dtype);
    if (dtype == LS_F64)
        CONVERT(double, with_one_nan(from[i]));
    else if (dtype == LS_F32)
        CONVERT(float, with_one_nan(from[i]));
    else if (dtype == LS_U8)
        CONVERT(uint8_t, mask_code(from[i]));
    else if (ls_dtype_size(dtype) == 2)
        CONVERT(uint16_t, narrow_code(format, 16, from[i]));
    else
        CONVERT(uint8_t, narrow_code(format, 8, from[i]));
}

void ls_encode(void *to, ls_dtype dtype, const double *from, int64_t count) {
    if (dtype != LS_I64)
        encode_elements(to, dtype, from, count);
    for (int64_t i = 0; dtype == LS_I64 && i < count; i++)
        ((int64_t *)to)[i] = (int64_t)round_to_integer(dtype, from[i]);
}

void ls_copy_nans(void *to, ls_dtype to_dtype, const void *from, ls_dtype from_dtype,
                  int64_t count) {
    if (!ls_is_float(to_dtype) || !ls_is_float(from_dtype))
        return;
    const ls_format in = ls_format_of(from_dtype), out = ls_format_of(to_dtype);
    const int in_size = (int)ls_dtype_size(from_dtype), out_size = (int)ls_dtype_size(to_dtype);
    const uint64_t sign = UINT64_C(1) << (8 * in_size - 1);
    const uint64_t first_nan = (uint64_t)beyond_code(in, 8 * in_size) + in.has_infinity;
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)from + i * in_size, (size_t)in_size);
        if ((bits & ~sign) < first_nan)
            continue;
        const uint64_t payload = bits << (65 - in.precision) >> (65 - out.precision);
        bits = (uint64_t)(bits >= sign) << (8 * out_size - 1) |
               (uint64_t)beyond_code(out, 8 * out_size) |
               (payload ? payload : UINT64_C(1) << (out.precision - 2));
        memcpy((char *)to + i * out_size, &bits, (size_t)out_size);
    }
}

/* The one rounding routine, inline and free of branches, for loops over many elements. */
#ifndef LS_NUMBER_FORMAT_H
#define LS_NUMBER_FORMAT_H

#include "reference/number/dtype.h"
#include "reference/number/vector.h"

/* Fields of a double. The exponent's mask is also the bits of infinity. */
#define LS_EXPONENT_MASK INT64_C(0x7ff0000000000000)
#define LS_FRACTION_MASK INT64_C(0x000fffffffffffff)
#define LS_NAN_BITS INT64_C(0x7ff8000000000000)

typedef struct {
    int precision;                  /* significand bits */
    int min_exponent, max_exponent; /* of the smallest normal number, and of the largest */
    int has_infinity;               /* 0 or 1; gcc does not vectorise a loop that reads a bool */
} ls_format;

/* An integer type has the format of the doubles that carry its values. */
LS_INLINE ls_format ls_format_of(ls_dtype dtype) {
    const ls_dtype floating = ls_is_float(dtype) ? dtype : LS_F64;
    const ls_dtype_traits *traits = &ls_dtypes[floating];
    const int precision = traits->fraction_bits + 1;
    const int bias = (1 << (8 * (int)ls_dtype_size(floating) - precision - 1)) - 1;
    return (ls_format){precision, 1 - bias, bias + !traits->has_infinity, traits->has_infinity};
}

/* The bits of 2^exponent, a normal double or infinity. */
LS_INLINE int64_t ls_power_bits(int exponent) {
    return (int64_t)(exponent + 1023) << 52;
}

/* The bits of the largest number. Without infinities, NaN takes the last code of its binade. */
LS_INLINE int64_t ls_largest_bits(ls_format format) {
    const int64_t steps = 2 - format.has_infinity;
    return ls_power_bits(format.max_exponent + 1) - (steps << (53 - format.precision));
}

/* The bits of the largest power of two not above |x|, kept within the format's normal numbers. */
LS_INLINE int64_t ls_binade_bits(ls_format format, double x) {
    const int64_t least = ls_power_bits(format.min_exponent);
    const int64_t most = ls_power_bits(format.max_exponent);
    const int64_t power = ls_bits(x) & LS_EXPONENT_MASK;
    const int64_t raised = power < least ? least : power;
    return raised > most ? most : raised;
}

/* What follows is for formats narrower than f64. */

/* A power of two at which doubles are spaced as the format's numbers are at x. Adding |x| to it
 * makes the processor round |x| to the format: once, to nearest, ties to even. */
LS_INLINE double ls_rounder(ls_format format, double x) {
    return ls_from_bits(ls_binade_bits(format, x) + ((int64_t)(53 - format.precision) << 52));
}

/* The bits of |x| rounded, before a result past the largest number becomes infinity. */
LS_INLINE int64_t ls_rounded_size_bits(ls_format format, double x) {
    const double rounder = ls_rounder(format, x);
    return ls_bits((__builtin_fabs(x) + rounder) - rounder) & INT64_MAX;
}

/* What passes the largest number becomes infinity, or that number in a format that has none. */
LS_INLINE double ls_round_to(ls_format format, double x) {
    const int64_t size = ls_rounded_size_bits(format, x);
    const int64_t overflows = (size > ls_largest_bits(format)) & (size <= LS_EXPONENT_MASK);
    const int64_t beyond =
        ls_select(format.has_infinity, LS_EXPONENT_MASK, ls_largest_bits(format));
    return ls_from_bits(ls_select(overflows, beyond, size) | (ls_bits(x) & INT64_MIN));
}

/* floor(x / ulp + h) * ulp, before a result past the largest number becomes infinity. */
LS_INLINE double ls_round_by_chance(ls_format format, double x, double h) {
    const int64_t one = ls_power_bits(0);
    const int64_t ulp = ls_binade_bits(format, x) - ((int64_t)(format.precision - 1) << 52);
    const double steps = x * ls_from_bits(one - ulp + one);
    const double nearest = (steps + 0x1.8p52) - 0x1.8p52;
    const double below = nearest - ls_from_bits(ls_select(nearest > steps, one, 0));
    /* Not floor(steps + h): that sum can round up, and would move a number that needs no move. */
    const double whole = below + ls_from_bits(ls_select(steps - below >= 1 - h, one, 0));
    return __builtin_copysign(whole * ls_from_bits(ulp), x);
}

/* Whether numbers closer than `error` to a finite x may round to more than one value; -0 is not +0.
 * Rounding is monotonic, so the two ends decide. */
LS_INLINE int64_t ls_rounding_is_open(ls_format format, double x, double error) {
    const double inner = __builtin_fabs(x) - error, outer = __builtin_fabs(x) + error;
    const int64_t differ =
        ls_rounded_size_bits(format, inner) != ls_rounded_size_bits(format, outer);
    const int64_t in_range = ls_bits(inner) < ls_power_bits(format.max_exponent + 1);
    return (differ & in_range) | (ls_bits(inner) < 0);
}

/* Times the sum of the terms' sizes, this bounds the error of an f64 sum in which no term passes
 * through more than `additions` (under 2^31) additions. It has room for that sum of sizes being
 * computed in f64 itself, and for the roundings in ls_rounding_is_open. */
LS_INLINE double ls_sum_error_factor(int64_t additions) {
    return (double)(additions + 2) * 0x1.00002p-53;
}

#endif

/* A sum is tried in three ways, each dearer and more certain than the last: in f64 with an error
 * bound; split into two parts that f64 adds exactly; and in a fixed-point number of full range. */
#include "reference/number/exact_sum.h"

#include "reference/number/format.h"

#include <math.h>

/* Term i is a[i * a_stride] * b[i * b_stride], which f64 holds exactly. */
typedef struct {
    const double *a, *b;
    int64_t a_stride, b_stride, count;
} term_list;

LS_INLINE double term_at(term_list terms, int64_t i) {
    return terms.a[i * terms.a_stride] * terms.b[i * terms.b_stride];
}

/* The same list, with strides that the compiler knows. */
LS_INLINE term_list with_strides(term_list terms, int64_t a_stride, int64_t b_stride) {
    return (term_list){terms.a, terms.b, a_stride, b_stride, terms.count};
}

typedef struct {
    double sum, size; /* of the terms, and of their absolute values */
    int64_t depth;    /* the most additions that a term went through */
} estimate;

enum { LANES = 16 };

/* The order is fixed here, not by the vector width, so every machine gets the same estimate. */
LS_INLINE estimate add_in_lanes(term_list terms) {
    const int64_t rounds = terms.count / LANES;
    estimate total = {.depth = rounds + LANES + terms.count % LANES};
    if (rounds > 0) {
        double sums[LANES] = {0}, sizes[LANES] = {0};
        for (int64_t first = 0; first < rounds * LANES; first += LANES) {
#pragma omp simd
            for (int lane = 0; lane < LANES; lane++) {
                const double term = term_at(terms, first + lane);
                sums[lane] += term;
                sizes[lane] += fabs(term);
            }
        }
        for (int lane = 0; lane < LANES; lane++) {
            total.sum += sums[lane];
            total.size += sizes[lane];
        }
    }
    for (int64_t i = rounds * LANES; i < terms.count; i++) {
        total.sum += term_at(terms, i);
        total.size += fabs(term_at(terms, i));
    }
    return total;
}

LS_VECTORISED static estimate estimate_terms(term_list terms) {
    if (terms.a_stride == 1 && terms.b_stride == 1)
        return add_in_lanes(with_strides(terms, 1, 1));
    if (terms.a_stride == 1 && terms.b_stride == 0)
        return add_in_lanes(with_strides(terms, 1, 0));
    return add_in_lanes(terms);
}

/* Rounds to odd: of the two doubles around high + low, the one whose last bit is 1. That is never
 * a number or a midpoint of a narrower format, so it rounds as the exact sum does. */
static double add_to_odd(double high, double low) {
    const double sum = high + low, low_part = sum - high;
    const double lost = (high - (sum - low_part)) + (low - low_part);
    if (lost == 0)
        return sum;
    const bool rounded_outward = (lost < 0) != (sum < 0);
    return ls_from_bits((ls_bits(sum) - rounded_outward) | 1);
}

/* Adding and then subtracting the result rounds a term to a grid so coarse that terms whose sizes
 * total `size` add up exactly, in any order. It moves a term by at most the result times 2^-53. */
LS_INLINE double grid_for(double size) {
    return ls_from_bits(ls_bits(size) & LS_EXPONENT_MASK) * 8;
}

LS_INLINE bool add_on_grids(term_list terms, double size, double parts[2]) {
    const double coarse = grid_for(size), fine = grid_for(coarse * 0x1p-53 * (double)terms.count);
    double high = 0, low = 0, left = 0;
#pragma omp simd reduction(+ : high, low, left)
    for (int64_t i = 0; i < terms.count; i++) {
        const double term = term_at(terms, i);
        const double head = (term + coarse) - coarse, tail = term - head;
        high += head;
        low += tail;
        left += fabs(tail - ((tail + fine) - fine));
    }
    parts[0] = high;
    parts[1] = low;
    return left == 0;
}

/* Fails when some term has bits below the finer grid. */
LS_VECTORISED static bool add_terms_in_two_parts(term_list terms, double size, double parts[2]) {
    if (terms.a_stride == 1 && terms.b_stride == 1)
        return add_on_grids(with_strides(terms, 1, 1), size, parts);
    return add_on_grids(terms, size, parts);
}

/* A fixed-point number: the sum of digits[i] * 2^(DIGIT_BITS * i + LOWEST_EXPONENT). It spans all
 * doubles, and a digit has room for 2^31 terms before its carries must move up. */
enum { DIGIT_BITS = 32, DIGITS = LS_TOTAL_DIGITS, LOWEST_EXPONENT = -1074 };
#define DIGIT_MASK INT64_C(0xffffffff)

static void add_to_digits(int64_t *digits, double term) {
    const int64_t bits = ls_bits(term), biased = (bits & LS_EXPONENT_MASK) >> 52;
    const uint64_t significand = (bits & LS_FRACTION_MASK) | (int64_t)(biased > 0) << 52;
    const int64_t position = biased - (biased > 0), sign = bits < 0 ? -1 : 1;
    const int64_t digit = position / DIGIT_BITS, shift = position % DIGIT_BITS;
    const uint64_t upper = significand >> (DIGIT_BITS - shift);
    digits[digit] += sign * (int64_t)((significand << shift) & DIGIT_MASK);
    digits[digit + 1] += sign * (int64_t)(upper & DIGIT_MASK);
    digits[digit + 2] += sign * (int64_t)(upper >> DIGIT_BITS);
}

/* Multiplies by `sign`, and brings every digit into [0, 2^32) but the top one, which is signed. */
static void carry_digits(int64_t *digits, int sign) {
    int64_t carry = 0;
    for (int i = 0; i < DIGITS; i++) {
        const int64_t digit = sign * digits[i] + carry;
        digits[i] = i == DIGITS - 1 ? digit : digit & DIGIT_MASK;
        carry = (digit - digits[i]) / (DIGIT_MASK + 1);
    }
}

/* Rounds to odd, like add_to_odd. */
static double digits_to_double(int64_t *digits) {
    carry_digits(digits, 1);
    const int sign = digits[DIGITS - 1] < 0 ? -1 : 1;
    carry_digits(digits, sign);
    int top = DIGITS - 1;
    while (top > 2 && digits[top] == 0)
        top--;
    /* Three digits hold more than 53 bits, so the lowest bit can stand for all that lies below. */
    bool sticky = false;
    for (int i = 0; i < top - 2; i++)
        sticky |= digits[i] != 0;
    const double upper = (double)digits[top] * 0x1p64, middle = (double)digits[top - 1] * 0x1p32;
    const double high = upper + middle, lost = middle - (high - upper);
    const double size = add_to_odd(high, lost + (double)(digits[top - 2] | sticky));
    return sign * ldexp(size, DIGIT_BITS * (top - 2) + LOWEST_EXPONENT);
}

static double add_in_fixed_point(term_list terms) {
    int64_t digits[DIGITS] = {0};
    for (int64_t i = 0; i < terms.count; i++)
        add_to_digits(digits, term_at(terms, i));
    return digits_to_double(digits);
}

static double add_terms(ls_dtype dtype, term_list terms) {
    if (dtype == LS_F64 || !ls_is_float(dtype)) {
        double sum = 0;
        for (int64_t i = 0; i < terms.count; i++)
            sum += term_at(terms, i);
        return sum;
    }
    /* Finite terms cannot overflow f64, so an infinite or NaN sum is the same in every order. */
    const estimate first = estimate_terms(terms);
    const double error = first.size * ls_sum_error_factor(first.depth);
    if (!isfinite(first.sum) || !ls_rounding_is_open(ls_format_of(dtype), first.sum, error))
        return first.sum;
    double parts[2];
    return add_terms_in_two_parts(terms, first.size, parts) ? add_to_odd(parts[0], parts[1])
                                                            : add_in_fixed_point(terms);
}

double ls_exact_sum(ls_dtype dtype, const double *x, int64_t stride, int64_t count) {
    const double one = 1;
    return add_terms(dtype, (term_list){x, &one, stride, 0, count});
}

double ls_exact_dot(ls_dtype dtype, const double *a, int64_t a_stride, const double *b,
                    int64_t b_stride, int64_t count) {
    return add_terms(dtype, (term_list){a, b, a_stride, b_stride, count});
}

void ls_add_to_total(ls_exact_total *total, const double *x, int64_t stride, int64_t count) {
    if (total->dtype == LS_F64) {
        for (int64_t i = 0; i < count; i++)
            total->plain += x[i * stride];
        return;
    }
    const double one = 1;
    term_list terms = {x, &one, stride, 0, count};
    const estimate first = estimate_terms(terms);
    if (!isfinite(first.sum)) {
        total->plain += first.sum;
        return;
    }
    double parts[2];
    if (add_terms_in_two_parts(terms, first.size, parts))
        terms = (term_list){parts, &one, 1, 0, 2};
    for (int64_t i = 0; i < terms.count; i++)
        add_to_digits(total->digits, term_at(terms, i));
    carry_digits(total->digits, 1);
}

void ls_join_totals(ls_exact_total *total, const ls_exact_total *other) {
    total->plain += other->plain;
    for (int i = 0; i < DIGITS; i++)
        total->digits[i] += other->digits[i];
    carry_digits(total->digits, 1);
}

double ls_total_value(const ls_exact_total *total) {
    ls_exact_total copy = *total;
    return total->dtype == LS_F64 || total->plain != 0 ? total->plain
                                                       : digits_to_double(copy.digits);
}

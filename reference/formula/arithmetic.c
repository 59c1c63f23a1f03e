/* Pointwise arithmetic, comparisons, choices and roundings. */
#include "reference/formula/primitive.h"
#include "reference/number/round.h"

#include <string.h>

#define EACH(i, span) for (int64_t i = 0; i < (span)->count; i++)

/* How far `other` is from y. */
static double distance(double y, double other) {
    return y == other ? 0 : isnan(y - other) ? INFINITY : fabs(y - other);
}

/* The radius of a function that is monotonic in each operand, which so has its extremes at the
 * corners of their balls. */
static double by_corners(const ls_span_of_balls *span, int64_t i) {
    const double a = span->x[0][i], b = span->x[1][i], ra = span->r[0][i], rb = span->r[1][i];
    const double y = span->y[i];
    if (isnan(y))
        return ls_is_certain_nan(a, ra) || ls_is_certain_nan(b, rb) ? 0 : INFINITY;
    double radius = isinf(ra) || isinf(rb) ? INFINITY : 0;
    for (int corner = 0; (ra > 0 || rb > 0) && corner < 4; corner++)
        radius = fmax(radius,
                      distance(y, span->at->node->primitive->binary(corner & 1 ? a + ra : a - ra,
                                                                    corner & 2 ? b + rb : b - rb)));
    return radius;
}

/* Mends what the formulas for finite numbers leave, and rounds. */
static void finish(ls_span_of_balls *span, double roundings, bool correctly) {
    EACH(i, span)
    if (!isfinite(span->y[i]) || isnan(span->radius[i]))
        span->radius[i] = by_corners(span, i);
    ls_add_roundings(span->at, span->y, span->radius, span->count, roundings, correctly);
}

#define BINARY(name, expression)                                                                   \
    static double name(double a, double b) {                                                       \
        return (double)(expression);                                                               \
    }

BINARY(plus, a + b)
BINARY(minus, a - b)
BINARY(times, (a) * (b))
BINARY(over, a / b)
BINARY(larger, isnan(b) || b > a ? b : a)
BINARY(smaller, isnan(b) || b < a ? b : a)
BINARY(less, a < b)
BINARY(at_most, a <= b)
BINARY(equal, a == b)
BINARY(unequal, a != b)

static int64_t whole(double x) {
    return fabs(x) < 0x1p63 ? (int64_t)x : x > 0 ? INT64_MAX : INT64_MIN;
}

BINARY(bit_and, whole(a) & whole(b))
BINARY(bit_or, whole(a) | whole(b))
BINARY(bit_xor, whole(a) ^ whole(b))

static void add(ls_span_of_balls *span) {
    const double sign = span->at->node->primitive->binary == minus ? -1 : 1;
    EACH(i, span) {
        span->y[i] = span->x[0][i] + sign * span->x[1][i];
        span->radius[i] = span->r[0][i] + span->r[1][i];
    }
    finish(span, 1, true);
}

/* A kernel may skip a term whose weight is 0, and with it a NaN. */
static void multiply(ls_span_of_balls *span) {
    EACH(i, span) {
        const double a = span->x[0][i], b = span->x[1][i], ra = span->r[0][i], rb = span->r[1][i];
        span->y[i] = a * b;
        span->radius[i] = fabs(a) * rb + ra * (fabs(b) + rb);
    }
    finish(span, 1, true);
    EACH(i, span)
    if (isnan(span->y[i]) && (span->x[0][i] == 0 || span->x[1][i] == 0))
        span->radius[i] = INFINITY;
}

/* Kernels often multiply by the reciprocal, which rounds twice. */
static void divide(ls_span_of_balls *span) {
    EACH(i, span) {
        const double b = span->x[1][i], rb = span->r[1][i], y = span->y[i] = span->x[0][i] / b;
        span->radius[i] = rb < fabs(b) ? (span->r[0][i] + fabs(y) * rb) / (fabs(b) - rb) : INFINITY;
    }
    finish(span, 2, false);
}

static void monotonic(ls_span_of_balls *span) {
    EACH(i, span) {
        span->y[i] = span->at->node->primitive->binary(span->x[0][i], span->x[1][i]);
        span->radius[i] = by_corners(span, i);
    }
}

static void inexact(ls_span_of_balls *span) {
    monotonic(span);
    finish(span, 2 * span->at->node->primitive->ulps, false);
}

/* A base that may be 0 is taken to keep its sign. */
static void power(ls_span_of_balls *span) {
    EACH(i, span) {
        const double base = span->x[0][i], radius = span->r[0][i];
        if (radius > fabs(base) && isfinite(radius)) {
            span->r[0][i] = (fabs(base) + radius) / 2;
            span->x[0][i] = copysign(span->r[0][i], base);
        }
        span->y[i] = pow(base, span->x[1][i]);
        span->radius[i] = by_corners(span, i);
    }
    ls_add_roundings(span->at, span->y, span->radius, span->count,
                     2 * span->at->node->primitive->ulps, false);
}

/* Between two jumps it is a - n b. Where one may be crossed, only its size is known. */
static void modulo(ls_span_of_balls *span) {
    monotonic(span);
    EACH(i, span) {
        const double b = fabs(span->x[1][i]), rb = span->r[1][i], y = fabs(span->y[i]);
        const double spread = span->r[0][i] + fabs(span->x[0][i] / b) * rb;
        if (spread > 0 && (y <= spread || y + spread + rb >= b))
            span->radius[i] = fmax(span->radius[i], y + b + rb);
    }
    ls_add_roundings(span->at, span->y, span->radius, span->count, 1, true);
}

static void set_undecided(ls_span_of_balls *span, int64_t i) {
    span->y[i] = span->radius[i] = 0.5;
}

static void compare(ls_span_of_balls *span) {
    double (*const holds)(double, double) = span->at->node->primitive->binary;
    EACH(i, span) {
        const double a = span->x[0][i], b = span->x[1][i], ra = span->r[0][i], rb = span->r[1][i];
        span->y[i] = holds(a, b);
        if (ra + rb > 0 && !ls_is_certain_nan(a, ra) && !ls_is_certain_nan(b, rb) &&
            !(fabs(a - b) > ra + rb) &&
            (holds == equal || holds == unequal || isinf(ra + rb) ||
             holds(a - ra, b + rb) != holds(a + ra, b - rb)))
            set_undecided(span, i);
    }
}

/* Of undecided truth values, the corners are 0 and 1. */
static void bitwise(ls_span_of_balls *span) {
    EACH(i, span) {
        span->y[i] = span->at->node->primitive->binary(span->x[0][i], span->x[1][i]);
        if (span->r[0][i] > 0.5 || span->r[1][i] > 0.5)
            span->radius[i] = INFINITY;
        else if (by_corners(span, i) > 0)
            set_undecided(span, i);
    }
}

static void is_nan(ls_span_of_balls *span) {
    EACH(i, span) {
        span->y[i] = isnan(span->x[0][i]) != 0;
        if (isinf(span->r[0][i]))
            set_undecided(span, i);
    }
}

/* The value of operand `kept`, with a radius that covers operand `other` too. */
static void cover(ls_span_of_balls *span, int64_t i, int kept, int other) {
    const double y = span->y[i] = span->x[kept][i], x = span->x[other][i];
    span->radius[i] =
        fmax(span->r[kept][i], (isnan(x) && isnan(y) ? 0 : distance(y, x)) + span->r[other][i]);
}

static void where(ls_span_of_balls *span) {
    EACH(i, span) {
        const double condition = span->x[0][i], radius = span->r[0][i];
        const int chosen = condition != 0 ? 1 : 2;
        cover(span, i, chosen, radius > 0 && !(fabs(condition) > radius) ? 3 - chosen : chosen);
    }
}

static void either(ls_span_of_balls *span) {
    EACH(i, span)
    cover(span, i, 0, 1);
}

static void keep(ls_span_of_balls *span) {
    memcpy(span->y, span->x[0], (size_t)span->count * sizeof(double));
    memcpy(span->radius, span->r[0], (size_t)span->count * sizeof(double));
}

static void widen(ls_span_of_balls *span) {
    const ls_application *at = span->at;
    const double unit = at->own.unit > 0 ? fmax(at->own.unit, at->narrow.unit) : 1;
    keep(span);
    EACH(i, span) {
        const double more = unit * (fabs(span->x[1][i]) + span->r[1][i]);
        if (isfinite(span->y[i]))
            span->radius[i] += isnan(more) ? INFINITY : more;
    }
}

static void may_round(ls_span_of_balls *span) {
    keep(span);
    ls_add_roundings(span->at, span->y, span->radius, span->count, 1, true);
}

static void cast(ls_span_of_balls *span) {
    const ls_format format = span->at->node->format;
    if (format.tf32 || !ls_is_float(format.dtype)) {
        may_round(span);
        return;
    }
    EACH(i, span) {
        const double x = span->x[0][i], r = span->r[0][i];
        const double y = span->y[i] = ls_round(format.dtype, x);
        if (r > 0)
            span->radius[i] = fmax(distance(y, ls_round(format.dtype, x - r)),
                                   distance(y, ls_round(format.dtype, x + r)));
    }
}

/* The ULPs of pow and atan2 are those that CUDA documents, which exceed SLEEF's. */
static const ls_primitive rows[] = {
    {"add", 2, .pointwise = add, .binary = plus},
    {"sub", 2, .pointwise = add, .binary = minus},
    {"mul", 2, .pointwise = multiply, .binary = times},
    {"div", 2, .pointwise = divide, .binary = over},
    {"pow", 2, .pointwise = power, .binary = pow, .ulps = 4},
    {"atan2", 2, .pointwise = inexact, .binary = atan2, .ulps = 3},
    {"fmod", 2, .pointwise = modulo, .binary = fmod},
    {"max", 2, .pointwise = monotonic, .binary = larger},
    {"min", 2, .pointwise = monotonic, .binary = smaller},
    {"copysign", 2, .pointwise = monotonic, .binary = copysign},
    {"lt", 2, .pointwise = compare, .binary = less},
    {"le", 2, .pointwise = compare, .binary = at_most},
    {"eq", 2, .pointwise = compare, .binary = equal},
    {"ne", 2, .pointwise = compare, .binary = unequal},
    {"and", 2, .pointwise = bitwise, .binary = bit_and},
    {"or", 2, .pointwise = bitwise, .binary = bit_or},
    {"xor", 2, .pointwise = bitwise, .binary = bit_xor},
    {"isnan", 1, .pointwise = is_nan},
    {"where", 3, .pointwise = where},
    {"either", 2, .pointwise = either},
    {"widen", 2, .pointwise = widen},
    {"round", 1, .pointwise = may_round},
    {"cast", 1, .pointwise = cast},
};

const ls_primitives ls_arithmetic_primitives = {rows, LS_LENGTH(rows)};

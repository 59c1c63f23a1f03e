/* Functions of one number. Over a ball that holds no pole, each is monotonic or convex, so it is
 * farthest from its middle value at an end. Sine and cosine have slopes of at most 1. */
#include "reference/formula/primitive.h"

static double negate(double x) {
    return -x;
}

static double reciprocal_root(double x) {
    return 1 / sqrt(x);
}

static double log_gamma(double x) {
    return lgamma_r(x, &(int){0});
}

/* Newton's method on log erfc, which is concave, so that it converges from any start. */
static double inverse_erf(double x) {
    const double size = fabs(x), slope_at_zero = M_2_SQRTPI;
    if (!(size < 1))
        return size == 1 ? x * INFINITY : NAN;
    double y = sqrt(-log1p(-size * size));
    for (int round = 0; round < 12; round++) {
        const double tail = erfc(y), log_tail = y < 0.5 ? log1p(-erf(y)) : log(tail);
        y += (log_tail - log1p(-size)) * tail / (slope_at_zero * exp(-y * y));
    }
    return copysign(y, x);
}

/* By reflection, the recurrence and the asymptotic series. */
static double digamma(double x) {
    if (x <= 0)
        return x == 0          ? -1 / x
               : x == floor(x) ? NAN
                               : digamma(1 - x) - M_PI / tan(M_PI * (x - rint(x)));
    double sum = 0;
    for (int step = 0; step < 20 && x < 20; step++)
        sum -= 1 / x++;
    const double z = 1 / (x * x);
    return sum + log(x) - 0.5 / x -
           z * (1. / 12 - z * (1. / 120 - z * (1. / 252 - z * (1. / 240 - z / 132))));
}

static bool holds_pole(double (*function)(double), double x, double radius) {
    if (function == tan)
        return fabs(cos(x)) <= radius;
    return (function == log_gamma || function == digamma) && x - radius <= 0 &&
           fabs(x - fmin(rint(x), 0)) <= radius;
}

/* A ball that reaches out of the domain is cut to it: a kernel may not make a NaN by rounding. */
static double spread(const ls_primitive *primitive, double x, double radius, double y) {
    double (*const function)(double) = primitive->unary;
    if (isinf(radius) || holds_pole(function, x, radius))
        return INFINITY;
    if (function == sin || function == cos)
        return fmin(radius * (sqrt(1 - y * y) + radius), 2);
    const bool bounded = primitive->least != primitive->most;
    const double low = function(bounded ? fmax(x - radius, primitive->least) : x - radius);
    const double high = function(bounded ? fmin(x + radius, primitive->most) : x + radius);
    if (low == y && high == y)
        return 0;
    return isfinite(low - y + high) ? fmax(fabs(low - y), fabs(high - y)) : INFINITY;
}

static void apply(ls_span_of_balls *span) {
    const ls_primitive *primitive = span->at->node->primitive;
    const double absolute = primitive->absolute * span->at->own.unit;
    for (int64_t i = 0; i < span->count; i++) {
        const double x = span->x[0][i], radius = span->r[0][i];
        const double y = span->y[i] = primitive->unary(x);
        if (isnan(y))
            span->radius[i] = ls_is_certain_nan(x, radius) ? 0 : INFINITY;
        else
            span->radius[i] =
                (radius > 0 ? spread(primitive, x, radius, y) : 0) + (isinf(y) ? 0 : absolute);
    }
    if (primitive->ulps > 0)
        ls_add_roundings(span->at, span->y, span->radius, span->count, 2 * primitive->ulps, false);
}

#define FUNCTION(name, function) name, 1, .pointwise = apply, .unary = function
#define FROM(number) .least = (number), .most = INFINITY
#define WITHIN_ONE .least = -1, .most = 1

/* ULPs are the larger of CUDA's documented error and that of the SLEEF variant which PyTorch calls.
 * PyTorch's vectorised erf is a polynomial with an absolute error of 1.5e-7, evaluated in f32. The
 * last two are differences of terms near 1 around their zeros. */
static const ls_primitive rows[] = {
    {FUNCTION("neg", negate)},
    {FUNCTION("abs", fabs)},
    {FUNCTION("floor", floor)},
    {FUNCTION("ceil", ceil)},
    {FUNCTION("trunc", trunc)},
    {FUNCTION("rint", rint)},
    {FUNCTION("sqrt", sqrt), .ulps = 1, FROM(0)},
    {FUNCTION("rsqrt", reciprocal_root), .ulps = 2, FROM(0)},
    {FUNCTION("exp", exp), .ulps = 2},
    {FUNCTION("exp2", exp2), .ulps = 2},
    {FUNCTION("expm1", expm1), .ulps = 1},
    {FUNCTION("log", log), .ulps = 1, FROM(0)},
    {FUNCTION("log2", log2), .ulps = 1, FROM(0)},
    {FUNCTION("log10", log10), .ulps = 2, FROM(0)},
    {FUNCTION("log1p", log1p), .ulps = 1, FROM(-1)},
    {FUNCTION("sin", sin), .ulps = 3.5},
    {FUNCTION("cos", cos), .ulps = 3.5},
    {FUNCTION("tan", tan), .ulps = 4},
    {FUNCTION("asin", asin), .ulps = 2, WITHIN_ONE},
    {FUNCTION("acos", acos), .ulps = 2, WITHIN_ONE},
    {FUNCTION("atan", atan), .ulps = 2},
    {FUNCTION("sinh", sinh), .ulps = 3},
    {FUNCTION("cosh", cosh), .ulps = 2},
    {FUNCTION("tanh", tanh), .ulps = 2},
    {FUNCTION("asinh", asinh), .ulps = 3},
    {FUNCTION("acosh", acosh), .ulps = 4, FROM(1)},
    {FUNCTION("atanh", atanh), .ulps = 3, WITHIN_ONE},
    {FUNCTION("erf", erf), .ulps = 2, .absolute = 8},
    {FUNCTION("erfc", erfc), .ulps = 4},
    {FUNCTION("erfinv", inverse_erf), .ulps = 2, WITHIN_ONE},
    {FUNCTION("lgamma", log_gamma), .ulps = 6, .absolute = 8},
    {FUNCTION("digamma", digamma), .ulps = 6, .absolute = 16},
};

const ls_primitives ls_function_primitives = {rows, LS_LENGTH(rows)};

/* A drawn error is two or three times as large as a real one. That leaves room for a kernel that
 * rounds more often than its formula. It also makes a comparison that real rounding could turn go
 * either way in many draws, so that what follows from it counts as noise.
 *
 * A draw depends on the value and not on its place, since equal numbers round alike. The moved
 * value is one that its format holds, so a copy of it is not moved again and stays equal to it. */
#include "reference/formula/jitter.h"

#include "reference/number/random.h"
#include "reference/number/round.h"

#include <string.h>

/* The coarser the format, the less room there is between rounding and a bug. Nothing rounds to
 * 8 bits but a cast that the formula states. */
static double gain_of(const ls_rounding *rounding) {
    return rounding->unit >= 0x1p-4 ? 1 : rounding->unit >= 0x1p-11 ? 2 : 3;
}

/* No kernel narrows every step, so doing that is itself most of the gain. A step that underflows
 * loses its result, which is more than imprecision. */
ls_rounding ls_drawn_narrowing(ls_format narrow) {
    ls_rounding rounding = ls_rounding_of(narrow);
    rounding.unit /= 3;
    rounding.tiny = 0;
    return rounding;
}

static inline double moved(double x, double reach, uint64_t salt) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return x + reach * ((double)(ls_hash_word(salt, bits) >> 11) * 0x1p-52 - 1);
}

/* Only a number that is itself too large overflows. */
static inline double settled(const ls_rounding *rounding, double x, double to) {
    if (rounding->unit == 0)
        return to;
    return ls_round(rounding->format.dtype, fabs(to) > rounding->largest ? x : to);
}

/* An addition that is exact by luck would round in another order. One of counts or places is not
 * exact by luck. */
static void doubt_additions(const ls_application *at, ls_ball *y) {
    const char *name = at->node->primitive->name;
    if (at->own.unit == 0 || (strcmp(name, "add") != 0 && strcmp(name, "sub") != 0))
        return;
    for (int64_t i = 0; i < y->count; i++)
        if (y->radius[i] == 0 && isfinite(y->value[i]) &&
            16 * y->value[i] != rint(16 * y->value[i]))
            y->radius[i] = (at->own.unit + at->narrow.unit) * fabs(y->value[i]);
}

/* Counts add exactly in any order, and positions are often worked out from a mask's. */
static bool adds_counts(const ls_application *at) {
    const char *name = at->node->primitive->name;
    if (strcmp(name, "sum") != 0 && strcmp(name, "cumsum") != 0)
        return false;
    const ls_ball *x = at->operands[0];
    const double most = 1 / at->own.unit / (double)ls_row_length(&x->shape);
    for (int64_t i = 0; i < x->count; i++)
        if (x->value[i] != rint(x->value[i]) || !(fabs(x->value[i]) <= most))
            return false;
    return true;
}

void ls_draw_roundings(const ls_application *at, ls_ball *y, uint64_t salt) {
    if (adds_counts(at))
        return;
    doubt_additions(at, y);
    const double gain = gain_of(&at->own), underflow = 2 * at->own.tiny;
    for (int64_t i = 0; i < y->count; i++) {
        const double x = y->value[i], radius = y->radius[i];
        if (radius == 0 || !isfinite(x))
            continue;
        if (isinf(radius))
            y->value[i] = fabs(x) > at->own.largest / 2 ? settled(&at->own, x, x) : NAN;
        else if (radius > underflow)
            y->value[i] = settled(&at->own, x, moved(x, gain * radius, salt));
        else if (x != 0) /* an underflow keeps the sign */
            y->value[i] = copysign(settled(&at->own, x, moved(x, gain * radius, salt)), x);
    }
}

double ls_draw_rounding(ls_format format, double x, uint64_t salt) {
    if (!ls_is_float(format.dtype) || !isfinite(x) || ls_round(format.dtype, x) == x)
        return x;
    const ls_rounding rounding = ls_rounding_of(format);
    return settled(&rounding, x, moved(x, gain_of(&rounding) * ls_ulp(format.dtype, x) / 2, salt));
}

void ls_draw_ties(const ls_application *at, ls_ball *y, uint64_t salt) {
    if (!at->node->unstable || strcmp(at->node->primitive->name, "argsort") != 0)
        return;
    const int64_t length = ls_row_length(&y->shape);
    for (int64_t row = 0; row < y->count; row += length) {
        const double *x = at->operands[0]->value + row;
        double *order = y->value + row;
        for (int64_t i = 1, first = 0; i < length; i++) {
            const double place = order[i], value = x[(int64_t)place];
            if (value != x[(int64_t)order[first]])
                first = i;
            const uint64_t drawn = ls_hash_word(salt, (uint64_t)(row + i));
            const int64_t other = first + (int64_t)(drawn % (uint64_t)(i - first + 1));
            order[i] = order[other];
            order[other] = place;
        }
    }
}

/* What the tests of reference/number share: MPFR as the oracle, and seeded data. */
#ifndef LS_NUMBER_TESTS_ORACLE_H
#define LS_NUMBER_TESTS_ORACLE_H

#include "reference/number/dtype.h"

enum { N_NARROW_DTYPES = 3 };
extern const ls_dtype narrow_dtypes[N_NARROW_DTYPES];

typedef enum { TO_NEAREST, DOWNWARD, UPWARD } direction;

double oracle_round(ls_dtype dtype, double x, direction toward);
/* The exact dot product, rounded once to nearest. An exact zero is +0. */
double oracle_dot(ls_dtype dtype, const double *a, int64_t a_stride, const double *b,
                  int64_t b_stride, int64_t count);

/* Equal bits, or both NaN. */
bool same_value(double a, double b);

/* Check records every assertion that passes, which is too slow for millions of them. */
#define require_same(got, want, format, ...)                                                       \
    do {                                                                                           \
        const double got_value = (got), want_value = (want);                                       \
        if (!same_value(got_value, want_value))                                                    \
            ck_abort_msg("got %a, want %a: " format, got_value, want_value, __VA_ARGS__);          \
    } while (0)

typedef enum {
    DENSE,      /* every bit in use, sizes near 1 */
    WIDE,       /* the type's whole range, so that results overflow */
    SCATTERED,  /* sizes over half the range, so that products spread over all of it */
    POWERS,     /* powers of two about a precision apart: ties and near ties */
    INTEGERS,   /* small ones: exact zeros and ties */
    SPARSE,     /* mostly zeros of either sign, the rest scattered */
    UNDERFLOWS, /* products near the smallest subnormal */
    SUBNORMALS,
    HUGE_SIZES, /* near the largest number */
    SPECIALS,   /* some infinities, NaNs and zeros */
    N_DATA_KINDS,
} data_kind;

/* In [0, limit). */
int64_t draw_below(uint64_t *state, int64_t limit);
/* Fills x with values of `dtype`. */
void draw_values(double *x, int64_t count, ls_dtype dtype, data_kind kind, uint64_t *state);

#endif

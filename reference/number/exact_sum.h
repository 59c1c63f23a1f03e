/* Sums that depend on no order. */
#ifndef LS_NUMBER_EXACT_SUM_H
#define LS_NUMBER_EXACT_SUM_H

#include "reference/number/dtype.h"

/* Both return a double, within an f64 rounding error of the sum of the terms' sizes, that ls_round
 * takes to the correctly rounded exact result in `dtype`. An exact zero is +0. The terms are values
 * of f32, f16 or bf16. For f64 they return the plain sum, left to right. */
double ls_exact_sum(ls_dtype dtype, const double *x, int64_t stride, int64_t count);
double ls_exact_dot(ls_dtype dtype, const double *a, int64_t a_stride, const double *b,
                    int64_t b_stride, int64_t count);

enum { LS_TOTAL_DIGITS = 68 };

/* The same sum, for terms that come in pieces. One that is zero but for its dtype is empty. */
typedef struct {
    ls_dtype dtype;
    double plain; /* the sum in f64; for other types, that of the terms that are not finite */
    int64_t digits[LS_TOTAL_DIGITS];
} ls_exact_total;

/* `count` is below 2^31. */
void ls_add_to_total(ls_exact_total *total, const double *x, int64_t stride, int64_t count);
void ls_join_totals(ls_exact_total *total, const ls_exact_total *other);
double ls_total_value(const ls_exact_total *total);

#endif

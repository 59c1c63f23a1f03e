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

#endif

/* The correctly rounded matrix product, at nearly the speed of dgemm. */
#ifndef LS_NUMBER_EXACT_MATMUL_H
#define LS_NUMBER_EXACT_MATMUL_H

#include "reference/number/dtype.h"

/* c[m, n] = a[m, k] * b[k, n], row-major; a transposed operand is stored as [k, m] or [n, k]. */
typedef struct {
    int64_t m, n, k;
    bool transpose_a, transpose_b;
} ls_gemm;

/* c = a * b + kept * c, as BLAS gives it. Sizes are below 2^31, and only k may be 0. */
void ls_dgemm(const ls_gemm *shape, const double *a, const double *b, double kept, double *c);

/* a and b hold values of `dtype`. Each element of c is as ls_exact_dot would leave it: ls_round
 * takes it to the correctly rounded result. Before that rounding, its last bits may depend on the
 * BLAS kernel and the threads. For f64 this is dgemm as it is. */
bool ls_exact_matmul(ls_dtype dtype, const ls_gemm *shape, const double *a, const double *b,
                     double *c, ls_error *error);

#endif

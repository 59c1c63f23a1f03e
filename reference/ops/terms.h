/* The terms of a sum, and the error that a device may make in adding them. */
#ifndef LS_OPS_TERMS_H
#define LS_OPS_TERMS_H

#include "reference/ops/kernel.h"

/* In f64, in an order that depends on the count alone. */
double ls_fixed_sum(const double *x, int64_t stride, int64_t count);

/* The terms of a sum. A zeroed one is empty. */
typedef struct {
    double count, sum;
    double sizes, squares; /* of the finite terms; only if the kernel wants slack */
    bool has_infinity;     /* likewise */
} ls_terms;

static inline void ls_add_term(ls_terms *terms, double x) {
    double size = isfinite(x) ? fabs(x) : 0;
    terms->count++;
    terms->sum += x;
    terms->sizes += size;
    terms->squares += size * size;
    terms->has_infinity |= isinf(x) != 0;
}

/* The reach of a sum of products. In f64 an infinite one may be the reference's own overflow, which
 * a fused multiply-add escapes. The sum cannot tell: overflows of both signs leave NaN. */
static inline double ls_reach_of_products(const ls_kernel *kernel, const ls_terms *terms) {
    return terms->has_infinity && kernel->compute == LS_F64 ? INFINITY : terms->sizes;
}

void ls_add_terms(const ls_kernel *kernel, ls_terms *terms, const double *x, int64_t stride,
                  int64_t count);
/* The terms tile->y that `formula` makes of the first `n_inputs` inputs, which have one shape. */
ls_terms ls_sum_of(const ls_kernel *kernel, int n_inputs, ls_formula *formula);
/* The error of the sum, in any order, when each term has had `roundings` of its own. */
double ls_sum_slack(const ls_kernel *kernel, const ls_terms *terms, int roundings);
/* The whole slack of that sum over `divisor`, overflow included. */
double ls_quotient_slack(const ls_kernel *kernel, const ls_terms *terms, int roundings,
                         double divisor);

#endif

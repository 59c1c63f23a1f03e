/* The terms of a sum, and the error that a device may make in adding them.
 *
 * Each addition errs by u of its partial sum, and a term is part of at most D partial sums
 * (chain.h), so the error is at most D u sum|t|. Where millions of terms t have both signs, that
 * outgrows the result. But a partial sum of m of them is then only its share of their trend, plus
 * sqrt(m) times a typical term. Over all partial sums that comes to D u (trend + sqrt(n / D)
 * ||t||). The trend is the sum of the sizes of the sums of short runs, or of lanes if that is more:
 * only an order that follows some other pattern in the signs can find a larger one. */
#ifndef LS_OPS_TERMS_H
#define LS_OPS_TERMS_H

#include "reference/ops/chain.h"
#include "reference/ops/kernel.h"

/* Grids of threads have strides that are multiples of a power of two. Signs with such a period show
 * in the lanes if it is short, and in the runs if it is long. */
enum { LS_RUN = 256, LS_LANES = LS_RUN };

/* In f64, in an order that depends on the count alone. */
double ls_fixed_sum(const double *x, int64_t stride, int64_t count);

typedef struct {
    double count, sum;
    double sizes, squares; /* of the finite terms; only if the kernel wants slack */
    bool has_infinity;     /* likewise */
    bool has_trend;        /* the rest is kept only for the audit of a long sum */
    double run, in_runs;   /* the sum of the last run so far, and the sizes of those before it */
    double lanes[LS_LANES];
} ls_terms;

/* The most additions that a term may pass through. The reference's own f64 sums are running ones,
 * and the envelope must also fit frameworks, so neither is held to the longest chain. */
static inline double ls_additions(const ls_kernel *kernel, double count) {
    return kernel->mode == LS_AUDIT && kernel->compute != LS_F64 ? ls_sum_depth(count)
                                                                 : fmax(count - 1, 0);
}

/* LS_PERTURBED: the relative error of a sum of `count` terms that are alike. They round alike, so
 * the sum drifts, by up to a third of a unit for each term of a chain. */
static inline double ls_drift(const ls_kernel *kernel, double count) {
    return kernel->mode == LS_PERTURBED ? fmin(count, LS_LONGEST_CHAIN) * kernel->unit / 6 : 0;
}

/* How many equal terms would have this sum and these squares: about 1 where signs are random. */
static inline double ls_like_terms(double sum, double squares) {
    return squares > 0 && isfinite(sum * sum) ? sum * sum / squares : 0;
}

/* Empties `terms`, for all or part of a sum of `total` terms. */
static inline void ls_start_terms(const ls_kernel *kernel, ls_terms *terms, int64_t total) {
    if (total > LS_LONGEST_CHAIN && kernel->mode == LS_AUDIT && kernel->compute != LS_F64) {
        *terms = (ls_terms){.has_trend = true};
        return;
    }
    terms->count = terms->sum = terms->sizes = terms->squares = 0;
    terms->has_infinity = terms->has_trend = false;
}

static inline void ls_add_to_trend(ls_terms *terms, uint64_t position, double x) {
    terms->lanes[position % LS_LANES] += x;
    terms->run += x;
    if (position % LS_RUN == LS_RUN - 1) {
        terms->in_runs += fabs(terms->run);
        terms->run = 0;
    }
}

static inline void ls_add_term(ls_terms *terms, double x) {
    double size = isfinite(x) ? fabs(x) : 0;
    if (terms->has_trend)
        ls_add_to_trend(terms, (uint64_t)(int64_t)terms->count, x);
    terms->count++;
    terms->sum += x;
    terms->sizes += size;
    terms->squares += size * size;
    terms->has_infinity |= isinf(x) != 0;
}

void ls_add_terms(const ls_kernel *kernel, ls_terms *terms, const double *x, int64_t stride,
                  int64_t count);
/* `terms` must end with a whole run, unless `next` is empty. */
void ls_join_terms(ls_terms *terms, const ls_terms *next);
/* The terms tile->y that `formula` makes of the first `n_inputs` inputs, which have one shape. */
bool ls_sum_of(ls_kernel *kernel, int n_inputs, ls_formula *formula, ls_terms *terms,
               ls_error *error);

/* The reach of a sum of products. In f64 an infinite one may be the reference's own overflow, which
 * a fused multiply-add escapes. The sum cannot tell: overflows of both signs leave NaN. */
static inline double ls_reach_of_products(const ls_kernel *kernel, const ls_terms *terms) {
    return terms->has_infinity && kernel->compute == LS_F64 ? INFINITY : terms->sizes;
}

/* The error of the sum when each term has had `roundings` of its own, without and with underflow.
 */
double ls_sum_error(const ls_kernel *kernel, const ls_terms *terms, int roundings);
double ls_sum_slack(const ls_kernel *kernel, const ls_terms *terms, int roundings);
/* The whole slack of that sum over `divisor`, overflow included. */
double ls_quotient_slack(const ls_kernel *kernel, const ls_terms *terms, int roundings,
                         double divisor);

/* Whether the audit's bound rivals the sum. That takes about 2^30 terms of random signs. */
static inline bool ls_is_inconclusive(const ls_kernel *kernel, const ls_terms *terms) {
    return terms->has_trend &&
           ls_rivals(ls_sum_error(kernel, terms, 0), terms->sum, sqrt(terms->squares));
}

#endif

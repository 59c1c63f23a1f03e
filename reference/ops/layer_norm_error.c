/* A device's mean is off by an amount, and its scale by a factor. Both errors are bounded once for
 * each row, and then carried through each formula to first order, with the roundings of its own. */
#include "reference/ops/layer_norm_error.h"

/* A device may centre the row and then square it, or use Welford's method. */
void ls_bound_moments(const ls_kernel *kernel, ls_moments *row, const ls_terms *x, double variance,
                      double eps) {
    double n = x->count, total = variance + eps;
    row->mean_slack = ls_sum_slack(kernel, x, 4) / n + kernel->underflow;
    double of_squares =
        fmax(ls_roundings(kernel, ls_additions(kernel, n) + 5), ls_drift(kernel, n));
    double slack = row->mean_slack * (row->mean_slack + 2 * sqrt(variance)) +
                   of_squares * variance + (n + 2) * kernel->underflow;
    /* Beyond a half, all that is known is that the scale lies in [0, 1 / sqrt(eps)]. */
    double moved = slack < total / 2 ? slack / total : sqrt(total / eps);
    row->scale_error = moved + kernel->function_error + ls_roundings(kernel, 4);
    row->reach = ls_reach(row->scale * (1 + row->scale_error)) *
                 ls_reach(sqrt(n * variance) + row->mean_slack);
    bool is_finite = isfinite(x->sum) || isinf(x->sizes);
    /* The audit sees this in the underflow of the slack, which the envelope's noise leaves out. */
    bool may_vanish =
        kernel->mode == LS_PERTURBED && total < n * ls_smallest_normal(kernel->compute);
    row->unbounded = is_finite && (ls_overflows(kernel, 4 * x->squares) || may_vanish ||
                                   !isfinite(row->scale_error));
    /* A constant row merely cancels. */
    row->inconclusive = kernel->mode == LS_AUDIT && !row->unbounded && variance > 0 &&
                        ls_rivals(ls_normalised_slack(kernel, row, 1), 1, 0);
}

double ls_normalised_slack(const ls_kernel *kernel, const ls_moments *row, double normalised) {
    return row->scale * (1 + row->scale_error) * row->mean_slack +
           fabs(normalised) * row->scale_error + kernel->underflow;
}

void ls_bound_layer_norm(const ls_kernel *kernel, const ls_moments *row, const double *x,
                         const double *gain, const double *bias, int64_t n, double *slack) {
    double error = ls_roundings(kernel, 3);
    for (int64_t i = 0; i < n; i++) {
        double own = fabs(gain[i]) * (ls_normalised_slack(kernel, row, x[i]) + error * fabs(x[i])) +
                     error * fabs(bias[i]);
        double reach = row->reach * ls_reach(gain[i]);
        own =
            ls_unless_overflow(kernel, own + 2 * kernel->underflow * reach, reach + fabs(bias[i]));
        slack[i] = row->unbounded ? LS_UNBOUNDED : own;
    }
}

void ls_bound_input_gradient(const ls_kernel *kernel, const ls_moments *row,
                             const ls_row_sums *sums, const double *x, const double *h,
                             double *slack) {
    double n = sums->plain.count, plain = sums->plain.sum / n, weighted = sums->weighted.sum / n;
    double plain_slack = ls_sum_slack(kernel, &sums->plain, 3) / n;
    double inherited = sums->plain.sizes * ls_normalised_slack(kernel, row, 0) +
                       sums->weighted.sizes * row->scale_error;
    double weighted_slack = (ls_sum_slack(kernel, &sums->weighted, 5) + inherited) / n;
    double error = ls_roundings(kernel, 5), scale = row->scale * (1 + row->scale_error);
    double tiny = (n + 4) * kernel->underflow * row->reach;
    /* A sum that overflowed both ways is NaN, which must not hide the sizes of its terms. */
    double sizes =
        ls_reach_of_products(kernel, &sums->plain) + fmax(fabs(sums->plain.sum), 0) + inherited;
    for (int64_t i = 0; i < (int64_t)n; i++) {
        double x_slack = ls_normalised_slack(kernel, row, x[i]);
        double terms = fabs(h[i]) + fabs(plain) + fabs(x[i] * weighted);
        double inner = plain_slack + (fabs(x[i]) + x_slack) * weighted_slack +
                       x_slack * fabs(weighted) + error * terms + tiny;
        double own = scale * inner + row->scale * row->scale_error * terms;
        slack[i] = row->unbounded ? LS_UNBOUNDED
                                  : ls_unless_overflow(kernel, own, (n + 2) * sizes * row->reach);
    }
}

#include "reference/ops/exponentials.h"

#include "reference/number/functions.h"
#include "reference/ops/rules.h"
#include "reference/ops/terms.h"

enum { LANES = 8 };

LS_VECTORISED static void subtract_shift(double *to, const double *x, int64_t n, double shift) {
#pragma omp simd
    for (int64_t i = 0; i < n; i++)
        to[i] = x[i] - shift;
}

ls_exponentials ls_exponentiate(double *e, const double *x, int64_t n, double shift) {
    subtract_shift(e, x, n, shift);
    ls_exp(e, e, n);
    ls_exponentials row = {shift, ls_fixed_sum(e, 1, n)};
    ls_log(&row.log_sum, &row.sum, 1);
    return row;
}

LS_VECTORISED static double maximum_in_lanes(const double *x, int64_t n) {
    double lanes[LANES], largest = -INFINITY;
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = -INFINITY;
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES)
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = x[i + lane] > lanes[lane] ? x[i + lane] : lanes[lane];
    for (int lane = 0; lane < LANES; lane++)
        largest = lanes[lane] > largest ? lanes[lane] : largest;
    for (; i < n; i++)
        largest = x[i] > largest ? x[i] : largest;
    return largest;
}

double ls_row_maximum(const double *x, int64_t n) {
    return maximum_in_lanes(x, n);
}

double ls_finite_shift(const double *x, int64_t n) {
    double shift = ls_row_maximum(x, n);
    return isinf(shift) ? 0 : shift;
}

/* The relative error of a row's sum. Rounding x - shift costs a term |x - shift| units, which
 * averages to less than log(n); a sum kept under a running maximum is rescaled by a second exp. */
double ls_exp_sum_error(const ls_kernel *kernel, int64_t n) {
    return 2 * kernel->function_error +
           fmax(ls_roundings(kernel, 2 * ls_additions(kernel, (double)n) + 4),
                ls_drift(kernel, (double)n));
}

double ls_log_sum_slack(const ls_kernel *kernel, const ls_exponentials *row, int64_t n) {
    return ls_exp_sum_error(kernel, n) + kernel->function_error * fabs(row->log_sum);
}

bool ls_run_rows(ls_kernel *kernel, int input, void (*body)(ls_task *task, int64_t row),
                 ls_error *error) {
    const ls_type *x = &kernel->inputs[input].type;
    ls_loop loop = {body, ls_rows(x), 4 * ls_row_length(x), 3 * ls_row_length(x)};
    return ls_run_loop(kernel, &loop, error);
}

ls_type ls_log_sum_exp_type(ls_type x) {
    x.shape[x.ndim - 1] = 1;
    return ls_with_dtype(x, ls_compute_dtype(x.dtype));
}

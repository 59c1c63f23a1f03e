/* A row's sum of exponentials, on which softmax and cross entropy rest. */
#ifndef LS_OPS_EXPONENTIALS_H
#define LS_OPS_EXPONENTIALS_H

#include "reference/ops/kernel.h"

/* The row's log-sum-exp is shift + log_sum. */
typedef struct {
    double shift, sum, log_sum;
} ls_exponentials;

/* e = exp(x - shift). Shifting by the row's maximum keeps exp in range. */
ls_exponentials ls_exponentiate(double *e, const double *x, int64_t n, double shift);
/* NaNs are passed over; they reach the result through the sum. */
double ls_row_maximum(const double *x, int64_t n);
/* The maximum, or 0 if that is infinite: it is then the log-sum-exp itself, and shifting by it
 * would give NaN. */
double ls_finite_shift(const double *x, int64_t n);

/* The relative error of a device's `sum`. */
double ls_exp_sum_error(const ls_kernel *kernel, int64_t n);
/* The error of its `log_sum`. Neither grows with an offset that the whole row shares. */
double ls_log_sum_slack(const ls_kernel *kernel, const ls_exponentials *row, int64_t n);

/* Runs `body` on each row of an input, with room for three rows. */
bool ls_run_rows(ls_kernel *kernel, int input, void (*body)(ls_task *task, int64_t row),
                 ls_error *error);
ls_type ls_log_sum_exp_type(ls_type x);

#endif

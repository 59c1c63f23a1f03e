/* How far a device's layer norm, and its gradient, may be from the exact ones. */
#ifndef LS_OPS_LAYER_NORM_ERROR_H
#define LS_OPS_LAYER_NORM_ERROR_H

#include "reference/ops/terms.h"

/* A row's statistics, and how far a device's may be from them. */
typedef struct {
    double mean, scale; /* the scale is 1 / sqrt(variance + eps) */
    double mean_slack, scale_error;
    double reach;      /* of a factor of the normalised row: x - mean, the scale or their product */
    bool unbounded;    /* the variance may overflow, or vanish with no eps to stand in */
    bool inconclusive; /* the slack of the normalised row rivals its size of 1 */
} ls_moments;

/* With h = dy * gain and x normalised: the terms of the sums of h and of h * x. */
typedef struct {
    ls_terms plain, weighted;
} ls_row_sums;

/* Fills in all but the row's mean and scale. */
void ls_bound_moments(const ls_kernel *kernel, ls_moments *row, const ls_terms *x, double variance,
                      double eps);
double ls_normalised_slack(const ls_kernel *kernel, const ls_moments *row, double normalised);

/* These set the slack of a row of results. x is normalised. */
void ls_bound_layer_norm(const ls_kernel *kernel, const ls_moments *row, const double *x,
                         const double *gain, const double *bias, int64_t n, double *slack);
void ls_bound_input_gradient(const ls_kernel *kernel, const ls_moments *row,
                             const ls_row_sums *sums, const double *x, const double *h,
                             double *slack);

#endif

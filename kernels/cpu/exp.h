/* exp over an array, which is most of the work of softmax and cross entropy. */
#ifndef LS_CPU_EXP_H
#define LS_CPU_EXP_H

#include <stdint.h>

/* y[n] = exp(x[n] - shift). An element's bits do not depend on its place. */
void ls_cpu_exp_f32(float *y, const float *x, float shift, int64_t n);
void ls_cpu_exp_f64(double *y, const double *x, double shift, int64_t n);

#endif

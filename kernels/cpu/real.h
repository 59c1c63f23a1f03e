/* The compute type, for the files that are built once for f32 and once for f64. */
#ifndef LS_CPU_REAL_H
#define LS_CPU_REAL_H

#include "kernels/cpu/kernel.h"

#include <math.h>

#if LS_REAL_BITS == 64
typedef double real;
#define LS_REAL LS_F64
#define TYPED(name) name##_f64
#define MATH(function) function
#else
typedef float real;
#define LS_REAL LS_F32
#define TYPED(name) name##_f32
#define MATH(function) function##f
#endif

/* Pairwise over short blocks, so that the error grows with log n. */
real TYPED(ls_cpu_sum)(const real *x, int64_t n);
/* The same on all threads, outside a parallel loop. */
real TYPED(ls_cpu_threaded_sum)(const real *x, int64_t n);
/* sums[columns] = the sum of the rows of x[rows, columns], pairwise as well. */
void TYPED(ls_cpu_sum_rows)(real *sums, const real *x, int64_t rows, int64_t columns);

/* terms[n] = exp(x[n] - shift). Returns their sum. */
real TYPED(ls_cpu_sum_exp)(real *terms, const real *x, real shift, int64_t n);
/* The largest of x[n], NaNs aside; -infinity when there is none. */
real TYPED(ls_cpu_largest)(const real *x, int64_t n);

static inline const ls_type *input_type(const ls_cpu_work *work, int input) {
    return &work->call->inputs[input].type;
}

static inline const ls_type *output_type(const ls_cpu_work *work, int output) {
    return &work->call->outputs[output].type;
}

static inline real real_attr(const ls_cpu_work *work, int index) {
    return (real)work->call->attrs.reals[index];
}

static inline real scalar_input(const ls_cpu_work *work, int input) {
    return *(const real *)work->in[input];
}

/* A tensor seen as rows along its last axis. */
typedef struct {
    int64_t rows, n;
} row_shape;

static inline row_shape rows_of(const ls_type *type) {
    return (row_shape){ls_span(type, 0, type->ndim - 1), type->shape[type->ndim - 1]};
}

#endif

/* Matrix products, through BLAS or a tensor-core model. */
#include "kernels/cpu/real.h"
#include "kernels/cpu/walk.h"

#include <cblas.h>
#include <string.h>

#if LS_REAL_BITS == 64
#define GEMM cblas_dgemm
#else
#define GEMM cblas_sgemm
#endif

static void multiply(const ls_cpu_work *work, const ls_gemm *gemm, const real *a, const real *b,
                     real *c) {
    const int m = (int)gemm->m, n = (int)gemm->n, k = (int)gemm->k;
    if (!work->core) {
        GEMM(CblasRowMajor, gemm->transpose_a ? CblasTrans : CblasNoTrans,
             gemm->transpose_b ? CblasTrans : CblasNoTrans, m, n, k, 1, a,
             gemm->transpose_a ? m : k, b, gemm->transpose_b ? k : n, 0, c, n);
        return;
    }
#if LS_REAL_BITS == 32
    memset(c, 0, (size_t)(gemm->m * gemm->n) * sizeof *c);
    if (!ls_tensor_core_gemm(work->core, gemm, a, b, c)) {
#pragma omp atomic write
        *work->out_of_memory = true;
    }
#endif
}

static ls_type batch_axes(const ls_type *type) {
    ls_type batch = *type;
    batch.ndim -= 2;
    return batch;
}

/* The place, among the operand's matrices, of the one that makes matrix `index` of the result. */
static int64_t operand_matrix(const ls_type *operand, const ls_type *result, int64_t index) {
    const ls_type batch = batch_axes(operand);
    const ls_strides strides = ls_broadcast_strides(&batch, result->ndim - 2);
    int64_t place = 0;
    for (int axis = result->ndim - 3; axis >= 0; axis--) {
        place += index % result->shape[axis] * strides.of[axis];
        index /= result->shape[axis];
    }
    return place;
}

static void multiply_at(const ls_cpu_work *work, const ls_gemm *gemm, int64_t index) {
    const ls_type *result = output_type(work, 0);
    const int64_t a = operand_matrix(input_type(work, 0), result, index) * gemm->m * gemm->k;
    const int64_t b = operand_matrix(input_type(work, 1), result, index) * gemm->k * gemm->n;
    multiply(work, gemm, (const real *)work->in[0] + a, (const real *)work->in[1] + b,
             (real *)work->out[0] + index * gemm->m * gemm->n);
}

/* c[..., m, n] = a[..., m, k] b[..., k, n], each operand stored transposed if its flag says so. */
static void matmul(const ls_cpu_work *work) {
    const ls_type *a = input_type(work, 0), *b = input_type(work, 1), *c = output_type(work, 0);
    ls_gemm gemm = {.transpose_a = work->call->attrs.ints[0],
                    .transpose_b = work->call->attrs.ints[1],
                    .m = c->shape[c->ndim - 2],
                    .n = c->shape[c->ndim - 1]};
    gemm.k = a->shape[a->ndim - (gemm.transpose_a ? 2 : 1)];
    const int64_t batches = ls_span(c, 0, c->ndim - 2);
    if (gemm.k == 0 || ls_elements(c) == 0) {
        memset(work->out[0], 0, (size_t)ls_elements(c) * sizeof(real));
    } else if (batches == 1 || (!gemm.transpose_a && ls_span(b, 0, b->ndim - 2) == 1)) {
        gemm.m *= batches; /* the batches of `a` are more rows against the same `b` */
        multiply(work, &gemm, work->in[0], work->in[1], work->out[0]);
    } else {
        /* Threads share out the batch. Inside a parallel region, OpenBLAS starts no more. */
        LS_PARALLEL(ls_elements(c) * gemm.k / 16)
        for (int64_t index = 0; index < batches; index++)
            multiply_at(work, &gemm, index);
    }
}

const ls_cpu_op TYPED(ls_cpu_matmul)[] = {
    {"matmul", matmul},
    {NULL},
};

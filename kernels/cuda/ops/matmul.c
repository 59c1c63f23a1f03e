/* matmul through cuBLAS. cuBLAS is column-major, and so sees each of our matrices transposed: we
 * ask it for y' = op(b)' op(a)', giving each matrix its stored row length as leading dimension. */
#include "kernels/cuda/ops/table.h"
#include "kernels/cuda/ops/walk.h"

#include <cublas_v2.h>

/* The most that fits a grid's z axis, where cuBLAS puts the batch. */
enum { MAX_BATCH = 65535 };
enum { Y, A, B };

/* y[m, n] = op(a)[m, k] op(b)[k, n] */
typedef struct {
    int64_t m, n, k;
    bool transpose_a, transpose_b;
    ls_cuda_walk batch; /* offsets in Y, A and B */
    int axis;           /* of the batch: the one that cuBLAS steps along */
} product;

static bool check(cublasStatus_t status, const char *what, ls_error *error) {
    return status == CUBLAS_STATUS_SUCCESS || ls_fail(error, LS_FAILED, "%s: %s (cuBLAS error %d)",
                                                      what, cublasGetStatusString(status), status);
}

#define CALL(error, function, ...) check(function(__VA_ARGS__), #function, error)

/* A handle that only ever serves one stream repeats its bits with its own workspace. */
bool ls_cuda_start_blas(ls_cuda_gpu *gpu, ls_error *error) {
    cublasMath_t mode = CUBLAS_DEFAULT_MATH;
    if (!gpu->math.reduced_precision_reduction)
        mode |= CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    cublasHandle_t handle;
    if (!CALL(error, cublasCreate, &handle))
        return false;
    gpu->blas = handle;
    if (CALL(error, cublasSetStream, handle, gpu->stream) &&
        CALL(error, cublasSetMathMode, handle, mode))
        return true;
    ls_cuda_stop_blas(gpu);
    return false;
}

void ls_cuda_stop_blas(ls_cuda_gpu *gpu) {
    if (gpu->blas)
        (void)cublasDestroy(gpu->blas);
    gpu->blas = NULL;
}

static cublasComputeType_t compute_type(const ls_cuda_gpu *gpu, ls_dtype dtype) {
    if (dtype == LS_F64)
        return CUBLAS_COMPUTE_64F;
    return dtype == LS_F32 && gpu->math.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

/* `count` products along the product's axis, from the element offsets `at`. */
static bool multiply(const ls_cuda_task *task, const product *p, const int64_t *at, int64_t count) {
#define BLAS_TYPE(dtype, T, blas, nccl) blas,
    static const cudaDataType types[] = {LS_CUDA_DTYPES(BLAS_TYPE, BLAS_TYPE)};
    static const float one = 1, zero = 0;
    static const double wide_one = 1, wide_zero = 0;
    const ls_call *call = task->call;
    const ls_dtype dtype = call->outputs[0].type.dtype;
    const void *alpha = dtype == LS_F64 ? (const void *)&wide_one : &one;
    const void *beta = dtype == LS_F64 ? (const void *)&wide_zero : &zero;
    const void *a = (const char *)call->inputs[0].data + at[A] * ls_dtype_size(dtype);
    const void *b = (const char *)call->inputs[1].data + at[B] * ls_dtype_size(dtype);
    void *y = (char *)call->outputs[0].data + at[Y] * ls_dtype_size(dtype);
    const cublasOperation_t op_a = p->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t op_b = p->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int64_t row_a = p->transpose_a ? p->m : p->k;
    const int64_t row_b = p->transpose_b ? p->k : p->n;
    const cudaDataType type = types[dtype];
    const cublasComputeType_t compute = compute_type(task->gpu, dtype);
    if (count == 1)
        return CALL(task->error, cublasGemmEx_64, task->gpu->blas, op_b, op_a, p->n, p->m, p->k,
                    alpha, b, type, row_b, a, type, row_a, beta, y, type, p->n, compute,
                    CUBLAS_GEMM_DEFAULT);
    const int64_t *stride = p->batch.stride[p->axis];
    return CALL(task->error, cublasGemmStridedBatchedEx_64, task->gpu->blas, op_b, op_a, p->n, p->m,
                p->k, alpha, b, type, row_b, stride[B], a, type, row_a, stride[A], beta, y, type,
                p->n, stride[Y], count, compute, CUBLAS_GEMM_DEFAULT);
}

static product measure(const ls_call *call) {
    const ls_type *a = &call->inputs[0].type, *y = &call->outputs[0].type;
    product p = {.m = y->shape[y->ndim - 2],
                 .n = y->shape[y->ndim - 1],
                 .transpose_a = call->attrs.ints[0] != 0,
                 .transpose_b = call->attrs.ints[1] != 0,
                 .batch = ls_cuda_broadcast_walk(y, a, &call->inputs[1].type, 2)};
    p.k = a->shape[a->ndim - (p.transpose_a ? 2 : 1)];
    /* Matrices of a that share one b are the rows of a single taller matrix. */
    if (!p.transpose_a && p.batch.stride[0][B] == 0) {
        p.m *= p.batch.length[0];
        p.batch.length[0] = 1;
    }
    /* The host loops over the other axes, so this one is the longest. */
    for (int axis = 1; axis < p.batch.ndim; axis++)
        if (p.batch.length[axis] > p.batch.length[p.axis])
            p.axis = axis;
    return p;
}

/* The offsets of product `index` along the product's axis, in one `line` of the other axes. */
static void locate(const product *p, int64_t line, int64_t index, int64_t *at) {
    for (int t = 0; t < LS_WALK_TENSORS; t++)
        at[t] = index * p->batch.stride[p->axis][t];
    for (int axis = 0; axis < p->batch.ndim; axis++) {
        if (axis == p->axis)
            continue;
        for (int t = 0; t < LS_WALK_TENSORS; t++)
            at[t] += line % p->batch.length[axis] * p->batch.stride[axis][t];
        line /= p->batch.length[axis];
    }
}

static bool matmul(const ls_cuda_task *task) {
    const product p = measure(task->call);
    if (p.k == 0)
        return ls_cuda_clear_output(task);
    const int64_t length = p.batch.length[p.axis];
    const int64_t lines = ls_cuda_walk_rows(&p.batch) * p.batch.length[0] / length;
    for (int64_t line = 0; line < lines; line++)
        for (int64_t first = 0; first < length; first += MAX_BATCH) {
            int64_t at[LS_WALK_TENSORS];
            locate(&p, line, first, at);
            if (!multiply(task, &p, at, length - first < MAX_BATCH ? length - first : MAX_BATCH))
                return false;
        }
    return true;
}

#define MATMUL(...) matmul,
const ls_cuda_op ls_cuda_matmul_ops[] = {
    {"matmul", {LS_CUDA_DTYPES(MATMUL, LS_CUDA_NONE)}},
    {NULL},
};

/* cuBLASLt is column-major, and so sees each of our matrices transposed: we ask it for y' = b a'.
 * Its A is our b, which it transposes, and its B our a: the one arrangement that Hopper takes. */
#include "kernels/cuda/ops/fp8_product.h"

#include <cublasLt.h>

enum { WORKSPACE_BYTES = 32 << 20 }; /* what NVIDIA recommends for Hopper */
enum { A, B, Y, MATRICES };

#define HAS_BLOCK_SCALES (CUBLAS_VERSION >= 120900)

static bool check(cublasStatus_t status, const char *what, ls_error *error) {
    return status == CUBLAS_STATUS_SUCCESS ||
           ls_fail(error, status == CUBLAS_STATUS_NOT_SUPPORTED ? LS_UNSUPPORTED : LS_FAILED,
                   "%s: %s (cuBLAS error %d)", what, cublasGetStatusString(status), status);
}

#define CALL(error, function, ...) check(function(__VA_ARGS__), #function, error)
#define SET(error, operation, attribute, value)                                                    \
    CALL(error, cublasLtMatmulDescSetAttribute, operation, attribute, &(value), sizeof(value))

bool ls_cuda_has_fp8_product(const ls_cuda_task *task, int64_t lines) {
    const struct cudaDeviceProp *gpu = &task->gpu->properties;
    if (10 * gpu->major + gpu->minor < 89)
        return ls_fail(task->error, LS_UNSUPPORTED,
                       "FP8 products need compute capability 8.9, and %s has %d.%d", gpu->name,
                       gpu->major, gpu->minor);
    return lines == 0 || HAS_BLOCK_SCALES ||
           ls_fail(task->error, LS_UNSUPPORTED, "block scaling needs a build with cuBLAS 12.9");
}

typedef struct {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[MATRICES];
    cublasLtMatmulPreference_t preference;
} descriptors;

static bool set_block_scales(cublasLtMatmulDesc_t operation, int64_t lines, ls_error *error) {
#if HAS_BLOCK_SCALES
    const int32_t of_lines = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
    const int32_t of_b = lines > 1 ? CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F : of_lines;
    return SET(error, operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, of_b) &&
           SET(error, operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, of_lines);
#else
    (void)operation, (void)lines, (void)error;
    return true;
#endif
}

static bool describe_operation(const ls_cuda_task *task, const ls_cuda_fp8_product *product,
                               descriptors *made) {
    ls_error *error = task->error;
    const int32_t transposed = CUBLAS_OP_T;
    const int8_t fast = task->gpu->math.fast_accumulation && product->lines == 0;
    return CALL(error, cublasLtMatmulDescCreate, &made->operation, CUBLAS_COMPUTE_32F,
                CUDA_R_32F) &&
           SET(error, made->operation, CUBLASLT_MATMUL_DESC_TRANSA, transposed) &&
           SET(error, made->operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
               product->inverses[1]) &&
           SET(error, made->operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
               product->inverses[0]) &&
           SET(error, made->operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, fast) &&
           (product->lines == 0 || set_block_scales(made->operation, product->lines, error));
}

static bool describe_matrix(cublasLtMatrixLayout_t *layout, const ls_tensor *tensor, int64_t rows,
                            int64_t columns, ls_error *error) {
#define BLAS_TYPE(dtype, T, blas, nccl) blas,
    static const cudaDataType types[] = {LS_CUDA_DTYPES(BLAS_TYPE, BLAS_TYPE)};
    return CALL(error, cublasLtMatrixLayoutCreate, layout, types[tensor->type.dtype],
                (uint64_t)rows, (uint64_t)columns, rows);
}

/* A split sum must be joined in f32, and the operands promise no more alignment than they have. */
static bool describe_preference(descriptors *made, ls_error *error) {
    const uint64_t workspace = WORKSPACE_BYTES;
    const uint32_t reduction = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, alignment = LS_FP8_ALIGNMENT;
    bool ok = CALL(error, cublasLtMatmulPreferenceCreate, &made->preference) &&
              CALL(error, cublasLtMatmulPreferenceSetAttribute, made->preference,
                   CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace) &&
              CALL(error, cublasLtMatmulPreferenceSetAttribute, made->preference,
                   CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &reduction, sizeof reduction);
    for (cublasLtMatmulPreferenceAttributes_t matrix = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
         ok && matrix <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES; matrix++)
        ok = CALL(error, cublasLtMatmulPreferenceSetAttribute, made->preference, matrix, &alignment,
                  sizeof alignment);
    return ok;
}

static bool multiply(const ls_cuda_task *task, const ls_cuda_fp8_product *product,
                     const descriptors *made) {
    static const float one = 1, zero = 0;
    ls_cuda_gpu *gpu = task->gpu;
    cublasLtHandle_t handle =
        (cublasLtHandle_t)gpu->blas; /* which holds one, as NVIDIA documents */
    const cublasLtMatrixLayout_t *layouts = made->layouts;
    cublasLtMatmulHeuristicResult_t choice;
    int n_choices = 0;
    if (!CALL(task->error, cublasLtMatmulAlgoGetHeuristic, handle, made->operation, layouts[A],
              layouts[B], layouts[Y], layouts[Y], made->preference, 1, &choice, &n_choices))
        return false;
    if (n_choices == 0)
        return ls_fail(task->error, LS_UNSUPPORTED, "cuBLASLt has no kernel for this product");
    void *workspace = ls_cuda_take(&gpu->pool, choice.workspaceSize, task->error);
    const bool ok =
        workspace &&
        CALL(task->error, cublasLtMatmul, handle, made->operation, &one, product->operands[1],
             layouts[A], product->operands[0], layouts[B], &zero, product->y, layouts[Y],
             product->y, layouts[Y], &choice.algo, workspace, choice.workspaceSize, gpu->stream);
    ls_cuda_give_back(&gpu->pool, workspace);
    return ok;
}

bool ls_cuda_multiply_fp8(const ls_cuda_task *task, const ls_cuda_fp8_product *product) {
    const ls_call *call = task->call;
    const int64_t m = product->m, n = product->n, k = product->k;
    descriptors made = {0};
    const bool ok = describe_operation(task, product, &made) &&
                    describe_matrix(&made.layouts[A], &call->inputs[1], k, n, task->error) &&
                    describe_matrix(&made.layouts[B], &call->inputs[0], k, m, task->error) &&
                    describe_matrix(&made.layouts[Y], &call->outputs[0], n, m, task->error) &&
                    describe_preference(&made, task->error) && multiply(task, product, &made);
    if (made.preference)
        (void)cublasLtMatmulPreferenceDestroy(made.preference);
    for (int i = 0; i < MATRICES; i++)
        if (made.layouts[i])
            (void)cublasLtMatrixLayoutDestroy(made.layouts[i]);
    if (made.operation)
        (void)cublasLtMatmulDescDestroy(made.operation);
    return ok;
}

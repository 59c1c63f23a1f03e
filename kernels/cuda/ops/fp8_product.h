/* One product of FP8 matrices through cuBLASLt, on operands in the form that it demands. */
#ifndef LS_CUDA_OPS_FP8_PRODUCT_H
#define LS_CUDA_OPS_FP8_PRODUCT_H

#include "kernels/cuda/ops/table.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { LS_FP8_ALIGNMENT = 16, LS_FP8_SCALED_TERMS = 128 };

/* y[m, n] = a[m, k] b[n, k]', in the dtypes of the task's call. Lengths and addresses are multiples
 * of LS_FP8_ALIGNMENT. With `lines`, as in scaled_matmul, k is d whole blocks; the inverse scales
 * of single lines are then [d, m] or [d, n], and those of 128 lines [n / 128, d rounded up to 4].
 */
typedef struct {
    int64_t m, n, k, lines;
    const void *operands[2], *inverses[2];
    void *y;
} ls_cuda_fp8_product;

/* Fails, as LS_UNSUPPORTED, where the GPU or this build has no such product. */
bool ls_cuda_has_fp8_product(const ls_cuda_task *task, int64_t lines);
bool ls_cuda_multiply_fp8(const ls_cuda_task *task, const ls_cuda_fp8_product *product);

#ifdef __cplusplus
}
#endif
#endif

/* The ops of the CUDA device. Each family's file ends with its table. */
#ifndef LS_CUDA_OPS_TABLE_H
#define LS_CUDA_OPS_TABLE_H

#include "kernels/cuda/dtypes.h"
#include "kernels/cuda/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One call, on a GPU that is current. Some output has elements. */
typedef struct {
    ls_cuda_gpu *gpu;
    const ls_call *call;
    ls_error *error;
} ls_cuda_task;

typedef struct {
    const char *name; /* NULL ends a table */
    /* By the dtype of the first input, or of the output where there is no input. */
    bool (*run[LS_CUDA_N_DTYPES])(const ls_cuda_task *task);
} ls_cuda_op;

extern const ls_cuda_op ls_cuda_elementwise_ops[], ls_cuda_broadcast_ops[], ls_cuda_matmul_ops[],
    ls_cuda_reduction_ops[], ls_cuda_softmax_ops[], ls_cuda_layer_norm_ops[], ls_cuda_dropout_ops[],
    ls_cuda_embedding_ops[], ls_cuda_movement_ops[], ls_cuda_update_ops[], ls_cuda_optimizer_ops[],
    ls_cuda_spread_ops[], ls_cuda_routing_ops[], ls_cuda_fp8_ops[], ls_cuda_attention_ops[];

/* Puts the op in the GPU's stream. */
bool ls_cuda_run_op(ls_cuda_gpu *gpu, const ls_call *call, ls_error *error);
/* Sets every bit of the first output to 0, which is +0 in every dtype. */
bool ls_cuda_clear_output(const ls_cuda_task *task);

#ifdef __cplusplus
}
#endif
#endif

#include "kernels/cuda/ops/table.h"

#include <string.h>

static const ls_cuda_op *const families[] = {
    ls_cuda_elementwise_ops, ls_cuda_broadcast_ops,  ls_cuda_matmul_ops,    ls_cuda_reduction_ops,
    ls_cuda_softmax_ops,     ls_cuda_layer_norm_ops, ls_cuda_dropout_ops,   ls_cuda_embedding_ops,
    ls_cuda_movement_ops,    ls_cuda_update_ops,     ls_cuda_optimizer_ops, ls_cuda_spread_ops,
    ls_cuda_routing_ops,     ls_cuda_fp8_ops,        ls_cuda_attention_ops,
};

static const ls_cuda_op *find_op(const char *name) {
    for (int i = 0; i < LS_LENGTH(families); i++)
        for (const ls_cuda_op *op = families[i]; op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

static bool writes_nothing(const ls_call *call) {
    for (int i = 0; i < call->n_outputs; i++)
        if (ls_elements(&call->outputs[i].type) > 0)
            return false;
    return true;
}

bool ls_cuda_run_op(ls_cuda_gpu *gpu, const ls_call *call, ls_error *error) {
    const ls_cuda_op *op = find_op(call->op);
    if (!op)
        return ls_fail(error, LS_UNSUPPORTED, "the cuda device has no op %s", call->op);
    const ls_dtype dtype = (call->n_inputs > 0 ? call->inputs : call->outputs)->type.dtype;
    if ((int)dtype >= LS_CUDA_N_DTYPES || !op->run[dtype])
        return ls_fail(error, LS_UNSUPPORTED, "the cuda device has no %s of this dtype", call->op);
    const ls_cuda_task task = {gpu, call, error};
    return writes_nothing(call) || op->run[dtype](&task) ||
           ls_fail_within(error, "%s on GPU %d", call->op, gpu->ordinal);
}

bool ls_cuda_clear_output(const ls_cuda_task *task) {
    const ls_tensor *y = &task->call->outputs[0];
    return LS_CUDA_CALL(task->error, cudaMemsetAsync, y->data, 0, ls_bytes(&y->type),
                        task->gpu->stream);
}

/* Collectives without NCCL. Each member collects a piece of every member's input, and for a
 * reduction sums the pieces in the members' order, so that all get the same bits. */
#include "kernels/cuda/cuda_device.h"

#include "kernels/cuda/ops/table.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    ls_cuda_device *device;
    const ls_cuda_group *group;
    const ls_collective *collective;
    char *host; /* between processes: every member's input, one after the other; else NULL */
} exchange;

/* No member's stream goes on until all have come this far. */
static bool meet(const ls_cuda_group *group, ls_error *error) {
    for (int i = 0; i < group->size; i++) {
        ls_cuda_gpu *gpu = group->gpus[i];
        if (!ls_cuda_use(gpu, error) ||
            !LS_CUDA_CALL(error, cudaEventRecord, gpu->event, gpu->stream))
            return false;
    }
    for (int i = 0; i < group->size; i++) {
        ls_cuda_gpu *gpu = group->gpus[i];
        if (!ls_cuda_use(gpu, error))
            return false;
        for (int j = 0; j < group->size; j++)
            if (group->gpus[j] != gpu &&
                !LS_CUDA_CALL(error, cudaStreamWaitEvent, gpu->stream, group->gpus[j]->event, 0))
                return false;
    }
    return true;
}

/* Copies part of the input of member `from` to `gpu`. */
static bool fetch(const exchange *work, ls_cuda_gpu *gpu, void *to, int from, size_t offset,
                  size_t bytes, ls_error *error) {
    const ls_tensor *input = &work->collective->inputs[from];
    const ls_cuda_gpu *owner = work->group->gpus[from];
    if (!owner) {
        const char *copy = work->host + (size_t)from * ls_bytes(&input->type);
        return ls_cuda_stage_upload(&work->device->staging, gpu, to, copy + offset, bytes, error);
    }
    const char *piece = (const char *)input->data + offset;
    if (owner == gpu)
        return LS_CUDA_CALL(error, cudaMemcpyAsync, to, piece, bytes, cudaMemcpyDeviceToDevice,
                            gpu->stream);
    return LS_CUDA_CALL(error, cudaMemcpyPeerAsync, to, gpu->ordinal, piece, owner->ordinal, bytes,
                        gpu->stream);
}

static bool collect(const exchange *work, int member, char *pieces, size_t offset, size_t bytes,
                    ls_error *error) {
    for (int from = 0; from < work->group->size; from++)
        if (!fetch(work, work->group->gpus[member], pieces + (size_t)from * bytes, from, offset,
                   bytes, error))
            return false;
    return true;
}

static bool serve(const exchange *work, int member, ls_error *error) {
    const ls_collective *collective = work->collective;
    const ls_tensor *y = &collective->outputs[member];
    ls_cuda_gpu *gpu = work->group->gpus[member];
    if (!ls_cuda_use(gpu, error))
        return false;
    if (collective->size == 1 || strcmp(collective->op, "all_gather") == 0)
        return collect(work, member, y->data, 0, ls_bytes(&collective->inputs[member].type), error);

    const size_t bytes = ls_bytes(&y->type);
    const size_t offset = strcmp(collective->op, "reduce_scatter") == 0 ? member * bytes : 0;
    const ls_tensor pieces = {{y->type.dtype, 2, {collective->size, ls_elements(&y->type)}},
                              ls_cuda_take(&gpu->pool, collective->size * bytes, error)};
    const ls_call sum = {"sum", 1, 1, &pieces, y, {.ints = {0, 1}}};
    const bool ok = pieces.data && collect(work, member, pieces.data, offset, bytes, error) &&
                    ls_cuda_run_op(gpu, &sum, error);
    ls_cuda_give_back(&gpu->pool, pieces.data);
    return ok;
}

static bool serve_all(const exchange *work, ls_error *error) {
    for (int i = 0; i < work->group->size; i++)
        if (work->group->gpus[i] && !serve(work, i, error))
            return false;
    return true;
}

/* Between processes the inputs pass through the host, which means waiting for the GPU. */
static bool share_inputs(const exchange *work, size_t bytes, ls_error *error) {
    ls_device *base = &work->device->base;
    const ls_cuda_group *group = work->group;
    for (int i = 0; i < group->size; i++)
        if (group->gpus[i] && !(base->download(base, group->ranks[i], work->host + i * bytes,
                                               work->collective->inputs[i].data, bytes, error) &&
                                base->finish(base, error)))
            return false;
    for (int i = 0; i < group->size; i++)
        if (!ls_cuda_broadcast(work->device, group, i, work->host + i * bytes, bytes, error))
            return false;
    return true;
}

bool ls_cuda_copy_collective(ls_cuda_device *device, const ls_cuda_group *group,
                             const ls_collective *collective, ls_error *error) {
    exchange work = {device, group, collective, NULL};
    if (group->size == 1)
        return serve_all(&work, error);
    /* The second meeting keeps an input from being reused while another GPU still reads it. */
    if (device->config.only_rank < 0)
        return meet(group, error) && serve_all(&work, error) && meet(group, error);

    const size_t bytes = ls_bytes(&collective->inputs[0].type);
    work.host = malloc(group->size * bytes);
    if (!work.host)
        return ls_out_of_memory(error);
    const bool ok = share_inputs(&work, bytes, error) && serve_all(&work, error);
    free(work.host);
    return ok;
}

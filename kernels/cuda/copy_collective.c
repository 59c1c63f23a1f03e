/* Collectives without NCCL. The inputs go a slab at a time, so that the memory this takes does not
 * grow with them. Each member that needs a slab collects it from every member's input, and for a
 * reduction sums the pieces in the members' order, so that all get the same bits. */
#include "kernels/cuda/cuda_device.h"

#include "kernels/cuda/ops/table.h"

#include <stdlib.h>
#include <string.h>

enum { SLAB_BYTES = 16 << 20 };

typedef struct {
    ls_cuda_device *device;
    const ls_cuda_group *group;
    const ls_collective *collective;
    char *host; /* between processes: every member's slab, one after the other; else NULL */
    size_t offset, bytes; /* of the slab, in an input */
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

static bool is(const exchange *work, const char *op) {
    return strcmp(work->collective->op, op) == 0;
}

/* The members whose inputs count are the first so many. */
static int senders(const exchange *work) {
    return is(work, "send") ? 1 : work->group->size;
}

/* Whether an input has a part for each member. */
static bool scatters(const exchange *work) {
    return is(work, "reduce_scatter") || is(work, "all_to_all");
}

static size_t part_bytes(const exchange *work) {
    return ls_bytes(&work->collective->inputs[0].type) /
           (scatters(work) ? (size_t)work->group->size : 1);
}

/* Copies the slab of each sender to `member`, `stride` bytes apart. */
static bool collect(const exchange *work, int member, char *to, size_t stride, ls_error *error) {
    ls_device *base = &work->device->base;
    const ls_cuda_gpu *gpu = work->group->gpus[member];
    bool ok = true;
    for (int from = 0; ok && from < senders(work); from++, to += stride) {
        const ls_cuda_gpu *owner = work->group->gpus[from];
        const char *slab = owner ? (char *)work->collective->inputs[from].data + work->offset
                                 : work->host + from * work->bytes;
        if (!owner)
            ok = base->upload(base, work->group->ranks[member], to, slab, work->bytes, error);
        else if (owner == gpu)
            ok = LS_CUDA_CALL(error, cudaMemcpyAsync, to, slab, work->bytes,
                              cudaMemcpyDeviceToDevice, gpu->stream);
        else
            ok = LS_CUDA_CALL(error, cudaMemcpyPeerAsync, to, gpu->ordinal, slab, owner->ordinal,
                              work->bytes, gpu->stream);
    }
    return ok;
}

static bool serve(const exchange *work, int member, ls_error *error) {
    const ls_collective *collective = work->collective;
    const ls_tensor *output = &collective->outputs[member];
    const size_t part = part_bytes(work);
    ls_cuda_gpu *gpu = work->group->gpus[member];
    if (!gpu || (scatters(work) && work->offset / part != (size_t)member))
        return true;
    if (!ls_cuda_use(gpu, error))
        return false;
    char *to = (char *)output->data + work->offset % part;
    if (collective->size == 1 || !(is(work, "all_reduce") || is(work, "reduce_scatter")))
        return collect(work, member, to, part, error);

    const ls_dtype dtype = output->type.dtype;
    const int64_t count = (int64_t)(work->bytes / ls_dtype_size(dtype));
    const ls_tensor y = {{dtype, 1, {count}}, to};
    const ls_tensor pieces = {{dtype, 2, {collective->size, count}},
                              ls_cuda_take(&gpu->pool, collective->size * work->bytes, error)};
    const ls_call sum = {"sum", 1, 1, &pieces, &y, {.ints = {0, 1}}};
    const bool ok = pieces.data && collect(work, member, pieces.data, work->bytes, error) &&
                    ls_cuda_run_op(gpu, &sum, error);
    ls_cuda_give_back(&gpu->pool, pieces.data);
    return ok;
}

/* Between processes the slabs pass through the host, which means waiting for the GPU. */
static bool share_slabs(const exchange *work, ls_error *error) {
    ls_device *base = &work->device->base;
    const ls_cuda_group *group = work->group;
    for (int i = 0; i < senders(work); i++)
        if (group->gpus[i] &&
            !(base->download(base, group->ranks[i], work->host + i * work->bytes,
                             (char *)work->collective->inputs[i].data + work->offset, work->bytes,
                             error) &&
              base->finish(base, error)))
            return false;
    for (int i = 0; i < senders(work); i++)
        if (!ls_cuda_broadcast(work->device, group, i, work->host + i * work->bytes, work->bytes,
                               error))
            return false;
    return true;
}

/* No slab lies across the parts that two members get. */
static bool serve_all(exchange *work, size_t most, ls_error *error) {
    const size_t input = ls_bytes(&work->collective->inputs[0].type);
    const size_t part = part_bytes(work);
    for (; work->offset < input; work->offset += work->bytes) {
        const size_t left = part - work->offset % part;
        work->bytes = left < most ? left : most;
        if (work->host && !share_slabs(work, error))
            return false;
        for (int i = 0; i < work->group->size; i++)
            if (!serve(work, i, error))
                return false;
    }
    return true;
}

bool ls_cuda_copy_collective(ls_cuda_device *device, const ls_cuda_group *group,
                             const ls_collective *collective, ls_error *error) {
    exchange work = {device, group, collective};
    const size_t bytes = ls_bytes(&collective->inputs[0].type);
    if (group->size == 1)
        return serve_all(&work, bytes, error);
    const size_t slab = bytes < SLAB_BYTES ? bytes : SLAB_BYTES;
    /* The second meeting keeps an input from being reused while another GPU still reads it. */
    if (device->config.only_rank < 0)
        return meet(group, error) && serve_all(&work, slab, error) && meet(group, error);

    work.host = malloc(group->size * slab);
    if (!work.host)
        return ls_out_of_memory(error);
    const bool ok = serve_all(&work, slab, error);
    free(work.host);
    return ok;
}

/* What the device tells lockstep beyond ls_device: its cards, and the later ops that it has. */
#include "kernels/cuda/cuda_device.h"

/* Asking takes a context. A GPU that refuses one is given its whole size, so that the first work on
 * it fails with the real cause, and not for lack of room. */
static size_t free_bytes(const ls_cuda_gpu *gpu) {
    size_t available, total;
    if (cudaSetDevice(gpu->ordinal) == cudaSuccess &&
        cudaMemGetInfo(&available, &total) == cudaSuccess)
        return available;
    (void)cudaGetLastError();
    return gpu->properties.totalGlobalMem;
}

const ls_extension *lockstep_extend(ls_device *base) {
    static const char *const features[] = {"spread",
                                           "spread_check",
                                           "send",
                                           "all_to_all",
                                           "top_k_mask",
                                           "e4m3",
                                           "e5m2",
                                           "amax",
                                           "quantize",
                                           "scaled_matmul",
                                           "attention",
                                           "attention_grad",
                                           "attention_mask_grad",
                                           "token_cross_entropy",
                                           "token_cross_entropy_grad",
                                           "counted_mean",
                                           "sin",
                                           "cos",
                                           NULL};
    ls_cuda_device *device = (ls_cuda_device *)base;
    /* A process of one rank has one card, whatever that rank's number. */
    const int count = device->config.only_rank >= 0 ? 1 : device->n_gpus;
    for (int rank = 0; rank < count; rank++) {
        const ls_cuda_gpu *gpu = ls_cuda_gpu_of(device, rank);
        device->cards[rank] = gpu->card;
        device->cards[rank].memory_bytes = free_bytes(gpu);
    }
    device->extension = (ls_extension){sizeof(ls_extension), device->cards, count, features};
    return &device->extension;
}

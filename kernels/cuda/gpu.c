#include "kernels/cuda/gpu.h"

bool ls_cuda_check(cudaError_t status, const char *what, ls_error *error) {
    if (status == cudaSuccess)
        return true;
    return ls_fail(error, LS_FAILED, "%s: %s (CUDA error %d)", what, cudaGetErrorString(status),
                   (int)status);
}

/* Each step is skipped once done, so that a start that failed can be tried again. */
static bool start(ls_cuda_gpu *gpu, ls_error *error) {
    if (!gpu->stream &&
        !LS_CUDA_CALL(error, cudaStreamCreateWithFlags, &gpu->stream, cudaStreamNonBlocking))
        return false;
    if (!gpu->event &&
        !LS_CUDA_CALL(error, cudaEventCreateWithFlags, &gpu->event, cudaEventDisableTiming))
        return false;
    return gpu->blas || ls_cuda_start_blas(gpu, error);
}

bool ls_cuda_use(ls_cuda_gpu *gpu, ls_error *error) {
    if (LS_CUDA_CALL(error, cudaSetDevice, gpu->ordinal) && start(gpu, error))
        return true;
    return ls_fail_within(error, "GPU %d", gpu->ordinal);
}

bool ls_cuda_shrink_pool(ls_cuda_gpu *gpu, ls_error *error) {
    return !ls_cuda_pool_is_swollen(&gpu->pool) ||
           (ls_cuda_use(gpu, error) && ls_cuda_trim(&gpu->pool, error));
}

/* Nobody is left to hear of a failure here, and none may keep the rest from being freed. */
void ls_cuda_stop(ls_cuda_gpu *gpu) {
    if (!gpu->stream)
        return;
    ls_error unheard;
    (void)cudaSetDevice(gpu->ordinal);
    (void)ls_cuda_empty(&gpu->pool, &unheard);
    ls_cuda_stop_blas(gpu);
    if (gpu->event)
        (void)cudaEventDestroy(gpu->event);
    (void)cudaStreamDestroy(gpu->stream);
}

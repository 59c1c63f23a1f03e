/* The ls_device calls. They put work in a GPU's stream and return; only `finish`, and a copy that
 * runs out of pinned memory, wait for it. Every wait has a deadline. A GPU that has faulted or hung
 * leaves the device broken, and each later call then fails with that first cause. */
#include "kernels/cuda/cuda_device.h"

#include "kernels/cuda/deadline.h"
#include "kernels/cuda/ops/table.h"

#include <stdlib.h>

/* NVIDIA gives 2 ULPs from the correctly rounded result for the worst of exp, log, sin, cos, tanh,
 * erf and rsqrt, and that result is half an ULP from the exact one. */
#define MATH_ULPS 2.5
/* How long the streams get to drain after their collectives were aborted. */
#define GRACE_SECONDS 2.0

static bool is_sound(const ls_cuda_device *device, ls_error *error) {
    return device->broken.status == LS_OK ||
           ls_fail(error, LS_FAILED, "the device is unusable after an earlier failure: %s",
                   device->broken.message);
}

ls_cuda_gpu *ls_cuda_enter(ls_cuda_device *device, int rank, ls_error *error) {
    ls_cuda_gpu *gpu = ls_cuda_gpu_of(device, rank);
    return is_sound(device, error) && ls_cuda_use(gpu, error) ? gpu : NULL;
}

static void *allocate(ls_device *base, int rank, size_t bytes, ls_error *error) {
    ls_cuda_gpu *gpu = ls_cuda_enter((ls_cuda_device *)base, rank, error);
    return gpu ? ls_cuda_take(&gpu->pool, bytes, error) : NULL;
}

static void release(ls_device *base, int rank, void *address) {
    ls_cuda_give_back(&ls_cuda_gpu_of((ls_cuda_device *)base, rank)->pool, address);
}

static bool run(ls_device *base, int rank, const ls_call *call, ls_error *error) {
    ls_cuda_gpu *gpu = ls_cuda_enter((ls_cuda_device *)base, rank, error);
    return gpu && ls_cuda_run_op(gpu, call, error);
}

static bool drain(ls_cuda_device *device, ls_cuda_gpu *gpu, const ls_cuda_deadline *deadline,
                  ls_error *error) {
    if (!LS_CUDA_CALL(error, cudaSetDevice, gpu->ordinal))
        return false;
    cudaError_t status;
    while ((status = cudaStreamQuery(gpu->stream)) == cudaErrorNotReady) {
        if (!ls_cuda_poll_routes(device, error))
            return false;
        if (!ls_cuda_pause(deadline))
            return ls_fail(error, LS_FAILED, "its work did not end within %g s", deadline->seconds);
    }
    return ls_cuda_check(status, "its work failed", error);
}

static bool drain_all(ls_cuda_device *device, double seconds, ls_error *error) {
    const ls_cuda_deadline deadline = ls_cuda_deadline_in(seconds);
    for (int i = 0; i < device->n_gpus; i++) {
        ls_cuda_gpu *gpu = &device->gpus[i];
        if (gpu->stream && !drain(device, gpu, &deadline, error))
            return ls_fail_within(error, "GPU %d", gpu->ordinal);
    }
    /* A collective that failed also ends, with its output unwritten. */
    return ls_cuda_poll_routes(device, error);
}

static bool wait_for_streams(ls_cuda_device *device, ls_error *error) {
    if (!is_sound(device, error))
        return false;
    if (drain_all(device, device->config.timeout_seconds, error))
        return true;
    /* If a collective was at fault, aborting it frees the streams and the device can go on. */
    ls_cuda_drop_routes(device);
    ls_error again;
    if (!drain_all(device, GRACE_SECONDS, &again))
        device->broken = *error;
    return false;
}

static bool land(ls_cuda_device *device, ls_error *error) {
    if (!wait_for_streams(device, error)) {
        ls_cuda_drop_downloads(&device->staging);
        return false;
    }
    ls_cuda_land(&device->staging);
    return true;
}

static bool copy(ls_cuda_device *device, int rank, ls_cuda_stager *stage, char *to,
                 const char *from, size_t bytes, ls_error *error) {
    for (size_t done = 0, piece; done < bytes; done += piece) {
        if (ls_cuda_staging_room(&device->staging) == 0 && !land(device, error))
            return false;
        const size_t room = ls_cuda_staging_room(&device->staging);
        piece = bytes - done < room ? bytes - done : room;
        ls_cuda_gpu *gpu = ls_cuda_enter(device, rank, error);
        if (!gpu || !stage(&device->staging, gpu, to + done, from + done, piece, error))
            return false;
    }
    return true;
}

static bool upload(ls_device *base, int rank, void *to, const void *from, size_t bytes,
                   ls_error *error) {
    return copy((ls_cuda_device *)base, rank, ls_cuda_stage_upload, to, from, bytes, error);
}

static bool download(ls_device *base, int rank, void *to, const void *from, size_t bytes,
                     ls_error *error) {
    return copy((ls_cuda_device *)base, rank, ls_cuda_stage_download, to, from, bytes, error);
}

static bool finish(ls_device *base, ls_error *error) {
    ls_cuda_device *device = (ls_cuda_device *)base;
    if (!land(device, error))
        return false;
    for (int i = 0; i < device->n_gpus; i++)
        if (!ls_cuda_shrink_pool(&device->gpus[i], error))
            return false;
    return true;
}

static bool is_busy(const ls_cuda_device *device) {
    for (int i = 0; i < device->n_gpus; i++) {
        const ls_cuda_gpu *gpu = &device->gpus[i];
        if (gpu->stream && cudaStreamQuery(gpu->stream) == cudaErrorNotReady)
            return true;
    }
    return false;
}

static void close_device(ls_device *base) {
    ls_cuda_device *device = (ls_cuda_device *)base;
    ls_error unheard;
    (void)wait_for_streams(device, &unheard);
    ls_cuda_drop_routes(device);
    ls_nccl_unload(device->nccl);
    ls_cuda_drop_downloads(&device->staging);
    /* Freeing waits for the GPU, so what a hung one holds is left for the end of the process. */
    if (!is_busy(device)) {
        ls_cuda_free_staging(&device->staging);
        for (int i = 0; i < device->n_gpus; i++)
            ls_cuda_stop(&device->gpus[i]);
    }
    ls_cuda_forget_description(device);
    free(device->gpus);
    free(device);
}

/* A GPU that is listed may still be taken, or too old for the code in this build. */
static bool try_first_gpu(ls_cuda_device *device, ls_error *error) {
    ls_device *base = &device->base;
    const ls_tensor scalar = {{.dtype = LS_F32}, allocate(base, 0, sizeof(float), error)};
    const ls_call fill = {.op = "fill", .n_outputs = 1, .outputs = &scalar};
    const bool ok = scalar.data && run(base, 0, &fill, error) && finish(base, error);
    release(base, 0, scalar.data);
    if (ok)
        return true;
    const struct cudaDeviceProp *properties = &ls_cuda_gpu_of(device, 0)->properties;
    error->status = LS_UNAVAILABLE;
    return ls_fail_within(error, "%s (compute capability %d.%d) cannot run a kernel",
                          properties->name, properties->major, properties->minor);
}

/* Recorded results show 13 fraction bits on Hopper, and f32's on the B200, of compute
 * capability 10. NVIDIA does not say how often cuBLASLt moves the sum to f32; CUTLASS does so every
 * 128 products.
 */
static void declare_fp8_adder(ls_cuda_device *device) {
    for (const ls_cuda_gpu *gpu = device->gpus; gpu < device->gpus + device->n_gpus; gpu++) {
        const int major = gpu->properties.major;
        if (10 * major + gpu->properties.minor < 89 || major == 10)
            continue;
        device->base.liberties.fp8_sum_bits = 13;
        device->base.liberties.fp8_sum_span = gpu->math.fast_accumulation ? 0 : 128;
    }
}

ls_device *ls_cuda_open(const ls_device_config *config, ls_error *error) {
    ls_cuda_options options;
    if (!ls_cuda_read_options(config, &options, error))
        return NULL;
    ls_cuda_device *device = calloc(1, sizeof *device);
    if (!device)
        return ls_no_memory(error);
    device->config = *config;
    device->config.options = NULL;
    device->config.n_options = 0;
    device->base = (ls_device){.name = "cuda",
                               .gpu = true,
                               .describe = ls_cuda_describe,
                               .allocate = allocate,
                               .release = release,
                               .upload = upload,
                               .download = download,
                               .run = run,
                               .collective = ls_cuda_collective,
                               .finish = finish,
                               .close = close_device};
    if (!ls_cuda_find_gpus(device, &options, error) || !try_first_gpu(device, error) ||
        !ls_cuda_prepare_nccl(device, &options, error)) {
        close_device(&device->base);
        return NULL;
    }
    const ls_cuda_math *math = &device->gpus[0].math;
    device->base.liberties = (ls_liberties){.ulps = MATH_ULPS,
                                            .half_split_k = math->reduced_precision_reduction,
                                            .tf32 = math->tf32,
                                            .truncating_matmul = true};
    declare_fp8_adder(device);
    return &device->base;
}

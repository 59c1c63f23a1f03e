/* Finding the GPUs, or the reason why there are none. */
#include "kernels/cuda/cuda_device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool explain_absence(cudaError_t status, ls_error *error) {
    /* The runtime gives one error for a missing driver and an old one. The version tells. */
    int driver = 0;
    if (status == cudaErrorInsufficientDriver && cudaDriverGetVersion(&driver) == cudaSuccess) {
        if (driver == 0)
            return ls_fail(error, LS_UNAVAILABLE,
                           "no NVIDIA driver: libcuda.so.1 is not installed or cannot be loaded");
        return ls_fail(error, LS_UNAVAILABLE,
                       "the NVIDIA driver supports CUDA %d.%d, but this build needs CUDA %d",
                       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    }
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (status == cudaErrorNoDevice && visible)
        return ls_fail(error, LS_UNAVAILABLE, "no GPU is visible with CUDA_VISIBLE_DEVICES='%s'",
                       visible);
    return ls_fail(error, LS_UNAVAILABLE, "no usable GPU: %s (CUDA error %d)",
                   cudaGetErrorString(status), (int)status);
}

/* The libraries let NVIDIA_TF32_OVERRIDE=0 overrule a request for TF32, and the judges should not
 * allow what cannot happen. No variable widens a liberty: that is for the judges to find. */
static ls_cuda_math effective_math(ls_cuda_math math) {
    const char *override = getenv("NVIDIA_TF32_OVERRIDE");
    if (override && strcmp(override, "0") == 0)
        math.tf32 = false;
    return math;
}

/* CUDA gives the UUID without NVML's prefix. Only its name shows that a GPU is a MIG instance, as
 * in "NVIDIA H100 80GB HBM3 MIG 1g.10gb". */
static ls_card identify(const struct cudaDeviceProp *properties) {
    ls_card card = {0};
    snprintf(card.name, sizeof card.name, "%.*s", (int)sizeof card.name - 1, properties->name);
    char *end = stpcpy(card.uuid, strstr(properties->name, " MIG ") ? "MIG-" : "GPU-");
    for (int i = 0; i < 16; i++)
        end += snprintf(end, 4, "%s%02x", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "",
                        (unsigned char)properties->uuid.bytes[i]);
    return card;
}

bool ls_cuda_find_gpus(ls_cuda_device *device, const ls_cuda_options *options, ls_error *error) {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess || count == 0)
        return explain_absence(status == cudaSuccess ? cudaErrorNoDevice : status, error);
    if (count > LS_CUDA_MAX_GPUS)
        count = LS_CUDA_MAX_GPUS;

    const int wanted = options->n_ordinals > 0 ? options->n_ordinals : count;
    device->gpus = calloc((size_t)wanted, sizeof *device->gpus);
    if (!device->gpus)
        return ls_out_of_memory(error);
    for (; device->n_gpus < wanted; device->n_gpus++) {
        ls_cuda_gpu *gpu = &device->gpus[device->n_gpus];
        gpu->ordinal = options->n_ordinals > 0 ? options->ordinals[device->n_gpus] : device->n_gpus;
        gpu->math = effective_math(options->math);
        if (gpu->ordinal >= count)
            return ls_fail(error, LS_UNAVAILABLE, "there is no GPU %d: CUDA sees %d, from 0",
                           gpu->ordinal, count);
        if (!LS_CUDA_CALL(error, cudaGetDeviceProperties, &gpu->properties, gpu->ordinal))
            return ls_fail_within(error, "GPU %d", gpu->ordinal);
        gpu->card = identify(&gpu->properties);
    }
    return true;
}

/* What a report records of the device. A fact that cannot be had is left out. */
#include "kernels/cuda/cuda_device.h"

#include <cublas_v2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void LS_PRINTF(3, 4) add(ls_cuda_device *device, const char *key, const char *format, ...) {
    int count = 0;
    while (device->properties[count].key)
        count++;
    va_list arguments;
    va_start(arguments, format);
    char *value;
    const int length = vasprintf(&value, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;
    char *own_key = count < LS_CUDA_MAX_PROPERTIES ? strdup(key) : NULL;
    if (own_key)
        device->properties[count] = (ls_property){own_key, value};
    else
        free(value);
}

void ls_cuda_forget_description(ls_cuda_device *device) {
    for (ls_property *property = device->properties; property->key; property++) {
        free((void *)property->key);
        free((void *)property->value);
        *property = (ls_property){0};
    }
}

/* The bus is written as nvidia-smi writes it. */
static void add_gpu(ls_cuda_device *device, const ls_cuda_gpu *gpu) {
    const struct cudaDeviceProp *facts = &gpu->properties;
    char key[16];
    snprintf(key, sizeof key, "gpu%d", gpu->ordinal);
    add(device, key, "%s, %s, bus %08X:%02X:%02X.0, compute capability %d.%d, %d SMs, %zu MiB",
        facts->name, gpu->card.uuid, facts->pciDomainID, facts->pciBusID, facts->pciDeviceID,
        facts->major, facts->minor, facts->multiProcessorCount, facts->totalGlobalMem >> 20);
}

static void add_gpus(ls_cuda_device *device) {
    char list[4 * LS_CUDA_MAX_GPUS] = "", *end = list;
    for (int i = 0; i < device->n_gpus; i++)
        end += snprintf(end, 4, "%s%d", i > 0 ? "," : "", device->gpus[i].ordinal);
    add(device, "devices", "%s", list);
    for (int i = 0; i < device->n_gpus; i++)
        add_gpu(device, &device->gpus[i]);
}

/* The runtime knows only which CUDA the driver supports, not the driver's own release. */
static void add_driver(ls_cuda_device *device) {
    static const char *const sources[] = {"/sys/module/nvidia/version",
                                          "/proc/driver/nvidia/version"};
    char release[200] = "";
    for (int i = 0; i < LS_LENGTH(sources) && !*release; i++) {
        FILE *file = fopen(sources[i], "r");
        if (!file)
            continue;
        if (!fgets(release, sizeof release, file))
            *release = '\0';
        fclose(file);
    }
    release[strcspn(release, "\n")] = '\0';
    int version;
    if (cudaDriverGetVersion(&version) == cudaSuccess)
        add(device, "driver", "%s, for CUDA %d.%d", *release ? release : "unknown release",
            version / 1000, version % 1000 / 10);
}

static void add_libraries(ls_cuda_device *device) {
    int version, major, minor, patch;
    if (cudaRuntimeGetVersion(&version) == cudaSuccess)
        add(device, "cuda_version", "%d.%d", version / 1000, version % 1000 / 10);
    if (cublasGetProperty(MAJOR_VERSION, &major) == CUBLAS_STATUS_SUCCESS &&
        cublasGetProperty(MINOR_VERSION, &minor) == CUBLAS_STATUS_SUCCESS &&
        cublasGetProperty(PATCH_LEVEL, &patch) == CUBLAS_STATUS_SUCCESS)
        add(device, "cublas_version", "%d.%d.%d", major, minor, patch);
    if (device->nccl) {
        version = ls_nccl_version(device->nccl);
        add(device, "nccl_version", "%d.%d.%d", version / 10000, version / 100 % 100,
            version % 100);
    } else {
        add(device, "nccl_version", "none: %s", device->nccl_absence.message);
    }
}

static void add_nccl_use(ls_cuda_device *device) {
    const char *why_not = device->why_not_nccl;
    if (!device->used_nccl)
        add(device, "nccl", "not exercised: %s", why_not ? why_not : "no collective needed it");
    else if (why_not)
        add(device, "nccl", "exercised, but not by every group: %s", why_not);
    else if (device->nccl_mode == LS_NCCL_LOOPBACK && device->config.only_rank >= 0)
        add(device, "nccl", "exercised, between processes over loopback sockets");
    else
        add(device, "nccl", "exercised");
}

/* The variables that can change which kernels run, or in which order they add. */
static bool affects_results(const char *variable) {
    static const char *const prefixes[] = {"NVIDIA_TF32_OVERRIDE=",
                                           "CUBLAS",
                                           "NCCL_",
                                           "CUDA_VISIBLE_DEVICES=",
                                           "CUDA_DEVICE_ORDER=",
                                           "CUDA_FORCE_",
                                           "CUDA_LAUNCH_BLOCKING=",
                                           "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE="};
    for (int i = 0; i < LS_LENGTH(prefixes); i++)
        if (strncmp(variable, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

/* In sorted order, so that two reports can be compared. */
static const char *next_variable(const char *previous) {
    const char *next = NULL;
    for (char **variable = environ; *variable; variable++)
        if (affects_results(*variable) && strcmp(*variable, previous) > 0 &&
            (!next || strcmp(*variable, next) < 0))
            next = *variable;
    return next;
}

static void add_environment(ls_cuda_device *device) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return;
    const char *separator = "";
    for (const char *variable = next_variable(""); variable; variable = next_variable(variable)) {
        fprintf(out, "%s%s", separator, variable);
        separator = " ";
    }
    if (fclose(out) == 0)
        add(device, "environment", "%s", length > 0 ? text : "none");
    free(text);
}

const ls_property *ls_cuda_describe(ls_device *base) {
    ls_cuda_device *device = (ls_cuda_device *)base;
    ls_cuda_forget_description(device);
    add_gpus(device);
    add_driver(device);
    add_libraries(device);
    add_nccl_use(device);
    add(device, "tf32", "%s", base->liberties.tf32 ? "on" : "off");
    add(device, "reduced_precision_reduction", "%s", base->liberties.half_split_k ? "on" : "off");
    add(device, "fast_accumulation", "%s", device->gpus[0].math.fast_accumulation ? "on" : "off");
    add_environment(device);
    return device->properties;
}

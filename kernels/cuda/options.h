/* The device's --option pairs. docs/gpu.md lists them. */
#ifndef LS_CUDA_OPTIONS_H
#define LS_CUDA_OPTIONS_H

#include "kernels/cuda/gpu.h"

enum { LS_CUDA_MAX_GPUS = 64 };

typedef enum { LS_NCCL_AUTO, LS_NCCL_OFF, LS_NCCL_LOOPBACK } ls_nccl_mode;

typedef struct {
    int ordinals[LS_CUDA_MAX_GPUS], n_ordinals; /* none means all */
    ls_cuda_math math;
    ls_nccl_mode nccl;
    const char *nccl_library; /* or NULL; points into the config */
} ls_cuda_options;

bool ls_cuda_read_options(const ls_device_config *config, ls_cuda_options *options,
                          ls_error *error);

#endif

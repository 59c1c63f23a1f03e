/* The CUDA device's state, shared by the files that implement ls_device. */
#ifndef LS_CUDA_DEVICE_H
#define LS_CUDA_DEVICE_H

#include "kernels/cuda/nccl_library.h"
#include "kernels/cuda/options.h"
#include "kernels/cuda/staging.h"

enum { LS_CUDA_MAX_PROPERTIES = LS_CUDA_MAX_GPUS + 16 };

/* How the collectives of one group travel. */
typedef struct ls_cuda_route ls_cuda_route;
struct ls_cuda_route {
    ls_cuda_group group;
    const char *why_not_nccl; /* NULL when they go through NCCL */
    ls_cuda_route *next;
};

typedef struct {
    ls_device base;
    ls_device_config config; /* without the options */
    ls_cuda_gpu *gpus;
    int n_gpus;
    ls_card cards[LS_CUDA_MAX_GPUS];
    ls_extension extension;
    ls_cuda_staging staging;
    /* Its status is not LS_OK once a GPU has faulted or hung. CUDA has no way back from that. */
    ls_error broken;

    ls_nccl_mode nccl_mode;
    ls_nccl *nccl; /* or NULL, and then: */
    ls_error nccl_absence;
    ls_cuda_route *routes;
    /* What the collectives so far went through. */
    bool used_nccl;
    const char *why_not_nccl;

    ls_property properties[LS_CUDA_MAX_PROPERTIES + 1]; /* keys and values are allocated */
} ls_cuda_device;

ls_device *ls_cuda_open(const ls_device_config *config, ls_error *error);
__attribute__((visibility("default"))) ls_extender lockstep_extend;

/* Ranks take the GPUs in turn. */
static inline ls_cuda_gpu *ls_cuda_gpu_of(const ls_cuda_device *device, int rank) {
    const int turn = device->config.only_rank >= 0 ? device->config.local_index : rank;
    return &device->gpus[turn % device->n_gpus];
}

/* Fills in the GPUs that the options select, or says why there are none. */
bool ls_cuda_find_gpus(ls_cuda_device *device, const ls_cuda_options *options, ls_error *error);
/* The rank's GPU, made current; NULL on failure. */
ls_cuda_gpu *ls_cuda_enter(ls_cuda_device *device, int rank, ls_error *error);

bool ls_cuda_prepare_nccl(ls_cuda_device *device, const ls_cuda_options *options, ls_error *error);
bool ls_cuda_collective(ls_device *base, const ls_collective *collective, ls_error *error);
bool ls_cuda_poll_routes(ls_cuda_device *device, ls_error *error);
/* Aborts every communicator. The next collective connects afresh. */
void ls_cuda_drop_routes(ls_cuda_device *device);
/* A collective without NCCL. */
bool ls_cuda_copy_collective(ls_cuda_device *device, const ls_cuda_group *group,
                             const ls_collective *collective, ls_error *error);
/* Copies `data` from one member of a group of processes to the others. */
bool ls_cuda_broadcast(const ls_cuda_device *device, const ls_cuda_group *group, int member,
                       void *data, size_t bytes, ls_error *error);

const ls_property *ls_cuda_describe(ls_device *base);
void ls_cuda_forget_description(ls_cuda_device *device);

#endif

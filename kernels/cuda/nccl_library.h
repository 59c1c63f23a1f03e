/* NCCL, loaded at run time. Communicators do not block, so that every wait has a deadline. */
#ifndef LS_CUDA_NCCL_LIBRARY_H
#define LS_CUDA_NCCL_LIBRARY_H

#include "kernels/cuda/gpu.h"

typedef struct ls_nccl ls_nccl;

/* The ranks of a collective. The members in other processes have neither GPU nor communicator. */
typedef struct {
    int size;
    int ranks[LS_MAX_RANKS];
    ls_cuda_gpu *gpus[LS_MAX_RANKS];
    struct ncclComm *communicators[LS_MAX_RANKS];
} ls_cuda_group;

/* `path` may be NULL. Of the config, the library keeps the time-out and the broadcast. */
ls_nccl *ls_nccl_load(const char *path, const ls_device_config *config, ls_error *error);
void ls_nccl_unload(ls_nccl *nccl);
/* 22809 for 2.28.9. */
int ls_nccl_version(const ls_nccl *nccl);

/* Makes the group's communicators. Every process that has a member calls it. */
bool ls_nccl_connect(ls_nccl *nccl, ls_cuda_group *group, ls_error *error);
/* On return the collective is in the members' streams. */
bool ls_nccl_run(ls_nccl *nccl, const ls_cuda_group *group, const ls_collective *collective,
                 ls_error *error);
/* Fails if a communicator has met an error in the background. */
bool ls_nccl_poll(ls_nccl *nccl, const ls_cuda_group *group, ls_error *error);
/* Ends the group's work in flight and frees its communicators, without waiting for any peer. */
void ls_nccl_abort(ls_nccl *nccl, ls_cuda_group *group);

#endif

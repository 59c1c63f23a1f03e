/* Copies between host and GPU, through pinned memory. The GPU never touches the caller's memory,
 * so no copy waits for it, and none can land late after a failure. */
#ifndef LS_CUDA_STAGING_H
#define LS_CUDA_STAGING_H

#include "kernels/cuda/gpu.h"

typedef struct ls_cuda_chunk ls_cuda_chunk;
typedef struct ls_cuda_download ls_cuda_download;

typedef struct {
    ls_cuda_chunk *chunks;
    ls_cuda_download *first, *last; /* pending */
} ls_cuda_staging;

/* The GPU must be current. */
bool ls_cuda_stage_upload(ls_cuda_staging *staging, ls_cuda_gpu *gpu, void *to, const void *from,
                          size_t bytes, ls_error *error);
bool ls_cuda_stage_download(ls_cuda_staging *staging, ls_cuda_gpu *gpu, void *to, const void *from,
                            size_t bytes, ls_error *error);
/* Forgets the pending downloads. */
void ls_cuda_drop_downloads(ls_cuda_staging *staging);
/* Once every stream is idle: hands over the downloads, and makes the pinned memory free again. */
bool ls_cuda_land(ls_cuda_staging *staging, ls_error *error);
/* Every stream must be idle. */
void ls_cuda_free_staging(ls_cuda_staging *staging);

#endif

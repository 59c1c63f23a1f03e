/* Copies between host and GPU, through pinned memory. The GPU never touches the caller's memory,
 * so none can land late after a failure. Pinned memory is scarce and slow to get, so there is a
 * limit to it: once that is used up, the streams must be awaited and the downloads landed before a
 * copy goes on. */
#ifndef LS_CUDA_STAGING_H
#define LS_CUDA_STAGING_H

#include "kernels/cuda/gpu.h"

enum { LS_CUDA_CHUNKS = 32, LS_CUDA_CHUNK_BYTES = 4 << 20 };

typedef struct ls_cuda_download ls_cuda_download;

typedef struct {
    void *chunks[LS_CUDA_CHUNKS];   /* NULL until first needed */
    size_t used;                    /* of the chunks taken as one, since the last landing */
    ls_cuda_download *first, *last; /* pending */
} ls_cuda_staging;

/* The most bytes that the next copy may have. 0 asks for a landing. */
size_t ls_cuda_staging_room(const ls_cuda_staging *staging);
/* The GPU must be current. */
typedef bool ls_cuda_stager(ls_cuda_staging *staging, ls_cuda_gpu *gpu, void *to, const void *from,
                            size_t bytes, ls_error *error);
ls_cuda_stager ls_cuda_stage_upload, ls_cuda_stage_download;
/* Forgets the pending downloads. */
void ls_cuda_drop_downloads(ls_cuda_staging *staging);
/* Once every stream is idle: hands over the downloads, and makes the pinned memory free again. */
void ls_cuda_land(ls_cuda_staging *staging);
/* Every stream must be idle. */
void ls_cuda_free_staging(ls_cuda_staging *staging);

#endif

#include "kernels/cuda/staging.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64 };

struct ls_cuda_download {
    void *to;
    const void *pinned;
    size_t bytes;
    ls_cuda_download *next;
};

size_t ls_cuda_staging_room(const ls_cuda_staging *staging) {
    if (staging->used / LS_CUDA_CHUNK_BYTES == LS_CUDA_CHUNKS)
        return 0;
    return LS_CUDA_CHUNK_BYTES - staging->used % LS_CUDA_CHUNK_BYTES;
}

/* Pinned memory that nothing else uses until the next landing. */
static void *reserve(ls_cuda_staging *staging, size_t bytes, ls_error *error) {
    void **chunk = &staging->chunks[staging->used / LS_CUDA_CHUNK_BYTES], *fresh = NULL;
    if (!*chunk) {
        /* Portable memory counts as pinned for every GPU. */
        if (!LS_CUDA_CALL(error, cudaHostAlloc, &fresh, LS_CUDA_CHUNK_BYTES, cudaHostAllocPortable))
            return NULL;
        *chunk = fresh;
    }
    void *pinned = (char *)*chunk + staging->used % LS_CUDA_CHUNK_BYTES;
    staging->used += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return pinned;
}

bool ls_cuda_stage_upload(ls_cuda_staging *staging, ls_cuda_gpu *gpu, void *to, const void *from,
                          size_t bytes, ls_error *error) {
    void *pinned = reserve(staging, bytes, error);
    if (!pinned)
        return false;
    memcpy(pinned, from, bytes);
    return LS_CUDA_CALL(error, cudaMemcpyAsync, to, pinned, bytes, cudaMemcpyHostToDevice,
                        gpu->stream);
}

bool ls_cuda_stage_download(ls_cuda_staging *staging, ls_cuda_gpu *gpu, void *to, const void *from,
                            size_t bytes, ls_error *error) {
    void *pinned = reserve(staging, bytes, error);
    if (!pinned || !LS_CUDA_CALL(error, cudaMemcpyAsync, pinned, from, bytes,
                                 cudaMemcpyDeviceToHost, gpu->stream))
        return false;
    ls_cuda_download *download = malloc(sizeof *download);
    if (!download)
        return ls_out_of_memory(error);
    *download = (ls_cuda_download){.to = to, .pinned = pinned, .bytes = bytes};
    *(staging->first ? &staging->last->next : &staging->first) = download;
    staging->last = download;
    return true;
}

void ls_cuda_drop_downloads(ls_cuda_staging *staging) {
    while (staging->first) {
        ls_cuda_download *download = staging->first;
        staging->first = download->next;
        free(download);
    }
}

void ls_cuda_land(ls_cuda_staging *staging) {
    for (const ls_cuda_download *download = staging->first; download; download = download->next)
        memcpy(download->to, download->pinned, download->bytes);
    ls_cuda_drop_downloads(staging);
    staging->used = 0;
}

void ls_cuda_free_staging(ls_cuda_staging *staging) {
    ls_cuda_drop_downloads(staging);
    for (int i = 0; i < LS_CUDA_CHUNKS && staging->chunks[i]; i++)
        (void)cudaFreeHost(staging->chunks[i]);
}

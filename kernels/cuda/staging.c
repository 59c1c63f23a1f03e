#include "kernels/cuda/staging.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 4 << 20, KEPT_BYTES = 256 << 20, ALIGNMENT = 64 };

struct ls_cuda_chunk {
    void *memory;
    size_t bytes, used;
    ls_cuda_chunk *next;
};

struct ls_cuda_download {
    void *to;
    const void *pinned;
    size_t bytes;
    ls_cuda_download *next;
};

static bool add_chunk(ls_cuda_chunk **link, size_t bytes, ls_error *error) {
    ls_cuda_chunk *chunk = calloc(1, sizeof *chunk);
    if (!chunk)
        return ls_out_of_memory(error);
    chunk->bytes = bytes < CHUNK_BYTES ? CHUNK_BYTES : bytes;
    /* Portable memory counts as pinned for every GPU. */
    if (!LS_CUDA_CALL(error, cudaHostAlloc, &chunk->memory, chunk->bytes, cudaHostAllocPortable)) {
        free(chunk);
        return false;
    }
    *link = chunk;
    return true;
}

/* Pinned memory that nothing else uses until the next landing. */
static void *reserve(ls_cuda_staging *staging, size_t bytes, ls_error *error) {
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    ls_cuda_chunk **link = &staging->chunks;
    while (*link && (*link)->bytes - (*link)->used < bytes)
        link = &(*link)->next;
    if (!*link && !add_chunk(link, bytes, error))
        return NULL;
    void *pinned = (char *)(*link)->memory + (*link)->used;
    (*link)->used += bytes;
    return pinned;
}

bool ls_cuda_stage_upload(ls_cuda_staging *staging, ls_cuda_gpu *gpu, void *to, const void *from,
                          size_t bytes, ls_error *error) {
    if (bytes == 0)
        return true;
    void *pinned = reserve(staging, bytes, error);
    if (!pinned)
        return false;
    memcpy(pinned, from, bytes);
    return LS_CUDA_CALL(error, cudaMemcpyAsync, to, pinned, bytes, cudaMemcpyHostToDevice,
                        gpu->stream);
}

bool ls_cuda_stage_download(ls_cuda_staging *staging, ls_cuda_gpu *gpu, void *to, const void *from,
                            size_t bytes, ls_error *error) {
    if (bytes == 0)
        return true;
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

/* Empties the chunks, and frees those past the first `kept` bytes. */
static bool recycle(ls_cuda_staging *staging, size_t kept, ls_error *error) {
    bool ok = true;
    for (ls_cuda_chunk **link = &staging->chunks; *link;) {
        ls_cuda_chunk *chunk = *link;
        if (chunk->bytes <= kept) {
            kept -= chunk->bytes;
            chunk->used = 0;
            link = &chunk->next;
        } else {
            *link = chunk->next;
            ok = LS_CUDA_CALL(error, cudaFreeHost, chunk->memory) && ok;
            free(chunk);
        }
    }
    return ok;
}

bool ls_cuda_land(ls_cuda_staging *staging, ls_error *error) {
    for (const ls_cuda_download *download = staging->first; download; download = download->next)
        memcpy(download->to, download->pinned, download->bytes);
    ls_cuda_drop_downloads(staging);
    return recycle(staging, KEPT_BYTES, error);
}

void ls_cuda_free_staging(ls_cuda_staging *staging) {
    ls_error unheard;
    ls_cuda_drop_downloads(staging);
    (void)recycle(staging, 0, &unheard);
}

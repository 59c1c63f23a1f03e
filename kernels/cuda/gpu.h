/* One GPU: its stream, its cuBLAS handle and its memory. All the work on a GPU goes to that one
 * stream, even when several ranks share it, so memory may be reused as soon as it is released. */
#ifndef LS_CUDA_GPU_H
#define LS_CUDA_GPU_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "reference/base/error.h"

enum { LS_CUDA_POOL_BUCKETS = 1024 };

typedef struct ls_cuda_block ls_cuda_block;

/* Each block is in one of two hash tables. */
typedef struct {
    ls_cuda_block *live[LS_CUDA_POOL_BUCKETS]; /* by address */
    ls_cuda_block *idle[LS_CUDA_POOL_BUCKETS]; /* by size */
    size_t idle_bytes, idle_blocks;
} ls_cuda_pool;

typedef struct {
    bool tf32, reduced_precision_reduction, fast_accumulation;
} ls_cuda_math;

typedef struct {
    int ordinal; /* CUDA's number for it */
    struct cudaDeviceProp properties;
    ls_card card; /* its name and UUID */
    ls_cuda_math math;
    /* NULL until the GPU is first used: a context costs time and memory. */
    cudaStream_t stream;
    cudaEvent_t event;
    struct cublasContext *blas;
    ls_cuda_pool pool;
} ls_cuda_gpu;

/* Turns a runtime status into an error that names `what` was being done. */
bool ls_cuda_check(cudaError_t status, const char *what, ls_error *error);
#define LS_CUDA_CALL(error, function, ...) ls_cuda_check(function(__VA_ARGS__), #function, error)

/* Gives the idle memory back if there is much of it, for other processes and libraries. */
bool ls_cuda_shrink_pool(ls_cuda_gpu *gpu, ls_error *error);
/* Makes the GPU current, starting it if need be. The functions below need a current GPU. */
bool ls_cuda_use(ls_cuda_gpu *gpu, ls_error *error);
/* Frees all that the GPU holds. Its stream must be idle. */
void ls_cuda_stop(ls_cuda_gpu *gpu);

bool ls_cuda_start_blas(ls_cuda_gpu *gpu, ls_error *error);
void ls_cuda_stop_blas(ls_cuda_gpu *gpu);

void *ls_cuda_take(ls_cuda_pool *pool, size_t bytes, ls_error *error);
/* Makes no CUDA call. Ignores NULL. */
void ls_cuda_give_back(ls_cuda_pool *pool, void *address);
/* Whether so much lies idle that the pool should be trimmed. */
bool ls_cuda_pool_is_swollen(const ls_cuda_pool *pool);
/* Returns the idle blocks to the driver. This waits for the GPU. */
bool ls_cuda_trim(ls_cuda_pool *pool, ls_error *error);
/* Returns the live blocks too. */
bool ls_cuda_empty(ls_cuda_pool *pool, ls_error *error);

#ifdef __cplusplus
}
#endif
#endif

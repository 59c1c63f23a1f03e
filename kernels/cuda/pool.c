/* A cache in front of cudaMalloc, since cudaFree waits for the GPU. A block is reused only for a
 * request of exactly its size: training steps repeat their sizes, and compute-sanitizer then sees
 * an overrun of a single element. cudaMallocAsync would not do: its memory is closed to the peer
 * access that NCCL sets up, and some virtual GPUs lack it. */
#include "kernels/cuda/gpu.h"

#include "reference/number/random.h"

#include <stdlib.h>

enum { MAX_IDLE_BYTES = 1 << 30, MAX_IDLE_BLOCKS = 1 << 13 };

struct ls_cuda_block {
    void *address;
    size_t bytes;
    ls_cuda_block *next;
};

static ls_cuda_block **bucket(ls_cuda_block **table, uint64_t key) {
    return &table[ls_hash_word(0, key) % LS_CUDA_POOL_BUCKETS];
}

static void push(ls_cuda_block **list, ls_cuda_block *block) {
    block->next = *list;
    *list = block;
}

static ls_cuda_block *pop(ls_cuda_block **list) {
    ls_cuda_block *block = *list;
    *list = block->next;
    return block;
}

static ls_cuda_block *reuse(ls_cuda_pool *pool, size_t bytes) {
    for (ls_cuda_block **link = bucket(pool->idle, bytes); *link; link = &(*link)->next)
        if ((*link)->bytes == bytes) {
            pool->idle_bytes -= bytes;
            pool->idle_blocks--;
            return pop(link);
        }
    return NULL;
}

static bool allocate(ls_cuda_pool *pool, ls_cuda_block *block, ls_error *error) {
    cudaError_t status = cudaMalloc(&block->address, block->bytes);
    if (status == cudaErrorMemoryAllocation) {
        if (!ls_cuda_trim(pool, error))
            return false;
        status = cudaMalloc(&block->address, block->bytes);
        (void)cudaGetLastError(); /* or a later, innocent call could be blamed */
    }
    size_t available, total;
    if (status == cudaErrorMemoryAllocation && cudaMemGetInfo(&available, &total) == cudaSuccess)
        return ls_fail(
            error, LS_FAILED,
            "the GPU is out of memory: %zu bytes were asked for, and %zu MiB of %zu are free",
            block->bytes, available >> 20, total >> 20);
    return ls_cuda_check(status, "cudaMalloc", error) ||
           ls_fail_within(error, "cannot allocate %zu bytes", block->bytes);
}

static ls_cuda_block *new_block(ls_cuda_pool *pool, size_t bytes, ls_error *error) {
    ls_cuda_block *block = malloc(sizeof *block);
    if (!block)
        return ls_no_memory(error);
    block->bytes = bytes;
    if (allocate(pool, block, error))
        return block;
    free(block);
    return NULL;
}

void *ls_cuda_take(ls_cuda_pool *pool, size_t bytes, ls_error *error) {
    if (bytes == 0)
        bytes = 1; /* cudaMalloc would give NULL */
    ls_cuda_block *block = reuse(pool, bytes);
    if (!block)
        block = new_block(pool, bytes, error);
    if (!block)
        return NULL;
    push(bucket(pool->live, (uintptr_t)block->address), block);
    return block->address;
}

void ls_cuda_give_back(ls_cuda_pool *pool, void *address) {
    for (ls_cuda_block **link = bucket(pool->live, (uintptr_t)address); *link;
         link = &(*link)->next)
        if ((*link)->address == address) {
            ls_cuda_block *block = pop(link);
            push(bucket(pool->idle, block->bytes), block);
            pool->idle_bytes += block->bytes;
            pool->idle_blocks++;
            return;
        }
}

bool ls_cuda_pool_is_swollen(const ls_cuda_pool *pool) {
    return pool->idle_bytes > MAX_IDLE_BYTES || pool->idle_blocks > MAX_IDLE_BLOCKS;
}

static bool free_table(ls_cuda_block **table, ls_error *error) {
    bool ok = true;
    for (int i = 0; i < LS_CUDA_POOL_BUCKETS; i++)
        while (table[i]) {
            ls_cuda_block *block = pop(&table[i]);
            ok = LS_CUDA_CALL(error, cudaFree, block->address) && ok;
            free(block);
        }
    return ok;
}

bool ls_cuda_trim(ls_cuda_pool *pool, ls_error *error) {
    pool->idle_bytes = pool->idle_blocks = 0;
    return free_table(pool->idle, error);
}

bool ls_cuda_empty(ls_cuda_pool *pool, ls_error *error) {
    const bool trimmed = ls_cuda_trim(pool, error);
    return free_table(pool->live, error) && trimmed;
}

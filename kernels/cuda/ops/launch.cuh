/* The host side of an op: its arguments, scratch memory and launches.
 *
 * The same sources run on the CPU in tests, which sets these rules: grids and blocks have one axis;
 * device pointers are direct arguments of a kernel, never inside a struct; shared memory is static;
 * shuffles take whole warps; and no thread returns while others will meet at a barrier. */
#ifndef LS_CUDA_OPS_LAUNCH_CUH
#define LS_CUDA_OPS_LAUNCH_CUH

#include "kernels/cuda/ops/number.cuh"
#include "kernels/cuda/ops/table.h"

#include <cuda_runtime.h>

/* A table entry's functions, from a template's name and its arguments after the element type. */
#define LS_INSTANCE(dtype, T, blas, nccl, op, ...) ls::op<T, ##__VA_ARGS__>,
#define LS_FLOATING(...)                                                                           \
    { LS_CUDA_DTYPES(LS_INSTANCE, LS_CUDA_NONE, __VA_ARGS__) }
#define LS_ANY_DTYPE(...)                                                                          \
    { LS_CUDA_DTYPES(LS_INSTANCE, LS_INSTANCE, __VA_ARGS__) }

namespace ls {

using Task = const ls_cuda_task *;

constexpr int WARP = 32, THREADS = 256, MAX_THREADS = 512;

template <class T> const T *input(Task task, int index) {
    return static_cast<const T *>(task->call->inputs[index].data);
}

template <class T> T *output(Task task, int index = 0) {
    return static_cast<T *>(task->call->outputs[index].data);
}

inline const ls_type *input_type(Task task, int index) {
    return &task->call->inputs[index].type;
}

inline const ls_type *output_type(Task task, int index = 0) {
    return &task->call->outputs[index].type;
}

inline int64_t int_attr(Task task, int index) {
    return task->call->attrs.ints[index];
}

inline double real_attr(Task task, int index) {
    return task->call->attrs.reals[index];
}

/* A tensor seen as [rows, row_length]. */
inline Index rows(const ls_type *type) {
    return ls_span(type, 0, type->ndim - 1);
}

inline Index row_length(const ls_type *type) {
    return type->ndim > 0 ? type->shape[type->ndim - 1] : 1;
}

__host__ __device__ constexpr Index divide_up(Index count, Index size) {
    return (count + size - 1) / size;
}

template <class T> __host__ __device__ constexpr T least(T a, T b) {
    return a < b ? a : b;
}

struct Grid {
    Index blocks;
    int threads;
};

/* At least `count` threads, and at least one, in whole warps. */
inline Grid threads_for(Index count, int block = THREADS) {
    if (count < block)
        return {1, count <= WARP ? WARP : static_cast<int>(divide_up(count, WARP)) * WARP};
    return {divide_up(count, block), block};
}

__device__ inline Index thread_in_grid() {
    return static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
}

template <class... Parameters, class... Arguments>
bool launch(Task task, Grid grid, void (*kernel)(Parameters...), Arguments... arguments) {
    if (grid.blocks == 0)
        return true;
    if (grid.blocks > INT32_MAX)
        return ls_fail(task->error, LS_UNSUPPORTED, "it takes more blocks than a grid can have");
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
    config.blockDim = dim3(grid.threads);
    config.stream = task->gpu->stream;
    return ls_cuda_check(cudaLaunchKernelEx(&config, kernel, arguments...), "kernel launch",
                         task->error);
}

/* Device memory for the launches of one op. `data` is NULL after a failure. */
template <class T> struct Scratch {
    ls_cuda_pool *const pool;
    T *const data;

    Scratch(Task task, size_t count)
        : pool(&task->gpu->pool),
          data(static_cast<T *>(ls_cuda_take(pool, count * sizeof(T), task->error))) {
    }
    Scratch(const Scratch &) = delete;
    ~Scratch() {
        ls_cuda_give_back(pool, data);
    }
};

} // namespace ls
#endif

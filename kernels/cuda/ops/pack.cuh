/* Loops over elements. A thread moves a pack of up to 16 bytes at a time, and neighbouring threads
 * take neighbouring packs. Which thread gets an element depends on its index alone, not on its
 * address, so that alignment changes no bit. */
#ifndef LS_CUDA_OPS_PACK_CUH
#define LS_CUDA_OPS_PACK_CUH

#include "kernels/cuda/ops/launch.cuh"
#include "kernels/cuda/ops/walk.h"

namespace ls {

/* Elements in a pack, for a kernel that moves these types. */
template <class... T>
constexpr int WIDTH = ((sizeof(T) == 8) || ...)   ? 2
                      : ((sizeof(T) == 4) || ...) ? 4
                                                  : 8;

template <class T, int W> struct alignas(sizeof(T) * W) Pack { T at[W]; };

template <int W, class T> __device__ bool is_whole_pack(const T *x, int count, int stride) {
    return count >= W && stride == 1 && reinterpret_cast<uintptr_t>(x) % sizeof(Pack<T, W>) == 0;
}

/* The first `count` elements, or W if there are more. The rest of the pack is zero. */
template <int W, class T> __device__ Pack<T, W> load(const T *x, int count, int stride = 1) {
    if (is_whole_pack<W>(x, count, stride))
        return *reinterpret_cast<const Pack<T, W> *>(x);
    Pack<T, W> pack = {};
#pragma unroll
    for (int k = 0; k < W; k++)
        if (k < count)
            pack.at[k] = x[k * stride];
    return pack;
}

template <int W, class T> __device__ void store(T *y, Pack<T, W> pack, int count, int stride = 1) {
    if (is_whole_pack<W>(y, count, stride)) {
        *reinterpret_cast<Pack<T, W> *>(y) = pack;
        return;
    }
#pragma unroll
    for (int k = 0; k < W; k++)
        if (k < count)
            y[k * stride] = pack.at[k];
}

/* f of the widened elements, rounded to Y. */
template <class Y, int W, class F, class... X> __device__ Pack<Y, W> apply(F f, Pack<X, W>... x) {
    Pack<Y, W> y;
#pragma unroll
    for (int k = 0; k < W; k++)
        y.at[k] = narrow<Y>(f(widen(x.at[k])...));
    return y;
}

/* y[i] = f(x[i]...) for i < n, in a grid with a thread for each pack. */
template <class Y, class F, class... X> __device__ void map_pack(int n, Y *y, F f, const X *...x) {
    constexpr int W = WIDTH<Y, X...>;
    const int i = thread_in_grid() * W;
    if (i < n)
        store(y + i, apply<Y, W>(f, load<W>(x + i, n - i)...), n - i);
}

template <class F, class Y, class... X>
__global__ void map_kernel(int n, F f, Y *y, const X *...x) {
    map_pack(n, y, f, x...);
}

/* Writes the task's first output. */
template <class Y, class F, class... X> bool map(Task task, F f, const X *...x) {
    void (*kernel)(int, F, Y *, const X *...) = map_kernel<F, Y, X...>;
    const int n = elements(output_type(task));
    return launch(task, threads_for(divide_up(n, WIDTH<Y, X...>)), kernel, n, f, output<Y>(task),
                  x...);
}

/* A thread's pack in a walk: a run along the innermost axis. */
struct Run {
    int count; /* 0 for a thread past the end */
    int64_t at[LS_WALK_TENSORS];
    int stride[LS_WALK_TENSORS];
};

template <int W> Grid threads_for(const ls_cuda_walk &walk) {
    return threads_for(divide_up(walk.length[0], W) * ls_cuda_walk_rows(&walk));
}

/* The walk must have points. The loops unroll, which keeps the walk out of local memory. */
template <int W> __device__ Run locate(const ls_cuda_walk &walk) {
    const unsigned packs = divide_up(walk.length[0], W), thread = thread_in_grid();
    unsigned row = thread / packs;
    const int column = static_cast<int>(thread % packs) * W;
    Run run;
#pragma unroll
    for (int t = 0; t < LS_WALK_TENSORS; t++) {
        run.at[t] = column * walk.stride[0][t];
        run.stride[t] = static_cast<int>(walk.stride[0][t]);
    }
#pragma unroll
    for (int axis = 1; axis < LS_MAX_DIMS; axis++) {
        if (axis == walk.ndim)
            break;
        const unsigned length = walk.length[axis], index = row % length;
        row /= length;
#pragma unroll
        for (int t = 0; t < LS_WALK_TENSORS; t++)
            run.at[t] += index * walk.stride[axis][t];
    }
    run.count = row == 0 ? least(W, walk.length[0] - column) : 0;
    return run;
}

template <int W, class T> __device__ Pack<T, W> load(const T *x, const Run &run, int tensor) {
    return load<W>(x + run.at[tensor], run.count, run.stride[tensor]);
}

template <int W, class T> __device__ void store(T *y, Pack<T, W> pack, const Run &run, int tensor) {
    store(y + run.at[tensor], pack, run.count, run.stride[tensor]);
}

} // namespace ls
#endif

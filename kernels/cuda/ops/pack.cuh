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

/* Narrow elements stay together in words until they are used. Unpacking them as they are loaded
 * would make a thread wait for each load before it starts the next. */
template <class T, int W> struct alignas(least<size_t>(sizeof(T) * W, 16)) Pack {
    using Word = std::conditional_t<(sizeof(T) < 4 && sizeof(T) * W >= 4), uint32_t, Bits<T>>;
    static constexpr int BITS = 8 * sizeof(T), SHARING = 8 * sizeof(Word) / BITS;
    Word words[W / SHARING];

    __device__ T operator[](int k) const {
        return bit_cast<T>(static_cast<Bits<T>>(words[k / SHARING] >> (k % SHARING * BITS)));
    }
    /* The place must hold zero. */
    __device__ void put(int k, T x) {
        words[k / SHARING] |= static_cast<Word>(bit_cast<Bits<T>>(x)) << (k % SHARING * BITS);
    }
};

template <int W, class T> __device__ bool is_aligned(const T *x) {
    return reinterpret_cast<uintptr_t>(x) % alignof(Pack<T, W>) == 0;
}

/* How many of the `left` elements a pack takes. */
template <int W> __device__ int pack_count(Index left) {
    return static_cast<int>(left < 0 ? 0 : least<Index>(left, W));
}

/* The first `count` elements. The rest of the pack is zero. */
template <int W, class T> __device__ Pack<T, W> load(const T *x, int count, Index stride = 1) {
    if (count == W && stride == 1 && is_aligned<W>(x))
        return *reinterpret_cast<const Pack<T, W> *>(x);
    Pack<T, W> pack = {};
#pragma unroll
    for (int k = 0; k < W; k++)
        if (k < count)
            pack.put(k, x[k * stride]);
    return pack;
}

template <int W, class T>
__device__ void store(T *y, Pack<T, W> pack, int count, Index stride = 1) {
    if (count == W && stride == 1 && is_aligned<W>(y)) {
        *reinterpret_cast<Pack<T, W> *>(y) = pack;
        return;
    }
#pragma unroll
    for (int k = 0; k < W; k++)
        if (k < count)
            y[k * stride] = pack[k];
}

/* f of the widened elements, rounded to Y. */
template <class Y, int W, class F, class... P> __device__ Pack<Y, W> apply(F f, P... packs) {
    Pack<Y, W> y = {};
#pragma unroll
    for (int k = 0; k < W; k++)
        y.put(k, narrow<Y>(f(widen(packs[k])...)));
    return y;
}

/* Packs that a thread loads before it uses any, so that their waits overlap. */
constexpr int TILE_PACKS = 2;
template <class P> struct Tile { P packs[TILE_PACKS]; };

/* Where a tile lies: pack j has counts[j] elements, at j * gap + k * stride. */
struct Layout {
    Index gap;
    int stride, counts[TILE_PACKS];
    bool whole; /* the stride is 1, and each pack is full or empty */

    __device__ bool has(int j, int k) const {
        return k < counts[j];
    }
};

/* The rest of the tile is zero. */
template <int W, class T> __device__ Tile<Pack<T, W>> load_tile(const T *x, const Layout &layout) {
    Tile<Pack<T, W>> tile = {};
    if (layout.whole && is_aligned<W>(x)) {
#pragma unroll
        for (int j = 0; j < TILE_PACKS; j++)
            if (layout.has(j, 0))
                tile.packs[j] = *reinterpret_cast<const Pack<T, W> *>(x + j * layout.gap);
        return tile;
    }
    const Bits<T> *bits = reinterpret_cast<const Bits<T> *>(x);
    Bits<T> elements[TILE_PACKS * W];
#pragma unroll
    for (int i = 0; i < TILE_PACKS * W; i++)
        elements[i] =
            layout.has(i / W, i % W) ? (bits + i / W * layout.gap)[i % W * layout.stride] : 0;
#pragma unroll
    for (int i = 0; i < TILE_PACKS * W; i++)
        tile.packs[i / W].put(i % W, bit_cast<T>(elements[i]));
    return tile;
}

/* y[i] = f(x[i]...) for i < n, in a grid with a thread for each pack. */
template <class Y, class F, class... X>
__device__ void map_pack(Index n, Y *y, F f, const X *...x) {
    constexpr int W = WIDTH<Y, X...>;
    const Index i = thread_in_grid() * W;
    const int count = pack_count<W>(n - i);
    if (count > 0)
        store(y + i, apply<Y, W>(f, load<W>(x + i, count)...), count);
}

template <class F, class Y, class... X>
__global__ void map_kernel(Index n, F f, Y *y, const X *...x) {
    map_pack(n, y, f, x...);
}

/* Writes the task's first output. */
template <class Y, class F, class... X> bool map(Task task, F f, const X *...x) {
    void (*kernel)(Index, F, Y *, const X *...) = map_kernel<F, Y, X...>;
    const Index n = ls_elements(output_type(task));
    return launch(task, threads_for(divide_up(n, WIDTH<Y, X...>)), kernel, n, f, output<Y>(task),
                  x...);
}

/* A thread's pack in a walk: a run along the innermost axis. */
struct Run {
    int count; /* 0 for a thread past the end */
    Index at[LS_WALK_TENSORS], stride[LS_WALK_TENSORS];
};

template <int W> Grid threads_for(const ls_cuda_walk &walk) {
    return threads_for(divide_up(walk.length[0], W) * ls_cuda_walk_rows(&walk));
}

/* The walk must have points. The loops unroll, which keeps the walk out of local memory. */
template <int W> __device__ Run locate(const ls_cuda_walk &walk) {
    const Index packs = divide_up(walk.length[0], W), thread = thread_in_grid();
    Index row = thread < packs ? 0 : thread / packs;
    const Index column = (thread - row * packs) * W;
    Run run;
#pragma unroll
    for (int t = 0; t < LS_WALK_TENSORS; t++) {
        run.at[t] = column * walk.stride[0][t];
        run.stride[t] = walk.stride[0][t];
    }
#pragma unroll
    for (int axis = 1; axis < LS_MAX_DIMS; axis++) {
        if (axis == walk.ndim)
            break;
        const Index length = walk.length[axis], outer = row < length ? 0 : row / length;
        const Index index = row - outer * length;
        row = outer;
#pragma unroll
        for (int t = 0; t < LS_WALK_TENSORS; t++)
            run.at[t] += index * walk.stride[axis][t];
    }
    run.count = row == 0 ? pack_count<W>(walk.length[0] - column) : 0;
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

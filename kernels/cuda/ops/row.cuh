/* A block of threads working on one row. The order of a reduction depends on the row's length and
 * dtypes alone: each thread folds its packs in turn, each warp folds as a butterfly, and the
 * warps' results are folded from the first to the last. */
#ifndef LS_CUDA_OPS_ROW_CUH
#define LS_CUDA_OPS_ROW_CUH

#include "kernels/cuda/ops/pack.cuh"

namespace ls {

/* A block for each row, with about four packs for each thread. */
template <class T> Grid blocks_for(int rows, int n) {
    const int warps = divide_up(n, 4 * WIDTH<T> * WARP);
    return {rows, warps < 1 ? WARP : least(warps * WARP, MAX_THREADS)};
}

/* This block's row of a [rows, n] tensor. */
template <class T> __device__ T *own_row(T *x, int n) {
    return x + static_cast<size_t>(blockIdx.x) * n;
}

/* Every thread of the block calls this, and all get the same bits: `fold` must commute. */
template <class C, class Fold> __device__ C fold_block(C value, Fold fold) {
    __shared__ C of_warp[MAX_THREADS / WARP];
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = fold(value, __shfl_xor_sync(0xffffffffU, value, distance));
    if (blockDim.x == WARP)
        return value;
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads(); /* every warp has written */
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        value = fold(value, of_warp[warp]);
    __syncthreads(); /* every warp has read, so the next call may write */
    return value;
}

template <class C, class Fold, class F, class... X>
__device__ C fold_row(C value, Fold fold, int n, F f, const X *...x) {
    constexpr int W = WIDTH<X...>;
    for (int i = static_cast<int>(threadIdx.x) * W; i < n; i += static_cast<int>(blockDim.x) * W) {
        const Pack<C, W> terms = apply<C, W>(f, load<W>(x + i, n - i)...);
#pragma unroll
        for (int k = 0; k < W; k++)
            if (k < n - i)
                value = fold(value, terms.at[k]);
    }
    return fold_block(value, fold);
}

struct Plus {
    template <class C> __device__ C operator()(C a, C b) const {
        return a + b;
    }
};

struct Larger {
    template <class C> __device__ C operator()(C a, C b) const {
        return fmax(a, b);
    }
};

/* The sum of f(x[i]...) for i < n. */
template <class C, class F, class... X> __device__ C sum_row(int n, F f, const X *...x) {
    return fold_row(C(0), Plus(), n, f, x...);
}

/* Passes over NaNs. */
template <class T> __device__ Compute<T> max_row(int n, const T *x) {
    return fold_row(-Compute<T>(INFINITY), Larger(), n, Identity(), x);
}

/* y[i] = f(x[i]...) for i < n. */
template <class Y, class F, class... X> __device__ void map_row(int n, Y *y, F f, const X *...x) {
    constexpr int W = WIDTH<Y, X...>;
    for (int i = static_cast<int>(threadIdx.x) * W; i < n; i += static_cast<int>(blockDim.x) * W)
        store(y + i, apply<Y, W>(f, load<W>(x + i, n - i)...), n - i);
}

} // namespace ls
#endif

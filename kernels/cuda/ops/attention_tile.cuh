/* The two products of fused attention, on a tile of 32 by 32 pairs. A block of 128 threads takes a
 * tile. Four neighbouring threads share a row, and each holds every fourth of its columns, in
 * registers. Operands pass through shared memory in squares, widened. The products are ordinary
 * fused multiply-adds, not the tensor cores', and their order depends on the shapes alone. */
#ifndef LS_CUDA_OPS_ATTENTION_TILE_CUH
#define LS_CUDA_OPS_ATTENTION_TILE_CUH

#include "kernels/cuda/ops/team.cuh"

namespace ls {

constexpr int SIDE = 32, SHARERS = 4, HELD = SIDE / SHARERS, TILE_THREADS = SIDE * SHARERS;
/* A block makes this many squares' width of its results. Wider heads take several blocks. */
constexpr int SQUARES = 4, SLICE = SQUARES * SIDE;

/* Consecutive rows of a tensor. */
template <class T> struct Lines {
    const T *first;
    int count; /* at most SIDE */
    Index width;
};

template <class T> __device__ Lines<T> lines(const T *x, Index first, int count, Index width) {
    return {x + first * width, count, width};
}

/* Every thread of the block makes the same calls. */
template <class T> struct PairTile {
    using C = Compute<T>;
    using Square = C[SIDE][SIDE + 1]; /* the odd stride spreads a column over the banks */
    struct Shared {
        Square left, right;
    };

    Shared &shared;
    const int row = threadIdx.x / SHARERS, lane = threadIdx.x % SHARERS;

    __device__ int column(int j) const {
        return lane + j * SHARERS;
    }
    /* What lies outside the lines is zero. */
    __device__ void load(Square &square, const Lines<T> &x, Index from) const {
        for (int i = threadIdx.x; i < SIDE * SIDE; i += TILE_THREADS) {
            const int line = i / SIDE, at = i % SIDE;
            const bool inside = line < x.count && from + at < x.width;
            square[line][at] = inside ? widen(x.first[line * x.width + from + at]) : 0;
        }
    }
    /* dots[j] = a[row] . b[column(j)] */
    __device__ void dot(C (&dots)[HELD], const Lines<T> &a, const Lines<T> &b) const {
#pragma unroll
        for (int j = 0; j < HELD; j++)
            dots[j] = 0;
        for (Index from = 0; from < a.width; from += SIDE) {
            __syncthreads(); /* the last squares have been read */
            load(shared.left, a, from);
            load(shared.right, b, from);
            __syncthreads();
            const int depth =
                row < a.count ? static_cast<int>(least<Index>(a.width - from, SIDE)) : 0;
            for (int at = 0; at < depth; at++)
#pragma unroll
                for (int j = 0; j < HELD; j++)
                    dots[j] = fma(shared.left[row][at], shared.right[column(j)][at], dots[j]);
        }
    }
    /* sums += the row's weights, rounded to T, times the slice of x that starts at column `from`.
     * A tile's terms are added up first, which keeps the chains of additions short. */
    __device__ void add_weighted(C (&sums)[SQUARES][HELD], const C (&weights)[HELD], int rows,
                                 const Lines<T> &x, Index from) const {
#pragma unroll
        for (int square = 0; square < SQUARES; square++) {
            if (from + square * SIDE >= x.width)
                break;
            __syncthreads(); /* the last squares have been read */
#pragma unroll
            for (int j = 0; j < HELD; j++)
                shared.left[row][column(j)] = widen(narrow<T>(weights[j]));
            load(shared.right, x, from + square * SIDE);
            __syncthreads();
            C terms[HELD] = {};
            for (int at = 0; at < (row < rows ? x.count : 0); at++)
#pragma unroll
                for (int j = 0; j < HELD; j++)
                    terms[j] = fma(shared.left[row][at], shared.right[at][column(j)], terms[j]);
#pragma unroll
            for (int j = 0; j < HELD; j++)
                sums[square][j] += terms[j];
        }
    }
    /* `y` is this thread's row of the result. */
    __device__ void store(T *y, Index width, Index from, const C (&sums)[SQUARES][HELD],
                          C factor) const {
#pragma unroll
        for (int square = 0; square < SQUARES; square++)
#pragma unroll
            for (int j = 0; j < HELD; j++) {
                const Index at = from + square * SIDE + column(j);
                if (at < width)
                    y[at] = narrow<T>(sums[square][j] * factor);
            }
    }
};

} // namespace ls
#endif

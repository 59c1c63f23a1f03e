/* Sums over the middle axis of x[outer, n, inner], without atomics, so that their order is fixed.
 * A launch leaves one partial sum for every 32 rows, and launches follow until one is left. Chunk c
 * of `chunks` takes rows c, c + chunks and so on: neighbouring threads then read neighbouring
 * elements, however short a row is. */
#ifndef LS_CUDA_OPS_COLUMN_SUMS_CUH
#define LS_CUDA_OPS_COLUMN_SUMS_CUH

#include "kernels/cuda/ops/pack.cuh"

namespace ls {

constexpr int CHUNK_ROWS = 32;

/* y[outer, chunks, inner] = each chunk's sum / divisor. A thread walks down a pack of columns. */
template <class Y, class X>
static __global__ void sum_chunks_kernel(Y *y, const X *x, Index outer, Index n, Index inner,
                                         Index chunks, Compute<X> divisor) {
    using C = Compute<X>;
    constexpr int W = WIDTH<X>;
    const Index packs = divide_up(inner, W), line = thread_in_grid() / packs;
    const Index column = (thread_in_grid() - line * packs) * W, plane = line / chunks;
    if (plane >= outer)
        return;
    const Index chunk = line - plane * chunks, end = (plane + 1) * n * inner + column;
    const int count = pack_count<W>(inner - column);
    Layout layout = {chunks * inner, 1, {}, inner % W == 0};
    Pack<C, W> sum = {};
#pragma unroll 1
    for (Index left = (n - chunk) * inner; left > 0; left -= TILE_PACKS * layout.gap) {
#pragma unroll
        for (int j = 0; j < TILE_PACKS; j++)
            layout.counts[j] = j * layout.gap < left ? count : 0;
        const auto tile = load_tile<W>(x + (end - left), layout);
#pragma unroll
        for (const auto &pack : tile.packs)
            sum = apply<C, W>(Plus(), sum, pack);
    }
    const auto divide = [=](C value) { return value / divisor; };
    store(y + line * inner + column, apply<Y, W>(divide, sum), count);
}

/* y[outer, inner] = the sum / divisor */
template <class Y, class X>
static bool sum_columns(Task task, Y *y, const X *x, Index outer, Index n, Index inner,
                        double divisor = 1) {
    using C = Compute<X>;
    const Index chunks = n == 0 ? 1 : divide_up(n, CHUNK_ROWS);
    const Grid grid = threads_for(outer * chunks * divide_up(inner, WIDTH<X>));
    if (chunks == 1)
        return launch(task, grid, sum_chunks_kernel<Y, X>, y, x, outer, n, inner, chunks,
                      C(divisor));
    const Scratch<C> sums(task, outer * chunks * inner);
    return sums.data &&
           launch(task, grid, sum_chunks_kernel<C, X>, sums.data, x, outer, n, inner, chunks,
                  C(1)) &&
           sum_columns(task, y, sums.data, outer, chunks, inner, divisor);
}

} // namespace ls
#endif

/* The FP8 ops. cuBLASLt takes only operands whose lines run along the sum and whose lengths are
 * multiples of 16, and scales in layouts of its own, so others are first copied into that form. */
#include "kernels/cuda/ops/fp8_product.h"
#include "kernels/cuda/ops/launch.cuh"

namespace ls {

/* A matrix in blocks. The last ones may be smaller. */
struct Blocks {
    Index rows, columns, block_rows, block_columns;

    __host__ __device__ Index across() const {
        return divide_up(columns, block_columns);
    }
    __host__ __device__ Index count() const {
        return divide_up(rows, block_rows) * across();
    }
};

/* A tensor without blocks is one row, which the caller cuts as it likes. */
static Blocks blocks_of(Task task, Index run) {
    const ls_type *x = input_type(task, 0);
    return int_attr(task, 0)
               ? Blocks{x->shape[0], x->shape[1], int_attr(task, 0), int_attr(task, 1)}
               : Blocks{1, ls_elements(x), 1, run};
}

/* amax[block] = the largest finite size in it. LANES threads share a block, along its rows. */
template <class T, int LANES> __global__ void amax_kernel(float *amax, const T *x, Blocks grid) {
    const Index block = thread_in_grid() / LANES, lane = thread_in_grid() % LANES;
    const Index top = block / grid.across() * grid.block_rows;
    const Index left = block % grid.across() * grid.block_columns;
    const Index right = least(left + grid.block_columns, grid.columns);
    float largest = 0;
    for (Index row = top; row < least(top + grid.block_rows, grid.rows); row++)
        for (Index column = left + lane; column < right; column += LANES) {
            const float size = fabsf(widen(x[row * grid.columns + column]));
            largest = size > largest && size < INFINITY ? size : largest;
        }
    for (int step = LANES / 2; step > 0; step /= 2)
        largest = fmaxf(largest, __shfl_xor_sync(0xffffffffU, largest, step));
    if (lane == 0 && block < grid.count())
        amax[block] = largest;
}

template <class T> static bool amax_of_blocks(Task task, float *y, const T *x, Blocks grid) {
    return least(grid.block_columns, grid.columns) < WARP
               ? launch(task, threads_for(grid.count()), amax_kernel<T, 1>, y, x, grid)
               : launch(task, threads_for(grid.count() * WARP), amax_kernel<T, WARP>, y, x, grid);
}

constexpr Index AMAX_RUN = 2048;

template <class T> static bool amax_of_all(Task task, const T *x, Index count) {
    const Blocks runs = {1, count, 1, AMAX_RUN};
    if (runs.count() == 1)
        return amax_of_blocks(task, output<float>(task), x, runs);
    const Scratch<float> partial(task, runs.count());
    return partial.data && amax_of_blocks(task, partial.data, x, runs) &&
           amax_of_all<float>(task, partial.data, runs.count());
}

template <class T> static bool amax(Task task) {
    const Blocks grid = blocks_of(task, AMAX_RUN);
    if (grid.count() == 0)
        return ls_cuda_clear_output(task);
    return int_attr(task, 0) ? amax_of_blocks(task, output<float>(task), input<T>(task, 0), grid)
                             : amax_of_all(task, input<T>(task, 0), grid.columns);
}

/* Without its fraction bits, a normal number is the power of two below it. */
template <class Q> __device__ float scale_for(float amax, bool powers_of_two) {
    const float scale = amax > 0 && amax < INFINITY ? fminf(Q::LARGEST / amax, 0x1p126F) : 1;
    return powers_of_two ? bit_cast<float>(bit_cast<uint32_t>(scale) & 0xff800000U) : scale;
}

/* A thread takes one element, and the first `n_blocks` threads an inverse as well. */
template <class Q, class T>
__global__ void quantize_kernel(Q *q, float *inverse, const T *x, const float *amax, Blocks grid,
                                Index n_blocks, bool powers_of_two) {
    const Index i = thread_in_grid();
    if (i < n_blocks)
        inverse[i] = 1 / scale_for<Q>(amax[i], powers_of_two);
    if (i >= grid.rows * grid.columns)
        return;
    const Index block = n_blocks == 1 ? 0
                                      : i / grid.columns / grid.block_rows * grid.across() +
                                            i % grid.columns / grid.block_columns;
    const float y = widen(x[i]) * scale_for<Q>(amax[block], powers_of_two);
    q[i] = narrow<Q>(y > Q::LARGEST ? Q::LARGEST : y < -Q::LARGEST ? -Q::LARGEST : y);
}

template <class Q, class T> static bool quantize_to(Task task) {
    const Index count = ls_elements(input_type(task, 0));
    return launch(task, threads_for(count), quantize_kernel<Q, T>, output<Q>(task),
                  output<float>(task, 1), input<T>(task, 0), input<float>(task, 1),
                  blocks_of(task, count), ls_elements(output_type(task, 1)),
                  int_attr(task, 2) != 0);
}

template <class T> static bool quantize(Task task) {
    return output_type(task)->dtype == LS_E4M3 ? quantize_to<E4M3, T>(task)
                                               : quantize_to<E5M2, T>(task);
}

/* A stored matrix, or its transpose. */
struct View {
    Index rows, columns, row_stride, column_stride;
};

static View view_of(const ls_type *type, bool transposed) {
    const Index rows = type->ndim ? type->shape[0] : 1, columns = row_length(type);
    return transposed ? View{columns, rows, 1, columns} : View{rows, columns, columns, 1};
}

/* to[rows, columns] = the view, cut off or filled up with zeros. */
template <class B>
__global__ void repack_kernel(B *to, Index rows, Index columns, const B *from, View view) {
    const Index i = thread_in_grid(), row = i / columns, column = i % columns;
    if (row < rows)
        to[i] = row < view.rows && column < view.columns
                    ? from[row * view.row_stride + column * view.column_stride]
                    : 0;
}

template <class B>
static bool repack(Task task, void *to, Index rows, Index columns, const void *from, View view) {
    return launch(task, threads_for(rows * columns), repack_kernel<B>, static_cast<B *>(to), rows,
                  columns, static_cast<const B *>(from), view);
}

static bool lies_ready(const void *data, Index rows, Index columns, View view) {
    return view.rows == rows && view.columns == columns && view.row_stride == columns &&
           view.column_stride == 1 && reinterpret_cast<uintptr_t>(data) % LS_FP8_ALIGNMENT == 0;
}

/* An input as an aligned, dense [rows, columns]. `data` is NULL after a failure. */
template <class B> struct Packed {
    const Scratch<B> copy;
    const void *data;

    Packed(Task task, int index, bool transposed, Index rows, Index columns)
        : Packed(task, input<B>(task, index), view_of(input_type(task, index), transposed), rows,
                 columns) {
    }
    Packed(Task task, const B *x, View view, Index rows, Index columns)
        : copy(task, lies_ready(x, rows, columns, view) ? 0 : rows * columns), data(x) {
        if (!lies_ready(x, rows, columns, view))
            data = copy.data && repack<B>(task, copy.data, rows, columns, x, view) ? copy.data
                                                                                   : nullptr;
    }
};

static Index round_up(Index count, Index size) {
    return divide_up(count, size) * size;
}

static bool scaled_matmul(Task task) {
    const ls_type *y = output_type(task);
    const bool transpose_a = int_attr(task, 0), transpose_b = int_attr(task, 1);
    const Index lines = int_attr(task, 2), terms = input_type(task, 0)->shape[!transpose_a];
    if (!ls_cuda_has_fp8_product(task, lines))
        return false;
    if (terms == 0)
        return ls_cuda_clear_output(task);
    const Index m = round_up(y->shape[0], LS_FP8_ALIGNMENT);
    const Index n = round_up(y->shape[1], lines > 1 ? LS_FP8_SCALED_TERMS : LS_FP8_ALIGNMENT);
    const Index k = round_up(terms, lines ? LS_FP8_SCALED_TERMS : LS_FP8_ALIGNMENT);
    const Index depth = lines ? k / LS_FP8_SCALED_TERMS : 1;

    const Packed<uint8_t> a(task, 0, transpose_a, m, k), b(task, 1, !transpose_b, n, k);
    const Packed<uint32_t> of_a(task, 2, !transpose_a, depth, lines ? m : 1);
    const Packed<uint32_t> of_b(task, 3, lines > 1 ? !transpose_b : transpose_b,
                                lines > 1 ? n / lines : depth,
                                lines > 1 ? round_up(depth, 4)
                                : lines   ? n
                                          : 1);
    const bool in_place = lies_ready(output<void>(task), m, n, view_of(y, false));
    const Scratch<char> padded(task, in_place ? 0 : m * n * ls_dtype_size(y->dtype));
    if (!a.data || !b.data || !of_a.data || !of_b.data || !padded.data)
        return false;
    const ls_cuda_fp8_product product = {m,
                                         n,
                                         k,
                                         lines,
                                         {a.data, b.data},
                                         {of_a.data, of_b.data},
                                         in_place ? output<void>(task) : padded.data};
    const auto cut_out = y->dtype == LS_F32 ? repack<uint32_t> : repack<uint16_t>;
    return ls_cuda_multiply_fp8(task, &product) &&
           (in_place ||
            cut_out(task, output<void>(task), y->shape[0], y->shape[1], padded.data, {m, n, n, 1}));
}

} // namespace ls

#define LS_FROM_F32_OR_16_BITS(op)                                                                 \
    { nullptr, ls::op<float>, ls::op<__half>, ls::op<__nv_bfloat16> }

const ls_cuda_op ls_cuda_fp8_ops[] = {
    {"amax", LS_FROM_F32_OR_16_BITS(amax)},
    {"quantize", LS_FROM_F32_OR_16_BITS(quantize)},
    {"scaled_matmul", {{}, {}, {}, {}, {}, {}, ls::scaled_matmul, ls::scaled_matmul}},
    {},
};

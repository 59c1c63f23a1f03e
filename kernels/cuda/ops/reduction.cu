/* Sums, and the losses and norms that are sums. */
#include "kernels/cuda/ops/partial_sums.cuh"
#include "kernels/cuda/ops/row.cuh"

namespace ls {

/* partials[chunks, rows] = sums of f(x...) over chunks of x[rows, n], a block for each. */
template <class C, class F, class... X>
__global__ void __launch_bounds__(MAX_THREADS)
    sum_rows_kernel(C *partials, int rows, int n, int chunk_length, F f, const X *...x) {
    const int row = static_cast<int>(blockIdx.x) % rows;
    const int first = static_cast<int>(blockIdx.x) / rows * chunk_length;
    const C sum = sum_row<C>(least(chunk_length, n - first), f, (x + row * n + first)...);
    if (threadIdx.x == 0)
        partials[blockIdx.x] = sum;
}

/* The output[rows] = sum of f(x...) over x[rows, n], divided as add_partials does. */
template <class T, class F, class... X>
static bool sum_rows(Task task, int n, double divisor, const T *total, F f, const X *...x) {
    using C = Compute<T>;
    void (*kernel)(C *, int, int, int, F, const X *...) = sum_rows_kernel<C, F, X...>;
    const int rows = elements(output_type(task));
    const Chunks chunks = cut(n, BLOCK_CHUNK);
    const Scratch<C> partials(task, chunks.count * rows);
    return partials.data &&
           launch(task, blocks_for<T>(chunks.count * rows, least(n, chunks.length)), kernel,
                  partials.data, rows, n, chunks.length, f, x...) &&
           add_partials(task, output<T>(task), partials.data, chunks.count, rows, divisor, total);
}

/* partials[chunks, outer, inner] = sums over chunks of the middle axis of x[outer, n, inner].
 * A thread walks down a pack of columns. */
template <class T>
__global__ void sum_columns_kernel(Compute<T> *partials, const T *x, int outer, int n, int inner,
                                   Chunks chunks) {
    constexpr int W = WIDTH<T, Compute<T>>;
    const int packs = divide_up(inner, W), line = thread_in_grid() / packs;
    const int column = thread_in_grid() % packs * W, chunk = line / outer;
    if (chunk >= chunks.count)
        return;
    Pack<Compute<T>, W> sum = {};
    const int end = least(n, (chunk + 1) * chunks.length);
#pragma unroll 4
    for (int i = chunk * chunks.length; i < end; i++)
        sum = apply<Compute<T>, W>(
            Plus(), sum, load<W>(x + (line % outer * n + i) * inner + column, inner - column));
    store(partials + line * inner + column, sum, inner - column);
}

template <class T> static bool sum_axes(Task task, double divisor) {
    using C = Compute<T>;
    const ls_type *type = input_type(task, 0);
    const int64_t from = int_attr(task, 0), to = int_attr(task, 1);
    const int outer = span(type, 0, from), n = span(type, from, to);
    const int inner = span(type, to, type->ndim);
    if (inner == 1)
        return sum_rows<T>(task, n, divisor, nullptr, Identity(), input<T>(task, 0));
    const Chunks chunks = cut(n, THREAD_CHUNK);
    const Scratch<C> partials(task, chunks.count * outer * inner);
    return partials.data &&
           launch(task, threads_for(chunks.count * outer * divide_up(inner, WIDTH<T, C>)),
                  sum_columns_kernel<T>, partials.data, input<T>(task, 0), outer, n, inner,
                  chunks) &&
           add_partials(task, output<T>(task), partials.data, chunks.count, outer * inner, divisor);
}

template <class T> static bool sum(Task task) {
    return sum_axes<T>(task, 1);
}

template <class T> static bool mean(Task task) {
    return sum_axes<T>(task, real_attr(task, 0));
}

template <class T> struct RoundedSquare {
    __device__ Compute<T> operator()(Compute<T> x) const {
        return widen(narrow<T>(x * x));
    }
};

template <class T> static bool squared_norm(Task task) {
    return sum_rows<T>(task, elements(input_type(task, 0)), 1, nullptr, RoundedSquare<T>(),
                       input<T>(task, 0));
}

struct Product {
    template <class C> __device__ C operator()(C x, C weight) const {
        return x * weight;
    }
};

template <class T> static bool weighted_mean(Task task) {
    return sum_rows<T>(task, elements(input_type(task, 0)), 1, input<T>(task, 2), Product(),
                       input<T>(task, 0), input<T>(task, 1));
}

struct SquaredError {
    template <class C> __device__ C operator()(C x, C y) const {
        return (x - y) * (x - y);
    }
};

template <class T> static bool mse(Task task) {
    return sum_rows<T>(task, elements(input_type(task, 0)), real_attr(task, 0), nullptr,
                       SquaredError(), input<T>(task, 0), input<T>(task, 1));
}

/* dx[n] = dy * 2 (x - y) / divisor, with dy a scalar */
template <class T>
__global__ void mse_grad_kernel(T *dx, const T *dy, const T *x, const T *y, int n,
                                Compute<T> divisor) {
    using C = Compute<T>;
    const C upstream = widen(*dy);
    const auto gradient = [=](C got, C wanted) {
        return upstream * (2 * (got - wanted) / divisor);
    };
    map_pack(n, dx, gradient, x, y);
}

template <class T> static bool mse_grad(Task task) {
    const int n = elements(output_type(task));
    return launch(task, threads_for(divide_up(n, WIDTH<T>)), mse_grad_kernel<T>, output<T>(task),
                  input<T>(task, 0), input<T>(task, 1), input<T>(task, 2), n,
                  static_cast<Compute<T>>(real_attr(task, 0)));
}

} // namespace ls

const ls_cuda_op ls_cuda_reduction_ops[] = {
    {"sum", LS_FLOATING(sum)},
    {"mean", LS_FLOATING(mean)},
    {"squared_norm", LS_FLOATING(squared_norm)},
    {"weighted_mean", LS_FLOATING(weighted_mean)},
    {"mse", LS_FLOATING(mse)},
    {"mse_grad", LS_FLOATING(mse_grad)},
    {},
};

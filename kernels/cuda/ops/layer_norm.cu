/* Layer norm over the rows of x[rows, n]. G is the dtype of gain and bias: T, or f32. */
#include "kernels/cuda/ops/partial_sums.cuh"
#include "kernels/cuda/ops/row.cuh"

namespace ls {

/* Takes a row's x to its normal form, of mean 0 and variance 1. */
template <class C> struct Normal {
    C mean, scale;
    __device__ C operator()(C x) const {
        return (x - mean) * scale;
    }
};

/* Two passes, since the mean of squares less the squared mean would cancel. */
template <class T> __device__ Normal<Compute<T>> measure(int n, const T *x, Compute<T> eps) {
    using C = Compute<T>;
    const C mean = sum_row<C>(n, Identity(), x) / C(n);
    const auto square = [=](C value) { return (value - mean) * (value - mean); };
    return {mean, 1 / sqrt(sum_row<C>(n, square, x) / C(n) + eps)};
}

/* y = normal(x) gain + bias, a block for each row */
template <class T, class G>
__global__ void __launch_bounds__(MAX_THREADS)
    layer_norm_kernel(T *y, const T *x, const G *gain, const G *bias, int n, Compute<T> eps) {
    using C = Compute<T>;
    const Normal<C> normal = measure(n, own_row(x, n), eps);
    const auto affine = [=](C value, C g, C b) { return normal(value) * g + b; };
    map_row(n, own_row(y, n), affine, own_row(x, n), gain, bias);
}

/* With z = normal(x) and dz = dy gain: dx = scale (dz - mean(dz) - z mean(dz z)). */
template <class T, class G>
__global__ void __launch_bounds__(MAX_THREADS)
    input_grad_kernel(T *dx, Normal<Compute<T>> *normals, const T *dy, const T *x, const G *gain,
                      int n, Compute<T> eps) {
    using C = Compute<T>;
    dy = own_row(dy, n);
    x = own_row(x, n);
    const Normal<C> normal = measure(n, x, eps);
    const auto dz = [](C upstream, C g) { return upstream * g; };
    const auto dz_z = [=](C upstream, C g, C value) { return dz(upstream, g) * normal(value); };
    const C mean_dz = sum_row<C>(n, dz, dy, gain) / C(n);
    const C mean_dz_z = sum_row<C>(n, dz_z, dy, gain, x) / C(n);
    const auto gradient = [=](C upstream, C g, C value) {
        return normal.scale * (dz(upstream, g) - mean_dz - normal(value) * mean_dz_z);
    };
    map_row(n, own_row(dx, n), gradient, dy, gain, x);
    if (threadIdx.x == 0)
        normals[blockIdx.x] = normal;
}

/* dgain[chunks, n] and dbias[chunks, n] = sums of dy normal(x) and of dy over chunks of the rows.
 * A thread walks down a pack of columns. */
template <class T>
__global__ void parameter_grad_kernel(Compute<T> *dgain, Compute<T> *dbias, const T *dy, const T *x,
                                      const Normal<Compute<T>> *normals, int rows, int n,
                                      Chunks chunks) {
    using C = Compute<T>;
    constexpr int W = WIDTH<T, C>;
    const int packs = divide_up(n, W), chunk = thread_in_grid() / packs;
    const int column = thread_in_grid() % packs * W;
    if (chunk >= chunks.count)
        return;
    Pack<C, W> gain_sum = {}, bias_sum = {};
    const int end = least(rows, (chunk + 1) * chunks.length);
    for (int row = chunk * chunks.length; row < end; row++) {
        const Normal<C> normal = normals[row];
        const auto add_term = [=](C sum, C up, C value) { return sum + up * normal(value); };
        const Pack<T, W> upstream = load<W>(dy + row * n + column, n - column);
        const Pack<T, W> values = load<W>(x + row * n + column, n - column);
        gain_sum = apply<C, W>(add_term, gain_sum, upstream, values);
        bias_sum = apply<C, W>(Plus(), bias_sum, upstream);
    }
    store(dgain + chunk * n + column, gain_sum, n - column);
    store(dbias + chunk * n + column, bias_sum, n - column);
}

template <class T, class G> static bool forward(Task task) {
    const int n = row_length(input_type(task, 0));
    return launch(task, blocks_for<T>(rows(input_type(task, 0)), n), layer_norm_kernel<T, G>,
                  output<T>(task), input<T>(task, 0), input<G>(task, 1), input<G>(task, 2), n,
                  static_cast<Compute<T>>(real_attr(task, 0)));
}

template <class T, class G> static bool backward(Task task) {
    using C = Compute<T>;
    const int count = rows(input_type(task, 0)), n = row_length(input_type(task, 0));
    const T *dy = input<T>(task, 0), *x = input<T>(task, 1);
    const Chunks chunks = cut(count, THREAD_CHUNK);
    const Scratch<Normal<C>> normals(task, count);
    const Scratch<C> dgain(task, chunks.count * n), dbias(task, chunks.count * n);
    return normals.data && dgain.data && dbias.data &&
           launch(task, blocks_for<T>(count, n), input_grad_kernel<T, G>, output<T>(task),
                  normals.data, dy, x, input<G>(task, 2), n, static_cast<C>(real_attr(task, 0))) &&
           launch(task, threads_for(chunks.count * divide_up(n, WIDTH<T, C>)),
                  parameter_grad_kernel<T>, dgain.data, dbias.data, dy, x, normals.data, count, n,
                  chunks) &&
           add_partials(task, output<G>(task, 1), dgain.data, chunks.count, n) &&
           add_partials(task, output<G>(task, 2), dbias.data, chunks.count, n);
}

static bool has_own_dtype(Task task, int index) {
    return input_type(task, index)->dtype != input_type(task, 0)->dtype;
}

template <class T> static bool layer_norm(Task task) {
    return has_own_dtype(task, 1) ? forward<T, Compute<T>>(task) : forward<T, T>(task);
}

template <class T> static bool layer_norm_grad(Task task) {
    return has_own_dtype(task, 2) ? backward<T, Compute<T>>(task) : backward<T, T>(task);
}

} // namespace ls

const ls_cuda_op ls_cuda_layer_norm_ops[] = {
    {"layer_norm", LS_FLOATING(layer_norm)},
    {"layer_norm_grad", LS_FLOATING(layer_norm_grad)},
    {},
};

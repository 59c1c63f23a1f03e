/* Softmax and cross entropy, over the rows of x[rows, n], a block for each. */
#include "kernels/cuda/ops/row.cuh"

namespace ls {

/* The sum of exp(x) is exp(shift) * sum. Shifting by the row's maximum keeps exp in range. */
template <class C> struct Normaliser { C shift, sum; };

template <class T> __device__ Normaliser<Compute<T>> normaliser(int n, const T *x) {
    using C = Compute<T>;
    const C largest = max_row(n, x);
    /* A shard of nothing but -inf has the sum 0, not NaN. */
    const C shift = largest == -C(INFINITY) ? 0 : largest;
    const auto term = [=](C value) { return exp(value - shift); };
    return {shift, sum_row<C>(n, term, x)};
}

/* y = exp(x) / sum(exp(x)) */
template <class T>
__global__ void __launch_bounds__(MAX_THREADS) softmax_kernel(T *y, const T *x, int n) {
    using C = Compute<T>;
    const Normaliser<C> row = normaliser(n, own_row(x, n));
    const C scale = 1 / row.sum;
    const auto probability = [=](C value) { return exp(value - row.shift) * scale; };
    map_row(n, own_row(y, n), probability, own_row(x, n));
}

/* dx = y (dy - sum(dy y)) */
template <class T>
__global__ void __launch_bounds__(MAX_THREADS)
    softmax_grad_kernel(T *dx, const T *dy, const T *y, int n) {
    using C = Compute<T>;
    const auto product = [](C upstream, C p) { return upstream * p; };
    const C mean = sum_row<C>(n, product, own_row(dy, n), own_row(y, n));
    const auto gradient = [=](C upstream, C p) { return p * (upstream - mean); };
    map_row(n, own_row(dx, n), gradient, own_row(dy, n), own_row(y, n));
}

/* lse[rows] = log(sum(exp(x))) */
template <class T>
__global__ void __launch_bounds__(MAX_THREADS)
    logsumexp_kernel(Compute<T> *lse, const T *x, int n) {
    const Normaliser<Compute<T>> row = normaliser(n, own_row(x, n));
    if (threadIdx.x == 0)
        lse[blockIdx.x] = row.shift + log(row.sum);
}

/* From the lse of the whole vocabulary, where x is a shard of it; else from the row itself. */
template <class T>
__device__ Normaliser<Compute<T>> normaliser(int n, const T *x, const Compute<T> *lse) {
    if (lse)
        return {lse[blockIdx.x], 1};
    return normaliser(n, x);
}

/* loss[rows] = lse - x[label - first], or +0 where the label lies in another shard */
template <class T>
__global__ void __launch_bounds__(MAX_THREADS)
    cross_entropy_kernel(T *loss, const T *x, const int64_t *labels, const Compute<T> *lse, int n,
                         int64_t first) {
    const Normaliser<Compute<T>> row = normaliser(n, own_row(x, n), lse);
    const int label = index_in_shard(labels[blockIdx.x], first, n);
    if (threadIdx.x == 0)
        loss[blockIdx.x] =
            narrow<T>(label < 0 ? 0 : (row.shift - widen(own_row(x, n)[label])) + log(row.sum));
}

/* dx = dy[row] (exp(x - lse) - onehot(label - first)) */
template <class T>
__global__ void __launch_bounds__(MAX_THREADS)
    cross_entropy_grad_kernel(T *dx, const T *dy, const T *x, const int64_t *labels,
                              const Compute<T> *lse, int n, int64_t first) {
    using C = Compute<T>;
    const Normaliser<C> row = normaliser(n, own_row(x, n), lse);
    const C upstream = widen(dy[blockIdx.x]), scale = 1 / row.sum;
    const auto probability = [=](C value) { return exp(value - row.shift) * scale; };
    const auto gradient = [=](C value) { return upstream * probability(value); };
    map_row(n, own_row(dx, n), gradient, own_row(x, n));
    __syncthreads(); /* the label's element is written twice, and this time must be the last */
    const int label = index_in_shard(labels[blockIdx.x], first, n);
    if (threadIdx.x == 0 && label >= 0)
        own_row(dx, n)[label] =
            narrow<T>(upstream * (probability(widen(own_row(x, n)[label])) - 1));
}

/* A block for each row of input `index`. */
template <class T> static Grid over_rows(Task task, int index) {
    return blocks_for<T>(rows(input_type(task, index)), row_length(input_type(task, index)));
}

template <class T> static const Compute<T> *optional_lse(Task task, int index) {
    return index < task->call->n_inputs ? input<Compute<T>>(task, index) : nullptr;
}

template <class T> static bool softmax(Task task) {
    return launch(task, over_rows<T>(task, 0), softmax_kernel<T>, output<T>(task),
                  input<T>(task, 0), row_length(input_type(task, 0)));
}

template <class T> static bool softmax_grad(Task task) {
    return launch(task, over_rows<T>(task, 0), softmax_grad_kernel<T>, output<T>(task),
                  input<T>(task, 0), input<T>(task, 1), row_length(input_type(task, 0)));
}

template <class T> static bool logsumexp(Task task) {
    return launch(task, over_rows<T>(task, 0), logsumexp_kernel<T>, output<Compute<T>>(task),
                  input<T>(task, 0), row_length(input_type(task, 0)));
}

template <class T> static bool cross_entropy(Task task) {
    return launch(task, over_rows<T>(task, 0), cross_entropy_kernel<T>, output<T>(task),
                  input<T>(task, 0), input<int64_t>(task, 1), optional_lse<T>(task, 2),
                  row_length(input_type(task, 0)), int_attr(task, 0));
}

template <class T> static bool cross_entropy_grad(Task task) {
    return launch(task, over_rows<T>(task, 1), cross_entropy_grad_kernel<T>, output<T>(task),
                  input<T>(task, 0), input<T>(task, 1), input<int64_t>(task, 2),
                  optional_lse<T>(task, 3), row_length(input_type(task, 1)), int_attr(task, 0));
}

} // namespace ls

const ls_cuda_op ls_cuda_softmax_ops[] = {
    {"softmax", LS_FLOATING(softmax)},
    {"softmax_grad", LS_FLOATING(softmax_grad)},
    {"logsumexp", LS_FLOATING(logsumexp)},
    {"cross_entropy", LS_FLOATING(cross_entropy)},
    {"cross_entropy_grad", LS_FLOATING(cross_entropy_grad)},
    {},
};

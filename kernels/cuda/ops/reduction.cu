/* Sums, and the losses and norms that are sums. */
#include "kernels/cuda/ops/column_sums.cuh"
#include "kernels/cuda/ops/team.cuh"

namespace ls {

/* y[rows] = the sum of f(x...) over a row / (*total, or without it, divisor) */
template <class T, class F, class... X>
LS_TEAM_KERNEL sum_rows_kernel(Rows rows, Slot *partials, T *y, Compute<T> divisor, const T *total,
                               F f, const X *...x) {
    Team<T> team(rows, partials);
    const Compute<T> sum = team.template sum<Compute<T>>(f, team.own(x)...);
    if (team.leads())
        y[team.row] = narrow<T>(sum / (total ? widen(*total) : divisor));
}

template <class T, class F, class... X>
static bool sum_rows(Task task, Index n, double divisor, const T *total, F f, const X *...x) {
    using C = Compute<T>;
    void (*kernel)(Rows, Slot *, T *, C, const T *, F, const X *...) = sum_rows_kernel<T, F, X...>;
    const ls_type type = {input_type(task, 0)->dtype, 2, {ls_elements(output_type(task)), n}};
    return launch_teams(task, rows_of<T>(&type), {1, false}, kernel, output<T>(task), C(divisor),
                        total, f, x...);
}

template <class T> static bool sum_axes(Task task, double divisor) {
    const ls_type *type = input_type(task, 0);
    const int64_t from = int_attr(task, 0), to = int_attr(task, 1);
    const Index n = ls_span(type, from, to), inner = ls_span(type, to, type->ndim);
    if (inner == 1)
        return sum_rows<T>(task, n, divisor, nullptr, Identity(), input<T>(task, 0));
    return sum_columns(task, output<T>(task), input<T>(task, 0), ls_span(type, 0, from), n, inner,
                       divisor);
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
    return sum_rows<T>(task, ls_elements(input_type(task, 0)), 1, nullptr, RoundedSquare<T>(),
                       input<T>(task, 0));
}

struct Product {
    template <class C> __device__ C operator()(C x, C weight) const {
        return x * weight;
    }
};

template <class T> static bool weighted_mean(Task task) {
    return sum_rows<T>(task, ls_elements(input_type(task, 0)), 1, input<T>(task, 2), Product(),
                       input<T>(task, 0), input<T>(task, 1));
}

static LS_TEAM_KERNEL count_kernel(Rows rows, Slot *partials, int64_t *count, const int64_t *labels,
                                   int64_t ignored) {
    Team<int64_t> team(rows, partials);
    const auto counts = [=](int64_t label) { return static_cast<int64_t>(label != ignored); };
    const int64_t sum = team.sum<int64_t>(counts, labels);
    if (team.leads())
        *count = sum;
}

template <class T>
LS_TEAM_KERNEL counted_mean_kernel(Rows rows, Slot *partials, T *y, const T *x,
                                   const int64_t *count) {
    Team<T> team(rows, partials);
    const Compute<T> sum = team.template sum<Compute<T>>(Identity(), x);
    if (team.leads())
        *y = narrow<T>(sum / static_cast<Compute<T>>(*count));
}

template <class T> static bool counted_mean(Task task) {
    const ls_type x = {LS_F32, 1, {ls_elements(input_type(task, 0))}};
    const ls_type labels = {LS_I64, 1, {ls_elements(input_type(task, 1))}};
    const Scratch<int64_t> count(task, 1);
    return count.data &&
           launch_teams(task, rows_of<int64_t>(&labels), {1, false}, count_kernel, count.data,
                        input<int64_t>(task, 1), int_attr(task, 0)) &&
           launch_teams(task, rows_of<T>(&x), {1, false}, counted_mean_kernel<T>, output<T>(task),
                        input<T>(task, 0), count.data);
}

struct SquaredError {
    template <class C> __device__ C operator()(C x, C y) const {
        return (x - y) * (x - y);
    }
};

template <class T> static bool mse(Task task) {
    return sum_rows<T>(task, ls_elements(input_type(task, 0)), real_attr(task, 0), nullptr,
                       SquaredError(), input<T>(task, 0), input<T>(task, 1));
}

/* dx[n] = dy * 2 (x - y) / divisor, with dy a scalar */
template <class T>
__global__ void mse_grad_kernel(T *dx, const T *dy, const T *x, const T *y, Index n,
                                Compute<T> divisor) {
    using C = Compute<T>;
    const C upstream = widen(*dy);
    const auto gradient = [=](C got, C wanted) {
        return upstream * (2 * (got - wanted) / divisor);
    };
    map_pack(n, dx, gradient, x, y);
}

template <class T> static bool mse_grad(Task task) {
    const Index n = ls_elements(output_type(task));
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
    {"counted_mean", LS_FLOATING(counted_mean)},
    {"mse", LS_FLOATING(mse)},
    {"mse_grad", LS_FLOATING(mse_grad)},
    {},
};

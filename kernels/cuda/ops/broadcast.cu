/* Arithmetic with broadcasting. f32 has more than twice the precision of the 16-bit types, so
 * rounding its result again gives their correctly rounded one. */
#include "kernels/cuda/ops/pack.cuh"

namespace ls {

struct Sub {
    template <class C> __device__ C operator()(C a, C b) const {
        return a - b;
    }
};

struct Mul {
    template <class C> __device__ C operator()(C a, C b) const {
        return a * b;
    }
};

struct Div {
    template <class C> __device__ C operator()(C a, C b) const {
        return a / b;
    }
};

/* y = f(a, b) */
template <class T, class F>
__global__ void binary_kernel(T *y, const T *a, const T *b, ls_cuda_walk walk) {
    constexpr int W = WIDTH<T>;
    const Run run = locate<W>(walk);
    if (run.count > 0)
        store(y, apply<T, W>(F(), load<W>(a, run, 1), load<W>(b, run, 2)), run, 0);
}

template <class T, class F> static bool binary(Task task) {
    const ls_cuda_walk walk =
        ls_cuda_broadcast_walk(output_type(task), input_type(task, 0), input_type(task, 1), 0);
    return launch(task, threads_for<WIDTH<T>>(walk), binary_kernel<T, F>, output<T>(task),
                  input<T>(task, 0), input<T>(task, 1), walk);
}

/* y = x / divisor */
template <class T>
__global__ void expand_kernel(T *y, const T *x, Compute<T> divisor, ls_cuda_walk walk) {
    constexpr int W = WIDTH<T>;
    const Run run = locate<W>(walk);
    const auto divide = [=](Compute<T> value) { return value / divisor; };
    if (run.count > 0)
        store(y, apply<T, W>(divide, load<W>(x, run, 1)), run, 0);
}

template <class T> static bool expand(Task task) {
    const ls_type *x = input_type(task, 0);
    const ls_cuda_walk walk = ls_cuda_broadcast_walk(output_type(task), x, x, 0);
    return launch(task, threads_for<WIDTH<T>>(walk), expand_kernel<T>, output<T>(task),
                  input<T>(task, 0), static_cast<Compute<T>>(real_attr(task, 0)), walk);
}

} // namespace ls

const ls_cuda_op ls_cuda_broadcast_ops[] = {
    {"add", LS_FLOATING(binary, ls::Plus)}, {"sub", LS_FLOATING(binary, ls::Sub)},
    {"mul", LS_FLOATING(binary, ls::Mul)},  {"div", LS_FLOATING(binary, ls::Div)},
    {"expand", LS_FLOATING(expand)},        {},
};

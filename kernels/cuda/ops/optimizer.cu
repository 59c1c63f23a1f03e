/* The optimizers, a thread for each weight. All their kernels begin with the same arguments: the
 * new weight and its optional 16-bit copy; then the old weight, gradient, learning rate and skip.
 */
#include "kernels/cuda/ops/launch.cuh"

namespace ls {

template <class C> struct Common {
    int n;
    ls_dtype gradient_dtype, lr_dtype, copy_dtype;
    C weight_decay;

    __device__ C rate(const void *lr) const {
        return load_as<C>(lr, lr_dtype);
    }
    __device__ C gradient(const void *g, int i) const {
        return load_as<C>(g, gradient_dtype, i);
    }
    /* Without decay, an infinite weight must not turn its gradient into NaN. */
    __device__ C decayed_gradient(const void *g, int i, C weight) const {
        return weight_decay != 0 ? gradient(g, i) + weight_decay * weight : gradient(g, i);
    }
    template <class T> __device__ void store(T *next_w, void *copy, int i, C weight) const {
        next_w[i] = narrow<T>(weight);
        if (copy)
            store_as(copy, copy_dtype, i, weight);
    }
};

template <class T, class C = Compute<T>>
__global__ void sgd_kernel(T *next_w, void *copy, const T *w, const void *g, const void *lr,
                           const float *skip, Common<C> common) {
    const int i = thread_in_grid();
    if (i >= common.n)
        return;
    C weight = widen(w[i]);
    if (*skip == 0)
        weight -= common.rate(lr) * common.decayed_gradient(g, i, weight);
    common.store(next_w, copy, i, weight);
}

template <class T, class C = Compute<T>>
__global__ void momentum_kernel(T *next_w, void *copy, const T *w, const void *g, const void *lr,
                                const float *skip, Common<C> common, C *next_velocity,
                                const C *old_velocity, C momentum) {
    const int i = thread_in_grid();
    if (i >= common.n)
        return;
    C weight = widen(w[i]), velocity = old_velocity[i];
    if (*skip == 0) {
        velocity = velocity * momentum + common.decayed_gradient(g, i, weight);
        weight -= common.rate(lr) * velocity;
    }
    next_velocity[i] = velocity;
    common.store(next_w, copy, i, weight);
}

template <class C> struct AdamRule {
    C beta1, beta2, eps;
    bool decoupled; /* AdamW */
};

template <class T, class C = Compute<T>>
__global__ void adam_kernel(T *next_w, void *copy, const T *w, const void *g, const void *lr,
                            const float *skip, Common<C> common, C *next_m, C *next_v,
                            C *next_power1, C *next_power2, const C *old_m, const C *old_v,
                            const C *power1, const C *power2, AdamRule<C> rule) {
    const int i = thread_in_grid();
    const bool applied = *skip == 0;
    if (i == 0) {
        *next_power1 = applied ? *power1 * rule.beta1 : *power1;
        *next_power2 = applied ? *power2 * rule.beta2 : *power2;
    }
    if (i >= common.n)
        return;
    C weight = widen(w[i]), m = old_m[i], v = old_v[i];
    if (applied) {
        const C rate = common.rate(lr);
        const C gradient =
            rule.decoupled ? common.gradient(g, i) : common.decayed_gradient(g, i, weight);
        if (rule.decoupled)
            weight *= 1 - rate * common.weight_decay;
        m = rule.beta1 * m + (1 - rule.beta1) * gradient;
        v = rule.beta2 * v + (1 - rule.beta2) * gradient * gradient;
        const C denominator = sqrt(v) / sqrt(1 - *power2) + rule.eps;
        weight -= m / denominator * (rate / (1 - *power1));
    }
    next_m[i] = m;
    next_v[i] = v;
    common.store(next_w, copy, i, weight);
}

/* Passes the arguments that all the kernels begin with, then `own`. */
template <class T, class Kernel, class... Own>
static bool update(Task task, Kernel kernel, Own... own) {
    const int last = task->call->n_outputs - 1;
    const Common<Compute<T>> common = {elements(input_type(task, 0)), input_type(task, 1)->dtype,
                                       input_type(task, 2)->dtype, output_type(task, last)->dtype,
                                       static_cast<Compute<T>>(real_attr(task, 0))};
    void *copy = int_attr(task, 0) ? output<void>(task, last) : nullptr;
    return launch(task, threads_for(common.n), kernel, output<T>(task), copy, input<T>(task, 0),
                  input<void>(task, 1), input<void>(task, 2), input<float>(task, 3), common,
                  own...);
}

template <class T> static bool sgd(Task task) {
    return update<T>(task, sgd_kernel<T>);
}

template <class T> static bool momentum(Task task) {
    using C = Compute<T>;
    return update<T>(task, momentum_kernel<T>, output<C>(task, 1), input<C>(task, 4),
                     C(real_attr(task, 1)));
}

template <class T, bool decoupled> static bool adam(Task task) {
    using C = Compute<T>;
    const AdamRule<C> rule = {C(real_attr(task, 1)), C(real_attr(task, 2)), C(real_attr(task, 3)),
                              decoupled};
    return update<T>(task, adam_kernel<T>, output<C>(task, 1), output<C>(task, 2),
                     output<C>(task, 3), output<C>(task, 4), input<C>(task, 4), input<C>(task, 5),
                     input<C>(task, 6), input<C>(task, 7), rule);
}

} // namespace ls

const ls_cuda_op ls_cuda_optimizer_ops[] = {
    {"sgd", LS_FLOATING(sgd)},
    {"momentum", LS_FLOATING(momentum)},
    {"adam", LS_FLOATING(adam, false)},
    {"adamw", LS_FLOATING(adam, true)},
    {},
};

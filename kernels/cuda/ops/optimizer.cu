/* The optimizers, a thread for each pack of weights. All their kernels begin with the same
 * arguments: the new weight and its optional 16-bit copy; then the old weight, gradient, learning
 * rate and skip. */
#include "kernels/cuda/ops/pack.cuh"

namespace ls {

template <class C> struct Common {
    static constexpr int W = WIDTH<C>;
    using Values = Pack<C, W>;

    Index n;
    ls_dtype gradient_dtype, lr_dtype, copy_dtype;
    C weight_decay;

    /* These four move the thread's own pack. */
    template <class T> __device__ Values get(const T *x) const {
        const Index i = thread_in_grid() * W;
        return apply<C, W>(Identity(), load<W>(x + least(i, n), pack_count<W>(n - i)));
    }
    template <class T> __device__ void set(T *y, Values values) const {
        const Index i = thread_in_grid() * W;
        store(y + least(i, n), apply<T, W>(Identity(), values), pack_count<W>(n - i));
    }
    __device__ Values get_gradient(const void *g) const {
        Values values = {};
        with_floating(gradient_dtype,
                      [&](auto like) { values = get(static_cast<const decltype(like) *>(g)); });
        return values;
    }
    template <class T> __device__ void set_weight(T *next_w, void *copy, Values weight) const {
        set(next_w, weight);
        if (copy)
            with_floating(copy_dtype,
                          [&](auto like) { set(static_cast<decltype(like) *>(copy), weight); });
    }
    /* Without decay, an infinite weight must not turn its gradient into NaN. */
    __device__ C decayed(C gradient, C weight) const {
        return weight_decay != 0 ? gradient + weight_decay * weight : gradient;
    }
};

template <class T, class C = Compute<T>>
__global__ void sgd_kernel(T *next_w, void *copy, const T *w, const void *g, const void *lr,
                           const float *skip, Common<C> common) {
    auto weights = common.get(w);
    const auto gradients = common.get_gradient(g);
    const C rate = load_as<C>(lr, common.lr_dtype);
    const auto step = [=](C weight, C gradient) {
        return weight - rate * common.decayed(gradient, weight);
    };
    if (*skip == 0)
        weights = apply<C, WIDTH<C>>(step, weights, gradients);
    common.set_weight(next_w, copy, weights);
}

template <class T, class C = Compute<T>>
__global__ void momentum_kernel(T *next_w, void *copy, const T *w, const void *g, const void *lr,
                                const float *skip, Common<C> common, C *next_velocity,
                                const C *old_velocity, C momentum) {
    auto velocities = common.get(old_velocity), weights = common.get(w);
    const auto gradients = common.get_gradient(g);
    const C rate = load_as<C>(lr, common.lr_dtype);
    const auto push = [=](C velocity, C gradient, C weight) {
        return velocity * momentum + common.decayed(gradient, weight);
    };
    const auto step = [=](C weight, C velocity) { return weight - rate * velocity; };
    if (*skip == 0) {
        velocities = apply<C, WIDTH<C>>(push, velocities, gradients, weights);
        weights = apply<C, WIDTH<C>>(step, weights, velocities);
    }
    common.set(next_velocity, velocities);
    common.set_weight(next_w, copy, weights);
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
    constexpr int W = WIDTH<C>;
    auto ms = common.get(old_m), vs = common.get(old_v), weights = common.get(w);
    auto gradients = common.get_gradient(g);
    const bool applied = *skip == 0;
    if (applied) {
        const C rate = load_as<C>(lr, common.lr_dtype);
        const C step_size = rate / (1 - *power1), correction = sqrt(1 - *power2);
        const auto shrink = [=](C weight) { return weight * (1 - rate * common.weight_decay); };
        const auto decay = [=](C gradient, C weight) { return common.decayed(gradient, weight); };
        const auto mean = [=](C m, C gradient) {
            return rule.beta1 * m + (1 - rule.beta1) * gradient;
        };
        const auto square = [=](C v, C gradient) {
            return rule.beta2 * v + (1 - rule.beta2) * gradient * gradient;
        };
        const auto step = [=](C weight, C m, C v) {
            return weight - m / (sqrt(v) / correction + rule.eps) * step_size;
        };
        if (rule.decoupled)
            weights = apply<C, W>(shrink, weights);
        else
            gradients = apply<C, W>(decay, gradients, weights);
        ms = apply<C, W>(mean, ms, gradients);
        vs = apply<C, W>(square, vs, gradients);
        weights = apply<C, W>(step, weights, ms, vs);
    }
    common.set(next_m, ms);
    common.set(next_v, vs);
    common.set_weight(next_w, copy, weights);
    if (thread_in_grid() == 0) {
        *next_power1 = applied ? *power1 * rule.beta1 : *power1;
        *next_power2 = applied ? *power2 * rule.beta2 : *power2;
    }
}

/* Passes the arguments that all the kernels begin with, then `own`. */
template <class T, class Kernel, class... Own>
static bool update(Task task, Kernel kernel, Own... own) {
    const int last = task->call->n_outputs - 1;
    const Common<Compute<T>> common = {ls_elements(input_type(task, 0)), input_type(task, 1)->dtype,
                                       input_type(task, 2)->dtype, output_type(task, last)->dtype,
                                       static_cast<Compute<T>>(real_attr(task, 0))};
    void *copy = int_attr(task, 0) ? output<void>(task, last) : nullptr;
    return launch(task, threads_for(divide_up(common.n, common.W)), kernel, output<T>(task), copy,
                  input<T>(task, 0), input<void>(task, 1), input<void>(task, 2),
                  input<float>(task, 3), common, own...);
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

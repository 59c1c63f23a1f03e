/* Loss scaling, clipping and the learning rate. Their scalars stay on the GPU, so that a step never
 * waits to learn whether it overflowed. */
#include "kernels/cuda/ops/pack.cuh"

namespace ls {

constexpr Grid ONE_THREAD = {1, 1};

__global__ void carry_found_kernel(void *next, const void *found, ls_dtype dtype) {
    store_as(next, dtype, load_as<double>(found, dtype) != 0 ? 1.0F : 0.0F);
}

/* y[n] = g / scale, as a product; found = 1 if any y is not finite. All who write it write 1. */
template <class T>
__global__ void unscale_kernel(T *y, void *found, ls_dtype found_dtype, const T *g,
                               const void *scale, ls_dtype scale_dtype, Index n) {
    using C = Compute<T>;
    const C inverse = 1 / load_as<C>(scale, scale_dtype);
    const int count = pack_count<WIDTH<T>>(n - thread_in_grid() * WIDTH<T>);
    int seen = 0;
    bool overflow = false;
    const auto unscaled = [&](C value) {
        const C result = widen(narrow<T>(value * inverse));
        overflow |= seen++ < count && !isfinite(result); /* not the padding of the last pack */
        return result;
    };
    map_pack(n, y, unscaled, g);
    if (overflow)
        store_as(found, found_dtype, 1);
}

template <class T> static bool unscale(Task task) {
    const Index n = ls_elements(input_type(task, 0));
    void *found = output<void>(task, 1);
    const ls_dtype found_dtype = input_type(task, 2)->dtype;
    return launch(task, ONE_THREAD, carry_found_kernel, found, input<void>(task, 2), found_dtype) &&
           launch(task, threads_for(divide_up(n, WIDTH<T>)), unscale_kernel<T>, output<T>(task),
                  found, found_dtype, input<T>(task, 0), input<void>(task, 1),
                  input_type(task, 1)->dtype, n);
}

template <class C> struct ClipFactor {
    C limit, epsilon;
    __device__ C operator()(C squared) const {
        const C norm = sqrt(squared) + epsilon;
        return limit / (norm < limit ? limit : norm); /* fmax would lose a NaN */
    }
};

template <class C> static bool clip_factor(Task task) {
    return map<C>(task, ClipFactor<C>{C(real_attr(task, 0)), C(real_attr(task, 1))},
                  input<C>(task, 0));
}

/* lr = rates[min(count, n - 1)]; a skipped step does not count. */
template <class C>
__global__ void schedule_kernel(C *lr, int64_t *next, const C *rates, const int64_t *count,
                                const float *skip, int64_t n) {
    *lr = rates[*count < 0 ? 0 : least(*count, n - 1)];
    *next = *count + (*skip != 0 ? 0 : 1);
}

template <class C> static bool schedule(Task task) {
    return launch(task, ONE_THREAD, schedule_kernel<C>, output<C>(task), output<int64_t>(task, 1),
                  input<C>(task, 0), input<int64_t>(task, 1), input<float>(task, 2),
                  ls_elements(input_type(task, 0)));
}

struct ScalerRule {
    int64_t grow_after, shrink_after;
    float grow, shrink, floor;
};

__global__ void update_scale_kernel(float *next_scale, int64_t *next_good, int64_t *next_bad,
                                    const float *old_scale, const int64_t *old_good,
                                    const int64_t *old_bad, const float *found, ScalerRule rule) {
    float scale = *old_scale;
    const bool overflow = *found != 0;
    int64_t good = overflow ? 0 : *old_good + 1, bad = overflow ? *old_bad + 1 : 0;
    if (overflow && bad >= rule.shrink_after) {
        scale = fmax(scale * rule.shrink, fmin(scale, rule.floor));
        bad = 0;
    }
    if (!overflow && good >= rule.grow_after) {
        scale = isinf(scale * rule.grow) ? scale : scale * rule.grow;
        good = 0;
    }
    *next_scale = scale;
    *next_good = good;
    *next_bad = bad;
}

static bool update_scale(Task task) {
    const ScalerRule rule = {int_attr(task, 0), int_attr(task, 1), float(real_attr(task, 0)),
                             float(real_attr(task, 1)), float(real_attr(task, 2))};
    return launch(task, ONE_THREAD, update_scale_kernel, output<float>(task),
                  output<int64_t>(task, 1), output<int64_t>(task, 2), input<float>(task, 0),
                  input<int64_t>(task, 1), input<int64_t>(task, 2), input<float>(task, 3), rule);
}

} // namespace ls

const ls_cuda_op ls_cuda_update_ops[] = {
    {"unscale", LS_FLOATING(unscale)},
    {"clip_factor", {ls::clip_factor<double>, ls::clip_factor<float>}},
    {"schedule", {ls::schedule<double>, ls::schedule<float>}},
    {"update_scale", {nullptr, ls::update_scale}},
    {},
};

/* Dropout. An element's fate depends on its global index, never on the launch. */
#include "kernels/cuda/ops/pack.cuh"

namespace ls {

/* Philox4x32-10. Random123's header would make the module need the C++ library. */
__device__ inline uint4 philox(uint64_t key, uint64_t low, uint64_t high) {
    uint4 x = {uint32_t(low), uint32_t(low >> 32), uint32_t(high), uint32_t(high >> 32)};
    uint32_t key0 = uint32_t(key), key1 = uint32_t(key >> 32);
    for (int round = 0; round < 10; round++, key0 += 0x9e3779b9U, key1 += 0xbb67ae85U) {
        const uint64_t a = uint64_t(0xd2511f53U) * x.x, b = uint64_t(0xcd9e8d57U) * x.z;
        x = {uint32_t(b >> 32) ^ x.y ^ key0, uint32_t(b), uint32_t(a >> 32) ^ x.w ^ key1,
             uint32_t(a)};
    }
    return x;
}

/* Word i of a stream is word i % 4 of Philox block i / 4, as in reference/number/random.h. */
struct RandomStream {
    uint64_t key, stream;

    static __device__ uint32_t word_of(uint4 block, uint64_t i) {
        return i % 4 == 0 ? block.x : i % 4 == 1 ? block.y : i % 4 == 2 ? block.z : block.w;
    }
    /* At least `count` words. A pack that starts a block, as most do, draws each block once. */
    template <int W>
    __device__ Pack<uint32_t, W> words(uint64_t first, Index stride, int count) const {
        Pack<uint32_t, W> pack = {};
        if (stride == 1 && first % 4 == 0) {
            uint4 block = {};
#pragma unroll
            for (int k = 0; k < W; k++) {
                if (k % 4 == 0)
                    block = philox(key, first / 4 + k / 4, stream);
                pack.put(k, word_of(block, k));
            }
            return pack;
        }
#pragma unroll
        for (int k = 0; k < W; k++)
            if (const uint64_t i = first + k * stride; k < count)
                pack.put(k, word_of(philox(key, i / 4, stream), i));
        return pack;
    }
};

template <class C> struct Masked {
    C factor;
    __device__ C operator()(C x, uint8_t kept) const {
        return kept ? x * factor : 0;
    }
};

struct Draw {
    uint64_t seed;
    int64_t first;
    uint32_t limit; /* an element is kept when its word's top 24 bits are below this */
};

enum { LOCAL, GLOBAL };

/* mask = draw < limit; y = mask ? x factor : +0 */
template <class T>
__global__ void dropout_kernel(T *y, uint8_t *mask, const T *x, const int64_t *rng, Draw draw,
                               Masked<Compute<T>> masked, ls_cuda_walk walk) {
    constexpr int W = WIDTH<T>;
    const Run run = locate<W>(walk);
    if (run.count == 0)
        return;
    const Pack<T, W> values = load<W>(x, run, LOCAL);
    const RandomStream random = {draw.seed, static_cast<uint64_t>(*rng)};
    const auto is_kept = [=](uint32_t word) { return word >> 8 < draw.limit; };
    const Pack<uint8_t, W> kept = apply<uint8_t, W>(
        is_kept, random.words<W>(draw.first + run.at[GLOBAL], run.stride[GLOBAL], run.count));
    store(y, apply<T, W>(masked, values, kept), run, LOCAL);
    store(mask, kept, run, LOCAL);
}

__global__ void advance_kernel(int64_t *next, const int64_t *rng) {
    *next = static_cast<int64_t>(static_cast<uint64_t>(*rng) + 1);
}

template <class T> static bool dropout(Task task) {
    const ls_type *x = input_type(task, 0);
    const int64_t *rng = input<int64_t>(task, 1);
    if (!launch(task, {1, 1}, advance_kernel, output<int64_t>(task, 2), rng))
        return false;
    if (ls_elements(x) == 0)
        return true;
    ls_cuda_walk walk = ls_cuda_walk_start();
    for (int axis = x->ndim - 1; axis >= 0; axis--)
        ls_cuda_walk_add(&walk, x->shape[axis], ls_span(x, axis + 1, x->ndim),
                         int_attr(task, 2 + axis), 0);
    const double keep = 1 - real_attr(task, 0);
    const Draw draw = {static_cast<uint64_t>(int_attr(task, 0)), int_attr(task, 1),
                       static_cast<uint32_t>(ceil(keep * 0x1p24))};
    const Masked<Compute<T>> masked = {static_cast<Compute<T>>(keep > 0 ? 1 / keep : 0)};
    return launch(task, threads_for<WIDTH<T>>(walk), dropout_kernel<T>, output<T>(task),
                  output<uint8_t>(task, 1), input<T>(task, 0), rng, draw, masked, walk);
}

template <class T> static bool masked(Task task) {
    return map<T>(task, Masked<Compute<T>>{static_cast<Compute<T>>(real_attr(task, 0))},
                  input<T>(task, 0), input<uint8_t>(task, 1));
}

} // namespace ls

const ls_cuda_op ls_cuda_dropout_ops[] = {
    {"dropout", LS_FLOATING(dropout)},
    {"masked", LS_FLOATING(masked)},
    {},
};

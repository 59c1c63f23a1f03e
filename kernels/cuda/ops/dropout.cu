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
    uint64_t block_index = UINT64_MAX;
    uint4 block = {};

    __device__ uint32_t word(uint64_t i) {
        if (i / 4 != block_index) {
            block_index = i / 4;
            block = philox(key, block_index, stream);
        }
        return i % 4 == 0 ? block.x : i % 4 == 1 ? block.y : i % 4 == 2 ? block.z : block.w;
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
    RandomStream words = {draw.seed, static_cast<uint64_t>(*rng)};
    Pack<uint8_t, W> kept;
#pragma unroll
    for (int k = 0; k < W; k++)
        kept.at[k] =
            words.word(draw.first + run.at[GLOBAL] + k * walk.stride[0][GLOBAL]) >> 8 < draw.limit;
    store(y, apply<T, W>(masked, load<W>(x, run, LOCAL), kept), run, LOCAL);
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
    if (elements(x) == 0)
        return true;
    ls_cuda_walk walk = ls_cuda_walk_start();
    for (int axis = x->ndim - 1; axis >= 0; axis--)
        ls_cuda_walk_add(&walk, x->shape[axis], span(x, axis + 1, x->ndim),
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

/* Element types. Kernels widen what they load, compute in Compute<T>, and round once to store. */
#ifndef LS_CUDA_OPS_NUMBER_CUH
#define LS_CUDA_OPS_NUMBER_CUH

#include "kernels/cuda/dtypes.h"
#include "kernels/cuda/ops/fp8.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <string.h>
#include <type_traits>

namespace ls {

/* Any count of a tensor's elements, rows or columns, and any offset in it: these pass 2^32. */
using Index = int64_t;

template <class T> using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;

/* An integer of T's size, for moving elements without looking at them. */
template <class T>
using Bits =
    std::conditional_t<sizeof(T) == 8, uint64_t,
                       std::conditional_t<sizeof(T) == 4, uint32_t,
                                          std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>>;

template <class To, class From> __device__ To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(static_cast<void *>(&to), &from, sizeof to);
    return to;
}

/* Exact. */
template <class T> __device__ auto widen(T x) {
    return static_cast<std::conditional_t<std::is_arithmetic_v<T>, T, float>>(x);
}

/* To nearest even, and never through a third type: NVIDIA's have a constructor for each source. */
template <class T, class X> __device__ T narrow(X x) {
    return static_cast<T>(x);
}

#define LS_CALL_WITH(dtype, T, blas, nccl, f)                                                      \
    case dtype:                                                                                    \
        return f(T());

/* Calls f with a value of a floating dtype's type. For a tensor whose dtype is not worth another
 * copy of the kernel. */
template <class F> __device__ void with_floating(ls_dtype dtype, F f) {
    switch (dtype) {
        LS_CUDA_DTYPES(LS_CALL_WITH, LS_CUDA_OMIT, f)
    default:
        return;
    }
}

template <class C> __device__ C load_as(const void *scalar, ls_dtype dtype) {
    C value = 0;
    with_floating(dtype, [&](auto like) {
        value = static_cast<C>(widen(*static_cast<const decltype(like) *>(scalar)));
    });
    return value;
}

__device__ inline void store_as(void *scalar, ls_dtype dtype, float value) {
    with_floating(dtype, [&](auto like) {
        *static_cast<decltype(like) *>(scalar) = narrow<decltype(like)>(value);
    });
}

/* id - first where that lies in [0, n), else -1. Unsigned, since ids may be anything. */
__device__ inline Index index_in_shard(int64_t id, int64_t first, Index n) {
    const uint64_t index = static_cast<uint64_t>(id) - static_cast<uint64_t>(first);
    return index < static_cast<uint64_t>(n) ? static_cast<Index>(index) : -1;
}

struct Plus {
    template <class C> __device__ C operator()(C a, C b) const {
        return a + b;
    }
};

struct Identity {
    template <class C> __device__ C operator()(C x) const {
        return x;
    }
};

} // namespace ls
#endif

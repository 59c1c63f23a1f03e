/* Element types. Kernels widen what they load, compute in Compute<T>, and round once to store. */
#ifndef LS_CUDA_OPS_NUMBER_CUH
#define LS_CUDA_OPS_NUMBER_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <lockstep/device.h>
#include <math.h>
#include <type_traits>

namespace ls {

using f16 = __half;
using bf16 = __nv_bfloat16;

template <class T> using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;

/* An integer of T's size, for moving elements without looking at them. */
template <class T>
using Bits =
    std::conditional_t<sizeof(T) == 8, uint64_t,
                       std::conditional_t<sizeof(T) == 4, uint32_t,
                                          std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>>;

/* Exact. */
template <class T> __device__ auto widen(T x) {
    if constexpr (std::is_same_v<T, f16>)
        return __half2float(x);
    else if constexpr (std::is_same_v<T, bf16>)
        return __bfloat162float(x);
    else
        return x;
}

/* To nearest even, and never through a third type. */
template <class T, class X> __device__ T narrow(X x) {
    constexpr bool from_f64 = std::is_same_v<X, double>, from_i64 = std::is_same_v<X, int64_t>;
    if constexpr (std::is_same_v<T, f16> && from_f64)
        return __double2half(x);
    else if constexpr (std::is_same_v<T, f16> && from_i64)
        return __ll2half_rn(x);
    else if constexpr (std::is_same_v<T, f16>)
        return __float2half_rn(x);
    else if constexpr (std::is_same_v<T, bf16> && from_f64)
        return __double2bfloat16(x);
    else if constexpr (std::is_same_v<T, bf16> && from_i64)
        return __ll2bfloat16_rn(x);
    else if constexpr (std::is_same_v<T, bf16>)
        return __float2bfloat16_rn(x);
    else
        return static_cast<T>(x);
}

/* For a floating tensor whose dtype is not worth another copy of the kernel. */
template <class C> __device__ C load_as(const void *x, ls_dtype dtype, int i = 0) {
    if (dtype == LS_F32)
        return static_cast<const float *>(x)[i];
    if (dtype == LS_F16)
        return widen(static_cast<const f16 *>(x)[i]);
    if (dtype == LS_BF16)
        return widen(static_cast<const bf16 *>(x)[i]);
    return static_cast<C>(static_cast<const double *>(x)[i]);
}

template <class C> __device__ void store_as(void *y, ls_dtype dtype, int i, C value) {
    if (dtype == LS_F32)
        static_cast<float *>(y)[i] = narrow<float>(value);
    else if (dtype == LS_F16)
        static_cast<f16 *>(y)[i] = narrow<f16>(value);
    else if (dtype == LS_BF16)
        static_cast<bf16 *>(y)[i] = narrow<bf16>(value);
    else
        static_cast<double *>(y)[i] = value;
}

/* id - first where that lies in [0, n), else -1. Unsigned, since ids may be anything. */
__device__ inline int index_in_shard(int64_t id, int64_t first, int n) {
    const uint64_t index = static_cast<uint64_t>(id) - static_cast<uint64_t>(first);
    return index < static_cast<uint64_t>(n) ? static_cast<int>(index) : -1;
}

struct Identity {
    template <class C> __device__ C operator()(C x) const {
        return x;
    }
};

} // namespace ls
#endif

/* Included before a .cu file, this lets the host's compiler take it. NVIDIA's headers already turn
 * __global__ and __device__ into nothing, and have host versions of the 16-bit conversions. */
#ifndef LS_STAND_IN_KERNEL_LANGUAGE_H
#define LS_STAND_IN_KERNEL_LANGUAGE_H

#include "kernels/cuda/tests/stand_in/stand_in.h"

#include <cstring>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <type_traits>

/* Blocks run one after the other, so one copy serves them all. */
#undef __shared__
#define __shared__ static
#undef __launch_bounds__
#define __launch_bounds__(...)
#define __syncthreads() stand_in::meet_block(__LINE__)
#define cudaLaunchKernelEx stand_in::launch

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim;

template <class T> T __shfl_xor_sync(unsigned lanes, T value, int lane_mask) {
    if (lanes != 0xffffffffU)
        stand_in::refuse("a shuffle leaves out some lanes");
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = stand_in::exchange_in_warp(bits, lane_mask);
    memcpy(&value, &bits, sizeof value);
    return value;
}

namespace stand_in {

template <class T> T on_device(T value) {
    return value;
}

template <class T> T *on_device(T *address) {
    constexpr size_t alignment = alignof(std::conditional_t<std::is_void_v<T>, char, T>);
    return address ? static_cast<T *>(translate(address, 0, current_gpu(), alignment)) : nullptr;
}

cudaError_t enqueue_grid(const cudaLaunchConfig_t *config, std::function<void()> thread);

template <class... Parameters, class... Arguments>
cudaError_t launch(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                   Arguments... arguments) {
    const auto bind = [&](Parameters... values) {
        return enqueue_grid(config, [=] { kernel(values...); });
    };
    return bind(on_device(static_cast<Parameters>(arguments))...);
}

/* `exact` in f32, up to `ulps` from its correct rounding. 0, 1 and what is not finite stay. */
float blur(double exact, int ulps);

} // namespace stand_in

/* Kernels find these before the C library's. In f32 they err as far as NVIDIA's table allows. */
namespace ls {

#define LS_BLURRED(name, formula, ulps)                                                            \
    inline double name(double x) {                                                                 \
        return formula;                                                                            \
    }                                                                                              \
    inline float name(float x) {                                                                   \
        return stand_in::blur(name(static_cast<double>(x)), ulps);                                 \
    }
LS_BLURRED(exp, ::exp(x), 2)
LS_BLURRED(log, ::log(x), 1)
LS_BLURRED(sin, ::sin(x), 2)
LS_BLURRED(cos, ::cos(x), 2)
LS_BLURRED(tanh, ::tanh(x), 2)
LS_BLURRED(erf, ::erf(x), 2)
LS_BLURRED(rsqrt, 1 / ::sqrt(x), 2)

} // namespace ls

#endif

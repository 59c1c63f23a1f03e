/* The FP8 element types. NVIDIA's own both saturate, whereas a cast to E5M2 must overflow. */
#ifndef LS_CUDA_OPS_FP8_CUH
#define LS_CUDA_OPS_FP8_CUH

#include <cuda_fp8.h>
#include <type_traits>

namespace ls {

template <__nv_fp8_interpretation_t KIND, __nv_saturation_t SATURATION> struct Fp8 {
    static constexpr float LARGEST = KIND == __NV_E4M3 ? 448 : 57344;
    __nv_fp8_storage_t code;

    Fp8() = default;
    /* An integer that a double cannot hold is far past the largest number. */
    template <class X> __device__ explicit Fp8(X x) {
        if constexpr (std::is_same_v<X, float>)
            code = __nv_cvt_float_to_fp8(x, SATURATION, KIND);
        else
            code = __nv_cvt_double_to_fp8(static_cast<double>(x), SATURATION, KIND);
    }
    __device__ explicit operator float() const {
        return __half2float(__half(__nv_cvt_fp8_to_halfraw(code, KIND)));
    }
};

using E4M3 = Fp8<__NV_E4M3, __NV_SATFINITE>;
using E5M2 = Fp8<__NV_E5M2, __NV_NOSAT>;

} // namespace ls
#endif

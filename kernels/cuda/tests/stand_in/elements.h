/* Floating elements of any dtype, for the stand-ins that compute. */
#ifndef LS_STAND_IN_ELEMENTS_H
#define LS_STAND_IN_ELEMENTS_H

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <lockstep/device.h>

namespace stand_in {

inline double get(const void *x, ls_dtype dtype, size_t i) {
    if (dtype == LS_F16)
        return __half2float(static_cast<const __half *>(x)[i]);
    if (dtype == LS_BF16)
        return __bfloat162float(static_cast<const __nv_bfloat16 *>(x)[i]);
    return dtype == LS_F32 ? static_cast<const float *>(x)[i] : static_cast<const double *>(x)[i];
}

/* Rounds through f32, in which the libraries compute. */
inline void set(void *y, ls_dtype dtype, size_t i, double value) {
    if (dtype == LS_F16)
        static_cast<__half *>(y)[i] = __float2half_rn(static_cast<float>(value));
    else if (dtype == LS_BF16)
        static_cast<__nv_bfloat16 *>(y)[i] = __float2bfloat16_rn(static_cast<float>(value));
    else if (dtype == LS_F32)
        static_cast<float *>(y)[i] = static_cast<float>(value);
    else
        static_cast<double *>(y)[i] = value;
}

} // namespace stand_in
#endif

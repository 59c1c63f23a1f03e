/* The device's number types, in the order of ls_dtype. A row has the type that kernels use and the
 * names that cuBLAS and NCCL have for it; every table and choice by dtype is made from these rows.
 * `...` is passed on to each row's macro. FP8 numbers are only moved and converted, as whole ones
 * are. */
#ifndef LS_CUDA_DTYPES_H
#define LS_CUDA_DTYPES_H

#include <assert.h>
#include <lockstep/device.h>

#define LS_CUDA_DTYPES(FLOATING, WHOLE, ...)                                                       \
    FLOATING(LS_F64, double, CUDA_R_64F, ncclFloat64, ##__VA_ARGS__)                               \
    FLOATING(LS_F32, float, CUDA_R_32F, ncclFloat32, ##__VA_ARGS__)                                \
    FLOATING(LS_F16, __half, CUDA_R_16F, ncclFloat16, ##__VA_ARGS__)                               \
    FLOATING(LS_BF16, __nv_bfloat16, CUDA_R_16BF, ncclBfloat16, ##__VA_ARGS__)                     \
    WHOLE(LS_I64, int64_t, CUDA_R_64I, ncclInt64, ##__VA_ARGS__)                                   \
    WHOLE(LS_U8, uint8_t, CUDA_R_8U, ncclUint8, ##__VA_ARGS__)                                     \
    WHOLE(LS_E4M3, ls::E4M3, CUDA_R_8F_E4M3, ncclUint8, ##__VA_ARGS__)                             \
    WHOLE(LS_E5M2, ls::E5M2, CUDA_R_8F_E5M2, ncclUint8, ##__VA_ARGS__)

/* Macros for a row: no text at all, and an empty place in a table. */
#define LS_CUDA_OMIT(...)
#define LS_CUDA_NONE(...) NULL,

#define LS_CUDA_PLACE(dtype, ...) LS_CUDA_PLACE_OF_##dtype,
enum { LS_CUDA_DTYPES(LS_CUDA_PLACE, LS_CUDA_PLACE) LS_CUDA_N_DTYPES };

#define LS_CUDA_IN_PLACE(dtype, ...)                                                               \
    static_assert((int)LS_CUDA_PLACE_OF_##dtype == (int)(dtype), #dtype " is out of order");
LS_CUDA_DTYPES(LS_CUDA_IN_PLACE, LS_CUDA_IN_PLACE)

#endif

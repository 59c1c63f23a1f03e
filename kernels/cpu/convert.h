/* Conversions between element types, rounding once, to nearest even. */
#ifndef LS_CPU_CONVERT_H
#define LS_CPU_CONVERT_H

#include <lockstep/device.h>

/* `to_dtype` is floating. The arrays do not overlap. */
void ls_cpu_convert(void *to, ls_dtype to_dtype, const void *from, ls_dtype from_dtype,
                    int64_t count);
/* Rounds values, held as f32 or f64 (`held`), to the numbers of `dtype`, which is no wider. */
void ls_cpu_round(void *values, ls_dtype held, ls_dtype dtype, int64_t count);

static inline uint32_t ls_float_bits(float value) {
    const union {
        float value;
        uint32_t bits;
    } pun = {.value = value};
    return pun.bits;
}

static inline float ls_bits_float(uint32_t bits) {
    const union {
        uint32_t bits;
        float value;
    } pun = {.bits = bits};
    return pun.value;
}

#endif

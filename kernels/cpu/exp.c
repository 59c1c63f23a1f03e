#include "kernels/cpu/exp.h"

#include <math.h>
#include <string.h>

#ifdef LS_HAVE_LIBMVEC
#include <immintrin.h>

enum { LANES = 8 };

/* glibc's expf for AVX2, by its name in the x86-64 vector ABI. */
__attribute__((target("avx2"))) __m256 _ZGVdN8v_expf(__m256 x);

/* libmvec leaves results that underflow to slow scalar code, and masked logits are full of them. */
__attribute__((target("avx2"))) static inline void exp_lanes(float *y, const float *x,
                                                             float shift) {
    const __m256 power = _mm256_sub_ps(_mm256_loadu_ps(x), _mm256_set1_ps(shift));
    const __m256 vanishes = _mm256_cmp_ps(power, _mm256_set1_ps(-104), _CMP_LT_OQ);
    const __m256 value = _ZGVdN8v_expf(_mm256_andnot_ps(vanishes, power));
    _mm256_storeu_ps(y, _mm256_andnot_ps(vanishes, value));
}

__attribute__((target("avx2"))) static void exp_avx2(float *y, const float *x, float shift,
                                                     int64_t n) {
    int64_t first = 0;
    for (; first + LANES <= n; first += LANES)
        exp_lanes(y + first, x + first, shift);
    if (first < n) {
        float tail[LANES] = {0};
        memcpy(tail, x + first, (size_t)(n - first) * sizeof *x);
        exp_lanes(tail, tail, shift);
        memcpy(y + first, tail, (size_t)(n - first) * sizeof *y);
    }
}
#endif

void ls_cpu_exp_f32(float *y, const float *x, float shift, int64_t n) {
#ifdef LS_HAVE_LIBMVEC
    if (__builtin_cpu_supports("avx2")) {
        exp_avx2(y, x, shift, n);
        return;
    }
#endif
    for (int64_t i = 0; i < n; i++)
        y[i] = expf(x[i] - shift);
}

void ls_cpu_exp_f64(double *y, const double *x, double shift, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        y[i] = exp(x[i] - shift);
}

/* For LD_PRELOAD: an sgemm with the fault that WRONG_BLAS names. None strikes a small product. */
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef void sgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
                   const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc);
sgemm cblas_sgemm;

static int is(const char *fault) {
    const char *asked = getenv("WRONG_BLAS");
    return asked && strcmp(asked, fault) == 0;
}

void cblas_sgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
                 const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc) {
    static _Atomic int large_calls;
    sgemm *sound = (sgemm *)dlsym(RTLD_NEXT, "cblas_sgemm");
    const int terms = is("long-sums") && k > 100000 ? k - 32 : k;
    sound(order, transpose_a, transpose_b, m, n, terms, alpha, a, lda, b, ldb, beta, c, ldc);
    if (m < 128 || n < 128 || k < 128)
        return;
    const int64_t count = (int64_t)m * n;
    if (is("one-element") && count > 1 << 20)
        c[count / 3] *= 1.0001F;
    if (is("once") && ++large_calls == 4)
        ((uint32_t *)c)[count / 2] ^= 1 << 17;
    for (int64_t i = (int64_t)65536 * n; is("far-rows") && i < count; i++)
        c[i] = c[i - (int64_t)65536 * n];
    for (int64_t row = 0; is("far-columns") && n > 100000 && row < m; row++)
        c[row * ldc + n - 1] *= 1.01F;
    for (int64_t i = 0; is("magnitudes") && i < count; i++)
        c[i] *= fabsf(c[i]) > 0x1p-41F && fabsf(c[i]) < 0x1p-40F ? 1.0001F : 1;
}

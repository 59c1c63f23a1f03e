/* SLEEF's `cinz` functions agree bit for bit at every vector width, so the widest may be used. */
#include "reference/number/functions.h"

#include <sleef.h>

#if defined(__x86_64__)
#include <immintrin.h>

/* Defines NAME_BITS, which does whole vectors and returns how many elements that was. sleef.h
 * declares a width only when the whole file is compiled for it. */
#define VECTOR_LOOP(name, bits, feature, function)                                                 \
    __attribute__((target(feature))) __m##bits##d function(__m##bits##d);                          \
    __attribute__((target(feature))) static int64_t name##_##bits(double *to, const double *from,  \
                                                                  int64_t count) {                 \
        int64_t done = 0;                                                                          \
        for (; done + (bits) / 64 <= count; done += (bits) / 64)                                   \
            _mm##bits##_storeu_pd(to + done, function(_mm##bits##_loadu_pd(from + done)));         \
        return done;                                                                               \
    }

#define VECTORS(name, accuracy)                                                                    \
    VECTOR_LOOP(name, 256, "avx", Sleef_cinz_##name##d4_##accuracy##avx)                           \
    VECTOR_LOOP(name, 512, "avx512f", Sleef_cinz_##name##d8_##accuracy##avx512fnofma)              \
    static int64_t name##_vectors(double *to, const double *from, int64_t count) {                 \
        int64_t done = __builtin_cpu_supports("avx512f") ? name##_512(to, from, count) : 0;        \
        if (__builtin_cpu_supports("avx"))                                                         \
            done += name##_256(to + done, from + done, count - done);                              \
        return done;                                                                               \
    }
#define VECTOR_PART(name) name##_vectors(to, from, count)
#else
#define VECTORS(name, accuracy)
#define VECTOR_PART(name) 0
#endif

#define FUNCTION(name, accuracy)                                                                   \
    VECTORS(name, accuracy)                                                                        \
    void ls_##name(double *to, const double *from, int64_t count) {                                \
        for (int64_t i = VECTOR_PART(name); i < count; i++)                                        \
            to[i] = Sleef_cinz_##name##d1_##accuracy##purec(from[i]);                              \
    }

FUNCTION(exp, u10)
FUNCTION(log, u10)
FUNCTION(tanh, u10)
FUNCTION(erfc, u15)
FUNCTION(sin, u35)
FUNCTION(cos, u35)

/* Loops that the compiler turns into vector code, chosen at run time. */
#ifndef LS_NUMBER_VECTOR_H
#define LS_NUMBER_VECTOR_H

#include <stdint.h>
#include <string.h>

/* Choosing a version uses a GNU indirect function, whose resolver would run before the thread
 * sanitizer is ready. Defining LS_BASELINE leaves only the version that every processor runs. */
#ifdef __has_feature
#if __has_feature(thread_sanitizer) || __has_feature(memory_sanitizer)
#define LS_BASELINE 1
#endif
#endif

/* Compiles a static function once per instruction set. Put `#pragma omp simd` on its loops, keep
 * `omp parallel` out of it, and give it a name that no other file uses: clang 14 exports it. */
#if defined(LS_BASELINE) || defined(__SANITIZE_THREAD__) || !defined(__x86_64__) ||                \
    !defined(__GLIBC__)
#define LS_VECTORISED
#elif __GNUC__ >= 12
#define LS_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#elif __has_attribute(target_clones)
#define LS_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define LS_VECTORISED
#endif

/* For what such a function calls: a call that remained would run baseline code. */
#define LS_INLINE static inline __attribute__((always_inline))

/* Signed, because AVX2 compares only signed integers. Sizes are ordered as their bits are. */
LS_INLINE int64_t ls_bits(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

LS_INLINE double ls_from_bits(int64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* `condition ? yes : no` for a condition of 0 or 1. gcc keeps a branch around floating-point
 * arithmetic, which might trap, and then does not vectorise the loop. */
LS_INLINE int64_t ls_select(int64_t condition, int64_t yes, int64_t no) {
    return (yes & -condition) | (no & ~-condition);
}

#endif

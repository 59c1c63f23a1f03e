/* Bit-accurate models of the matrix units in NVIDIA's GPUs. docs/devices.md gives the rules, their
 * sources, and which of them recorded results confirm. */
#ifndef LS_CPU_TENSOR_CORE_H
#define LS_CPU_TENSOR_CORE_H

#include <lockstep/device.h>

typedef struct {
    const char *name;
    int half_block;      /* products that are added at once, of 16-bit inputs */
    int tf32_block;      /* the same for TF32; 0 on a GPU that has neither TF32 nor bf16 */
    int fraction_bits;   /* kept below the largest exponent in a block */
    int lowest_exponent; /* to which a block's terms are aligned */
    int fp8_block;       /* 0 on a GPU that has no FP8 products */
    int fp8_bits;        /* as fraction_bits, and kept of the block's sum too */
    bool fp8_adds_after; /* the running sum joins a block's sum afterwards, rounded to nearest */
} ls_tensor_core;

/* The model with this number, or NULL past the last. */
const ls_tensor_core *ls_tensor_core_at(int index);
const ls_tensor_core *ls_find_tensor_core(const char *name);

enum { LS_PROMOTED_AFTER = 128 }; /* products, as in CUTLASS and DeepSeek-V3 */

typedef struct {
    const ls_tensor_core *core;
    ls_dtype input;       /* LS_F32 stands for TF32: the low 13 bits are dropped */
    bool f16_accumulator; /* each block's sum is rounded to f16, instead of truncated to f32 */
    ls_dtype fp8_b;       /* the type of b, if `input` is an FP8 type */
    bool promotes; /* an FP8 kernel moves its sum to an f32 of its own, after that many products */
} ls_core_mode;

typedef struct {
    int64_t m, n, k;
    bool transpose_a, transpose_b; /* the operand is stored as [k, m], or as [n, k] */
} ls_gemm;

/* c[m, n] += a[m, k] b[k, n], block by block along k. The operands hold numbers of the mode's input
 * type. False when memory is exhausted. */
bool ls_tensor_core_gemm(const ls_core_mode *mode, const ls_gemm *gemm, const float *a,
                         const float *b, float *c);
/* The same for `count` of the terms, from `first`. */
bool ls_tensor_core_terms(const ls_core_mode *mode, const ls_gemm *gemm, int64_t first,
                          int64_t count, const float *a, const float *b, float *c);

#endif

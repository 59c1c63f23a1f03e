/* What a kernel of the cpu device is given. A new op is a function and a line in its family's
 * table. No result depends on the number of threads. */
#ifndef LS_CPU_KERNEL_H
#define LS_CPU_KERNEL_H

#include "kernels/cpu/tensor_core.h"

enum {
    LS_CPU_OPERANDS = 8,
    LS_CPU_THREADED = 1 << 16, /* elements below which waking threads costs more than it saves */
};

#define LS_PRAGMA(text) _Pragma(#text)
/* Precedes a loop whose iterations are independent and touch `elements` elements in all. */
#define LS_PARALLEL(elements) LS_PRAGMA(omp parallel for if ((elements) >= LS_CPU_THREADED))
/* The same, for a loop over so many arrays that the compiler would not check them for overlap. */
#define LS_PARALLEL_SIMD(elements) LS_PRAGMA(omp parallel for simd if (parallel : (elements) >= LS_CPU_THREADED))

/* A call whose floating tensors have been converted to the compute type, which is f64 when the
 * first output is, and else f32. Each output is rounded once, after the kernel has returned. */
typedef struct {
    const ls_call *call;
    const void *in[LS_CPU_OPERANDS];
    void *out[LS_CPU_OPERANDS];
    void *scratch;            /* as many elements of the compute type as the largest input has */
    const ls_core_mode *core; /* how to multiply matrices; NULL for BLAS */
    bool *out_of_memory;
} ls_cpu_work;

/* Tables of ops end with a NULL name. */
typedef struct {
    const char *name;
    void (*kernel)(const ls_cpu_work *work);
    bool needs_scratch;
} ls_cpu_op;

/* An op that only moves or converts elements, and so takes its tensors as they are stored. */
typedef struct {
    const char *name;
    void (*kernel)(const ls_call *call);
} ls_cpu_layout_op;

/* The place of `id` in the shard [first, first + count) of a vocabulary, or -1. */
static inline int64_t ls_cpu_local_id(int64_t id, int64_t first, int64_t count) {
    const uint64_t place = (uint64_t)id - (uint64_t)first;
    return place < (uint64_t)count ? (int64_t)place : -1;
}

extern const ls_cpu_layout_op ls_cpu_layout_ops[], ls_cpu_spread_ops[];
extern const ls_cpu_op ls_cpu_attention_f32[], ls_cpu_attention_f64[];
extern const ls_cpu_op ls_cpu_fp8_f32[], ls_cpu_fp8_f64[];
extern const ls_cpu_op ls_cpu_losses_f32[], ls_cpu_losses_f64[];
extern const ls_cpu_op ls_cpu_matmul_f32[], ls_cpu_matmul_f64[];
extern const ls_cpu_op ls_cpu_pointwise_f32[], ls_cpu_pointwise_f64[];
extern const ls_cpu_op ls_cpu_reduce_f32[], ls_cpu_reduce_f64[];
extern const ls_cpu_op ls_cpu_routing_f32[], ls_cpu_routing_f64[];
extern const ls_cpu_op ls_cpu_rows_f32[], ls_cpu_rows_f64[];
extern const ls_cpu_op ls_cpu_update_f32[], ls_cpu_update_f64[];

#endif

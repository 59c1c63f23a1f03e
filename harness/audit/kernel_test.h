/* Trying a device's kernels one at a time, outside any job, on the calls that the op table offers.
 * Every call has poisoned outputs and guard regions, and the first failure ends a trial. */
#ifndef LS_AUDIT_KERNEL_TEST_H
#define LS_AUDIT_KERNEL_TEST_H

#include "harness/audit/op_call.h"
#include "reference/number/exact_matmul.h"
#include "reference/ops/sample.h"

/* A kernel is an op, or a form of one that a device may lack while it has the others: "add", "cast
 * to f16", "matmul with batches", "all_reduce on 3 ranks". */
typedef struct {
    char text[64];
} ls_kernel_name;

ls_kernel_name ls_name_kernel(const ls_op_def *def, const ls_sample *sample);
/* Whether the samples are those of a function of one number, applied to each element. */
bool ls_is_unary(const ls_op_def *def, const ls_samples *samples);

/* Start with the bench's device, evidence and error, and the seed. */
typedef struct {
    ls_op_check check;
    uint64_t seed;
    unsigned skipped; /* bits, by ls_judge */
    ls_verdict verdict;
    uint64_t digest; /* of the audited outputs */
    int n_calls;
} ls_kernel_test;

/* Audits each of the kernel's samples `draws` times: once on ordinary values, then on special ones.
 * Matmuls and collectives are probed too. */
bool ls_try_kernel(ls_kernel_test *test, const ls_op_def *def, const char *name, ls_dtype dtype,
                   int draws);
/* Audits a unary kernel on every value of a 16-bit dtype. From a wider dtype to 16 bits, it takes
 * every tie between two results and the numbers on either side of it. */
bool ls_try_every_input(ls_kernel_test *test, const ls_op_def *def, const char *name,
                        ls_dtype dtype);
bool ls_try_probe(ls_kernel_test *test, ls_dtype dtype, const ls_gemm *shape);

#endif

/* Trying a device's kernels one at a time, outside any job, on the calls that the op table offers.
 * Every call has poisoned outputs and guard regions, and the first failure ends a test. */
#ifndef LS_AUDIT_KERNEL_TEST_H
#define LS_AUDIT_KERNEL_TEST_H

#include "harness/audit/adder.h"
#include "reference/number/exact_matmul.h"
#include "reference/ops/sample_pattern.h"

/* A kernel is an op, or a form of one that a device may lack while it has the others: "add", "cast
 * to f16", "matmul with batches", "all_reduce on 3 ranks". */
typedef struct {
    char text[64];
} ls_kernel_name;

ls_kernel_name ls_name_kernel(const ls_op_def *def, const ls_sample *sample);
/* Whether the samples are those of a function of one number, applied to each element. */
bool ls_is_unary(const ls_op_def *def, const ls_samples *samples);

/* Start with the kernel, the seed, and the check's device, evidence and error. Then make one of the
 * ls_try_ calls of this folder, and pass its result to ls_end_kernel_test. */
typedef struct {
    const ls_op_def *def;
    const char *name;
    ls_dtype dtype;
    uint64_t seed;
    unsigned skipped; /* bits, by ls_judge */
    ls_op_check check;
    ls_verdict verdict;
    uint64_t digest; /* of the audited outputs */
    int n_calls;
    ls_error refusal; /* of a call that the device lacks */
    ls_adder adder;   /* as ls_try_adder found it */
    ls_arena arena;   /* for lists of samples */
} ls_kernel_test;

/* A call that the device lacks does not excuse the others, and nor do they make a pass. */
bool ls_end_kernel_test(ls_kernel_test *test, bool ok);

/* Audits each of the kernel's samples `draws` times: once on ordinary values, then on special ones.
 * Matmuls and collectives are probed too. */
bool ls_try_kernel(ls_kernel_test *test, int draws);
/* Audits a unary kernel on every value of a dtype of 16 or 8 bits. From a wider one to those, it
 * takes every tie between two results and the numbers on either side of it. */
bool ls_try_every_input(ls_kernel_test *test);
bool ls_try_probe(ls_kernel_test *test, const ls_gemm *shape);
/* Measures the adder of the dtype's products, and fails one that the device does not declare. */
bool ls_try_adder(ls_kernel_test *test);

/* The rest is for writing such calls. */

typedef struct {
    bool special;       /* values are laced, as in ls_draw_sample */
    unsigned patterned; /* bits: the inputs that get `pattern`, if they take it */
    ls_pattern pattern;
    bool short_sums; /* the audit is sharp, so probe only if it turns out inconclusive */
} ls_drawing;

/* The kernel's own samples, or with `lengths` those at these lengths. */
bool ls_list_kernel(ls_kernel_test *test, const int64_t *lengths, ls_samples *samples);
/* Audits one call, and probes it if it can be probed and its values are ordinary. Does nothing
 * once the test has failed. */
bool ls_try_sample(ls_kernel_test *test, const ls_sample *sample, ls_drawing drawing);
/* LS_UNSUPPORTED if the user turned the judge off. */
bool ls_require_judge(const ls_kernel_test *test, ls_judge judge);
/* Gives the verdict what the check has found in one call, which ended with `ok`. */
bool ls_count_call(ls_kernel_test *test, bool ok);

/* Follows an audit, and the probe if there is one: was the call judged? */
bool ls_end_audit(ls_kernel_test *test, const ls_op_call *call, bool probed);

static inline bool ls_judge_is_on(const ls_kernel_test *test, ls_judge judge) {
    return !(test->skipped & 1U << judge);
}

static inline bool ls_has_failed(const ls_kernel_test *test) {
    return test->check.failure.failed;
}

#endif

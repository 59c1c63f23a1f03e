/* What the judges of single ops share. */
#ifndef LS_AUDIT_OP_CALL_H
#define LS_AUDIT_OP_CALL_H

#include "harness/verdict/verdict.h"
#include "reference/number/exact_matmul.h"
#include "reference/run/call.h"

/* Every byte of an output before its op runs: a NaN in each floating type, and no mask's value. */
enum { LS_POISON = 0xff };

/* Where calls are examined. A function that takes a check returns false only when it could not do
 * its job; what it finds wrong goes into `failure`, with the step and the op's site left open. */
typedef struct {
    ls_device *device;
    const char *evidence; /* a folder for a failing op's tensors, or NULL */
    ls_judge judge;
    const char *assertion; /* if set, failures bear this name and not the judge's */
    ls_error *error;
    ls_arena arena; /* for host copies; the owner frees it between ops */
    ls_failure failure;
    double share; /* the largest part of a bound that the audit has seen used */
    int64_t
        n_inconclusive; /* results of the last audited call whose bounds were too wide to tell */
} ls_op_check;

bool ls_is_matmul(const ls_op_call *call);
bool ls_is_scaled_matmul(const ls_op_call *call);

/* A matmul without data. `tensors` receives the types of its operands and its result. */
ls_op_call ls_matmul_call(ls_dtype dtype, const ls_gemm *shape, ls_tensor tensors[3]);

/* What an FP8 product has beside its left operand's dtype and its shape. The right one is e4m3. */
typedef struct {
    ls_dtype result;
    int64_t lines; /* as scaled_matmul's attribute */
} ls_fp8_form;

enum { LS_PRODUCT_RESULT = 4, LS_PRODUCT_TENSORS };

/* The same, or for an FP8 dtype a scaled_matmul. The inputs come first in `tensors`. */
ls_op_call ls_product_call(ls_dtype dtype, ls_fp8_form form, const ls_gemm *shape,
                           ls_tensor tensors[LS_PRODUCT_TENSORS]);

/* A matmul's operand, seen as the lines along which it is summed. */
typedef struct {
    int64_t count, length, stride;
} ls_lines;

bool ls_sums_last_axis(const ls_op_call *matmul, int operand);
ls_lines ls_operand_lines(const ls_op_call *matmul, int operand);

static inline int64_t ls_line_start(const ls_lines *lines, int64_t line) {
    return line / lines->stride * lines->length * lines->stride + line % lines->stride;
}

#endif

/* The operands of a large product, as a few distinct lines and the places where they recur. */
#ifndef LS_AUDIT_PRODUCT_DATA_H
#define LS_AUDIT_PRODUCT_DATA_H

#include "harness/audit/op_call.h"
#include "reference/ops/data_kinds.h"

typedef struct {
    ls_gemm shape;
    bool exact;        /* a probe's numbers, whose sums are exact in any order */
    ls_data_kind kind; /* of the numbers otherwise */
    /* Each operand's largest number is near 2 to this power, or as near as the dtype allows
     * without an overflow or underflow in the operands or the result. An FP8 operand fills its
     * type's range, and its inverse scales take it there. */
    int exponents[2];
    ls_fp8_form form;
} ls_product;

/* In host memory. */
typedef struct {
    ls_op_call small; /* the product of the distinct rows of a and columns of b */
    ls_tensor tensors[LS_PRODUCT_TENSORS]; /* its inputs and its result, which starts as zeros */
    ls_tensor picks[2];  /* i64: the distinct line that each row of a, and column of b, is */
    ls_tensor firsts[2]; /* i64: for each distinct line, one place where it stands */
    ls_tensor terms;     /* i64: 0 to k - 1 */
    int exponents[2];    /* that the operands got */
} ls_product_data;

/* In the check's arena. */
bool ls_make_product_data(ls_op_check *check, ls_dtype dtype, const ls_product *product,
                          uint64_t seed, ls_product_data *data);
/* The lengths of the small product. */
ls_gemm ls_distinct_shape(ls_gemm shape);

#endif

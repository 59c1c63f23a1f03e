/* Checking every element of a large matmul, at the cost of a pass over its result. */
#ifndef LS_AUDIT_PRODUCT_H
#define LS_AUDIT_PRODUCT_H

#include "harness/audit/kernel_test.h"
#include "harness/audit/product_data.h"

/* Runs the product `repeats` times. The test's kernel is matmul, or scaled_matmul for an
 * FP8 dtype. */
bool ls_try_product(ls_kernel_test *test, const ls_product *product, int repeats);

#endif

/* Measuring the adder that sums a device's products. */
#ifndef LS_AUDIT_ADDER_H
#define LS_AUDIT_ADDER_H

#include "harness/audit/op_call.h"

/* What f32 keeps; and the most that is told apart, since FP8 products span no more binades. */
enum { LS_F32_FRACTION_BITS = 23, LS_MOST_ADDER_BITS = 27 };

typedef struct {
    int bits; /* kept below the largest term; -1 if even equal terms are lost */
    /* With fewer than f32's: the products after which the sum has moved to a wider one; 0 if none
     * up to 1,024 do. */
    int span;
} ls_adder;

/* `dtype` is that of the left operand: f32, f16, bf16 or an FP8 type. */
bool ls_measure_adder(ls_op_check *check, ls_dtype dtype, ls_adder *adder);
/* Whether the device's liberties allow for such an adder. */
bool ls_declares_adder(const ls_liberties *liberties, ls_dtype dtype, ls_adder adder);
/* As in "keeps 13 fraction bits, for 128 products at a time". */
void ls_describe_adder(ls_adder adder, char *text, size_t size);

#endif

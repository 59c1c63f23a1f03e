/* What the FP8 ops share with the passes and judges that call them. */
#ifndef LS_OPS_FP8_H
#define LS_OPS_FP8_H

#include <lockstep/device.h>

enum { LS_FP8_BLOCK = 128 }; /* the terms of a sum that share a scale, under block scaling */

/* The attributes of amax and quantize; the last is quantize's alone. */
enum { LS_BLOCK_ROWS, LS_BLOCK_COLUMNS, LS_POWERS_OF_TWO };
/* The attribute of scaled_matmul that follows its transposes. */
enum { LS_SCALED_LINES = 2 };

/* The type that has an f32 for each block of x: a scalar if the attributes give no blocks. */
ls_type ls_type_of_blocks(const ls_type *x, const ls_attrs *attrs);
/* The place of element `index` of x's block, in a tensor of that type. */
int64_t ls_block_of(const ls_type *x, const ls_attrs *attrs, int64_t index);
/* The attributes with which an operand of a scaled_matmul was quantized. */
ls_attrs ls_blocks_of_operand(const ls_attrs *product, int operand);

#endif

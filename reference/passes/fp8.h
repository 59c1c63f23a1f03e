/* What the FP8 passes share with the judges. */
#ifndef LS_PASSES_FP8_H
#define LS_PASSES_FP8_H

#include "reference/graph/job.h"

/* A linear layer's operands, in the order of the columns of amax/NODE. */
typedef enum { LS_FP8_X, LS_FP8_W, LS_FP8_DY, LS_FP8_OPERANDS } ls_fp8_operand;

/* Reads a name of the form fp8/NODE/OPERAND. False for any other. */
bool ls_parse_fp8_name(const char *name, int *node, ls_fp8_operand *operand);

/* A block of x or dy runs along the sum, and the weight's gradient sums along the other axis. So
 * those two then have a second FP8 form, for that product. */
int ls_fp8_forms(const ls_fp8 *fp8, ls_fp8_operand operand);
/* The arguments of the `amax` and the `quantize` that make a form, from the operand as a matrix. */
ls_args ls_fp8_args(const ls_fp8 *fp8, ls_fp8_operand operand, int form);

#endif

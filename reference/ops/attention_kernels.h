/* The kernels of the ops in attention.c. */
#ifndef LS_OPS_ATTENTION_KERNELS_H
#define LS_OPS_ATTENTION_KERNELS_H

#include "reference/ops/kernel.h"

bool ls_attention_kernel(ls_kernel *kernel, ls_error *error);
/* Also that of attention_mask_grad, which has one output. */
bool ls_attention_grad_kernel(ls_kernel *kernel, ls_error *error);

#endif

/* The kernels of the ops in cross_entropy.c. */
#ifndef LS_OPS_CROSS_ENTROPY_KERNELS_H
#define LS_OPS_CROSS_ENTROPY_KERNELS_H

#include "reference/ops/kernel.h"

/* The integer attributes. The plain ops have only the first, and no real one. */
enum { LS_FIRST_CLASS, LS_IGNORE_INDEX, LS_CLASSES };

static inline bool ls_is_token_loss(const ls_op_def *def) {
    return def->ints[LS_IGNORE_INDEX] != NULL;
}

bool ls_cross_entropy_kernel(ls_kernel *kernel, ls_error *error);
bool ls_cross_entropy_grad_kernel(ls_kernel *kernel, ls_error *error);

#endif

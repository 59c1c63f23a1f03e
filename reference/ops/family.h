/* What a file that defines a family of ops includes, and the families that there are. */
#ifndef LS_OPS_FAMILY_H
#define LS_OPS_FAMILY_H

#include "reference/ops/kernel.h"
#include "reference/ops/rules.h"
#include "reference/ops/sample.h"
#include "reference/ops/terms.h"

typedef struct {
    const char *title; /* its heading in the manual */
    const ls_op_def *ops;
    int count;
} ls_family;

extern const ls_family ls_arithmetic_ops, ls_unary_ops, ls_activation_ops, ls_matmul_ops,
    ls_reduction_ops, ls_softmax_ops, ls_cross_entropy_ops, ls_slice_ops, ls_layer_norm_ops,
    ls_dropout_ops, ls_embedding_ops, ls_loss_ops, ls_layout_ops, ls_update_ops, ls_optimizer_ops,
    ls_collective_ops, ls_transfer_ops, ls_routing_ops, ls_quantize_ops, ls_scaled_matmul_ops,
    ls_spread_ops, ls_attention_ops, ls_marker_ops;

/* In an ls_op_def: a fixed number of inputs. */
#define LS_INPUTS(count) .min_inputs = (count), .max_inputs = (count)

/* Defines NAME_kernel for an elementwise op, from NAME_values and its slack function or NULL. */
#define LS_MAP_KERNEL(name, slack)                                                                 \
    static bool name##_kernel(ls_kernel *kernel, ls_error *error) {                                \
        return ls_map(kernel, name##_values, slack, error);                                        \
    }

/* In an ls_op_def: an elementwise op on `count` inputs of one type. */
#define LS_ELEMENTWISE(op, count)                                                                  \
    .name = #op, LS_INPUTS(count), .label = ls_label_elementwise, .kernel = op##_kernel

/* In an ls_op_def: an op that moves elements of any dtype, from the functions that bear its name.
 */
#define LS_MOVES(op, more_flags)                                                                   \
    .name = #op, .amp = LS_AMP_GRAY, .infer = infer_##op, .gradient = op##_gradient,               \
    .kernel = op##_kernel, .sample = sample_##op,                                                  \
    .flags = LS_OP_EXACT | LS_OP_ANY_DTYPE | (more_flags)

/* The type with the lengths that were asked for, if any were. */
static inline ls_type ls_sized(const ls_sampler *sampler, ls_type own) {
    for (int axis = 0; axis < own.ndim; axis++)
        own.shape[axis] = ls_length_or(sampler, axis, own.shape[axis]);
    return own;
}

/* NULL past the last. */
const ls_family *ls_family_at(int index);

#endif

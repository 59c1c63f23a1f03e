/* Pieces that the ops' shape, sharding and gradient rules share. */
#ifndef LS_OPS_RULES_H
#define LS_OPS_RULES_H

#include "reference/graph/op.h"

/* A gradient rule's parameters, most of which most rules ignore. */
#define LS_UNUSED __attribute__((unused))
#define LS_GRADIENT_RULE(name)                                                                     \
    static ls_value *name(ls_builder *builder LS_UNUSED, const ls_op *op LS_UNUSED,                \
                          int input LS_UNUSED, ls_value *dy, ls_op **memo LS_UNUSED)

/* Appends an output. Returns true, so that a rule can end with it. */
bool ls_yield(ls_outputs *outputs, ls_type type);

static inline ls_type ls_scalar_type(ls_dtype dtype) {
    return (ls_type){.dtype = dtype};
}

static inline ls_type ls_with_dtype(ls_type type, ls_dtype dtype) {
    type.dtype = dtype;
    return type;
}

/* The length of the last axis, and the number of rows of that length. */
static inline int64_t ls_row_length(const ls_type *type) {
    return type->shape[type->ndim - 1];
}

static inline int64_t ls_rows(const ls_type *type) {
    return ls_span(type, 0, type->ndim - 1);
}

/* Checks. `what` names the tensor in the message. */
bool ls_expect_float(const ls_type *type, const char *what, ls_error *error);
/* Floating, with at least one axis. */
bool ls_expect_rows(const ls_type *type, const char *what, ls_error *error);
bool ls_expect_type(const ls_type *type, ls_type wanted, const char *what, ls_error *error);
/* A scalar of f32 or f64. */
bool ls_expect_wide_scalar(const ls_type *type, const char *what, ls_error *error);
bool ls_expect_axis(const ls_type *type, int64_t axis, ls_error *error);
bool ls_expect_flag(int64_t value, const char *what, ls_error *error);
/* A collective's attributes. */
bool ls_expect_group(const ls_attrs *attrs, ls_error *error);
/* Floating inputs of one type, and an output of that type. */
bool ls_infer_alike(const ls_signature *signature, ls_outputs *outputs, ls_error *error);

/* NumPy's rule. False if the shapes do not fit. The result has a's dtype. */
bool ls_broadcast(const ls_type *a, const ls_type *b, ls_type *result);
/* The element of `from` that broadcasts to element `index` of `to`. */
int64_t ls_broadcast_index(const ls_type *from, const ls_type *to, int64_t index);
/* Sums `dy` over the axes along which `type` was broadcast to it. */
ls_value *ls_emit_unbroadcast(ls_builder *builder, ls_value *dy, const ls_type *type);

/* The gradient rule that emits OP_grad(dy, y). */
ls_value *ls_gradient_from_output(ls_builder *builder, const ls_op *op, int input, ls_value *dy,
                                  ls_op **memo);

/* Gives axes [0, count) the labels 1, 2, ... */
void ls_label_leading(ls_labels *labels, int count);
/* Gives the axes of `from` the labels that ls_label_leading gives those of `to`, except where
 * they are broadcast. */
void ls_label_broadcast(ls_labels *labels, const ls_type *from, const ls_type *to);
/* Sharding rules: inputs broadcast to the first output; and the same with the last axis whole. */
void ls_label_elementwise(const ls_signature *signature, const ls_outputs *types, ls_labels *inputs,
                          ls_labels *outputs);
void ls_label_rows(const ls_signature *signature, const ls_outputs *types, ls_labels *inputs,
                   ls_labels *outputs);

#endif

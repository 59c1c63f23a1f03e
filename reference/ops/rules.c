#include "reference/ops/rules.h"

#include "reference/base/limits.h"

#include <inttypes.h>

bool ls_yield(ls_outputs *outputs, ls_type type) {
    for (int axis = type.ndim; axis >= 0 && axis < LS_MAX_DIMS; axis++)
        type.shape[axis] = 0;
    outputs->types[outputs->count++] = type;
    return true;
}

bool ls_expect_float(const ls_type *type, const char *what, ls_error *error) {
    if (ls_is_fp8(type->dtype))
        return ls_fail(error, LS_INVALID,
                       "%s is %s, which only stores numbers: cast it to a wider type first", what,
                       ls_type_text(type).text);
    return ls_is_float(type->dtype) ||
           ls_fail(error, LS_INVALID, "%s must be floating, not %s", what, ls_type_text(type).text);
}

bool ls_expect_rows(const ls_type *type, const char *what, ls_error *error) {
    if (type->ndim == 0)
        return ls_fail(error, LS_INVALID, "%s must have at least one axis, but is a scalar", what);
    return ls_expect_float(type, what, error);
}

bool ls_expect_type(const ls_type *type, ls_type wanted, const char *what, ls_error *error) {
    return ls_same_type(type, &wanted) ||
           ls_fail(error, LS_INVALID, "%s must be %s, not %s", what, ls_type_text(&wanted).text,
                   ls_type_text(type).text);
}

bool ls_expect_wide_scalar(const ls_type *type, const char *what, ls_error *error) {
    return ls_expect_type(type, ls_scalar_type(ls_compute_dtype(type->dtype)), what, error);
}

bool ls_expect_axis(const ls_type *type, int64_t axis, ls_error *error) {
    return (axis >= 0 && axis < type->ndim) ||
           ls_fail(error, LS_INVALID, "%s has no axis %" PRId64, ls_type_text(type).text, axis);
}

bool ls_expect_flag(int64_t value, const char *what, ls_error *error) {
    return value == 0 || value == 1 ||
           ls_fail(error, LS_INVALID, "%s must be 0 or 1, not %" PRId64, what, value);
}

bool ls_expect_group(const ls_attrs *attrs, ls_error *error) {
    int64_t axis = attrs->ints[LS_COLLECTIVE_AXIS], size = attrs->ints[LS_COLLECTIVE_SIZE];
    int64_t index = attrs->ints[LS_COLLECTIVE_INDEX];
    if (axis < 0 || axis >= LS_MESH_AXES)
        return ls_fail(error, LS_INVALID, "there is no mesh axis %" PRId64, axis);
    int limit = axis == LS_MESH_MICRO ? LS_MAX_MICRO_BATCHES : LS_MAX_RANKS;
    if (size < 1 || size > limit)
        return ls_fail(error, LS_INVALID, "a group has 1 to %d members, not %" PRId64, limit, size);
    return (index >= 0 && index < size) ||
           ls_fail(error, LS_INVALID, "a group of %" PRId64 " has no member %" PRId64, size, index);
}

bool ls_infer_alike(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *x = signature->inputs;
    if (!ls_expect_float(x, "the input", error))
        return false;
    for (int i = 1; i < signature->n_inputs; i++)
        if (!ls_same_type(x, &x[i]))
            return ls_fail(error, LS_INVALID, "the inputs must be alike, but are %s and %s",
                           ls_type_text(x).text, ls_type_text(&x[i]).text);
    return ls_yield(outputs, *x);
}

/* The length of the axis that lines up with `axis` of a tensor with `ndim` axes. */
static int64_t aligned_length(const ls_type *type, int ndim, int axis) {
    int own = axis - (ndim - type->ndim);
    return own >= 0 ? type->shape[own] : 1;
}

bool ls_broadcast(const ls_type *a, const ls_type *b, ls_type *result) {
    *result = (ls_type){a->dtype, a->ndim > b->ndim ? a->ndim : b->ndim};
    for (int axis = 0; axis < result->ndim; axis++) {
        int64_t in_a = aligned_length(a, result->ndim, axis);
        int64_t in_b = aligned_length(b, result->ndim, axis);
        if (in_a != in_b && in_a != 1 && in_b != 1)
            return false;
        result->shape[axis] = in_a == 1 ? in_b : in_a;
    }
    return true;
}

int64_t ls_broadcast_index(const ls_type *from, const ls_type *to, int64_t index) {
    int64_t source = 0, stride = 1;
    for (int axis = to->ndim - 1, own = from->ndim - 1; own >= 0; axis--, own--) {
        if (from->shape[own] != 1)
            source += index % to->shape[axis] * stride;
        index /= to->shape[axis];
        stride *= from->shape[own];
    }
    return source;
}

ls_value *ls_emit_unbroadcast(ls_builder *builder, ls_value *dy, const ls_type *type) {
    const ls_type wide = dy->type;
    /* One sum for each run of axes on which `type` has length 1, leading axes last. */
    for (int to = wide.ndim; to > 0;) {
        int from = to;
        while (from > 0 && aligned_length(type, wide.ndim, from - 1) == 1)
            from--;
        bool is_missing = to <= wide.ndim - type->ndim;
        if (ls_span(&wide, from, to) != 1)
            dy = LS_EMIT(builder, "sum", (&(ls_args){.attrs.ints = {from, to, !is_missing}}), dy);
        to = from - 1;
    }
    return ls_emit_reshape(builder, dy, type);
}

ls_value *ls_gradient_from_output(ls_builder *builder, const ls_op *op, int input LS_UNUSED,
                                  ls_value *dy, ls_op **memo LS_UNUSED) {
    const char *name = ls_builder_text(builder, "%s_grad", op->def->name);
    return LS_EMIT(builder, name, NULL, dy, op->outputs[0]);
}

void ls_label_leading(ls_labels *labels, int count) {
    for (int axis = 0; axis < count; axis++)
        labels->of[axis] = axis + 1;
}

void ls_label_broadcast(ls_labels *labels, const ls_type *from, const ls_type *to) {
    for (int own = 0, axis = to->ndim - from->ndim; own < from->ndim; own++, axis++)
        if (from->shape[own] == to->shape[axis])
            labels->of[own] = axis + 1;
}

void ls_label_elementwise(const ls_signature *signature, const ls_outputs *types, ls_labels *inputs,
                          ls_labels *outputs) {
    for (int i = 0; i < signature->n_inputs; i++)
        ls_label_broadcast(&inputs[i], &signature->inputs[i], &types->types[0]);
    for (int i = 0; i < types->count; i++)
        ls_label_leading(&outputs[i], types->types[i].ndim);
}

void ls_label_rows(const ls_signature *signature, const ls_outputs *types, ls_labels *inputs,
                   ls_labels *outputs) {
    for (int i = 0; i < signature->n_inputs; i++)
        ls_label_leading(&inputs[i], signature->inputs[i].ndim - 1);
    for (int i = 0; i < types->count; i++)
        ls_label_leading(&outputs[i], types->types[i].ndim - 1);
}

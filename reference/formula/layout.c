/* Primitives that make or move elements. */
#include "reference/formula/primitive.h"

#include <string.h>

static bool input(const ls_application *at, ls_ball *y, ls_error *error) {
    const ls_tensor *tensor = at->node->tensor;
    if (!tensor)
        return ls_fail(error, LS_INVALID, "it names no tensor");
    ls_shape shape = {tensor->type.ndim};
    memcpy(shape.lengths, tensor->type.shape, sizeof tensor->type.shape);
    if (!ls_new_ball(y, &shape, tensor->type.dtype == LS_I64, error))
        return false;
    ls_tensor_read(tensor, 0, y->count, y->value);
    for (int64_t i = 0; y->radius && i < y->count; i++)
        if (fabs(y->value[i]) >= 0x1p53) /* a double has lost its last bits */
            y->radius[i] = fabs(y->value[i]) * 0x1p-53;
    return true;
}

static bool constant(const ls_application *at, ls_ball *y, ls_error *error) {
    if (!at->node->values)
        return ls_fail(error, LS_INVALID, "it has no value");
    if (!ls_new_ball(y, &at->node->view.shape, true, error))
        return false;
    memcpy(y->value, at->node->values, (size_t)y->count * sizeof(double));
    if (at->own.format.dtype != LS_F64 || at->narrow.unit > 0)
        ls_add_roundings(at, y->value, y->radius, y->count, 1, true);
    return true;
}

static bool iota(const ls_application *at, ls_ball *y, ls_error *error) {
    if (!ls_new_ball(y, &(ls_shape){1, {at->node->size}}, false, error))
        return false;
    for (int64_t i = 0; i < y->count; i++)
        y->value[i] = (double)i;
    return true;
}

static bool lies_within(const ls_strided *view, int64_t count) {
    double least = (double)view->offset, most = least;
    for (int axis = 0; axis < view->shape.ndim; axis++) {
        const double span = (double)(view->shape.lengths[axis] - 1) * (double)view->strides[axis];
        *(span < 0 ? &least : &most) += span;
    }
    return ls_count_elements(&view->shape) == 0 || (least >= 0 && most < (double)count);
}

static bool view(const ls_application *at, ls_ball *y, ls_error *error) {
    const ls_node *node = at->node;
    const ls_ball *x = at->operands[0];
    const ls_shape *shape = &node->view.shape;
    if (node->has_strides ? !lies_within(&node->view, x->count)
                          : ls_count_elements(shape) != x->count)
        return ls_fail(error, LS_INVALID, "it does not fit its operand's %lld elements",
                       (long long)x->count);
    const ls_strided walk = node->has_strides ? node->view : ls_broadcast_view(shape, shape);
    return ls_copy_view(y, x, &walk, error);
}

static bool shift(const ls_application *at, ls_ball *y, ls_error *error) {
    ls_ball exact = *at->operands[0];
    exact.radius = NULL;
    return ls_expand_ball(y, &exact, &exact.shape, error);
}

static bool shape_of_cat(const ls_application *at, int axis, ls_shape *shape, ls_error *error) {
    for (int i = 1; i < at->node->n_operands; i++) {
        const ls_shape *other = &at->operands[i]->shape;
        for (int each = 0; each < shape->ndim; each++)
            if (other->ndim != shape->ndim ||
                (each != axis && other->lengths[each] != shape->lengths[each]))
                return ls_fail(error, LS_INVALID, "operand %d has another shape", i);
        shape->lengths[axis] += other->lengths[axis];
    }
    return true;
}

static bool cat(const ls_application *at, ls_ball *y, ls_error *error) {
    const ls_node *node = at->node;
    ls_shape shape = node->n_operands ? at->operands[0]->shape : (ls_shape){0};
    const int64_t axis = node->axis < 0 ? node->axis + shape.ndim : node->axis;
    if (axis < 0 || axis >= shape.ndim)
        return ls_fail(error, LS_INVALID, "there is no axis %lld", (long long)node->axis);
    if (!shape_of_cat(at, (int)axis, &shape, error) || !ls_new_ball(y, &shape, true, error))
        return false;
    shape.ndim = (int)axis;
    const int64_t rows = y->count ? ls_count_elements(&shape) : 0;
    for (int64_t row = 0, done = 0; row < rows; row++) {
        for (int i = 0; i < node->n_operands; i++) {
            const ls_ball *x = at->operands[i];
            const int64_t run = x->count / rows;
            memcpy(y->value + done, x->value + row * run, (size_t)run * sizeof(double));
            if (x->radius)
                memcpy(y->radius + done, x->radius + row * run, (size_t)run * sizeof(double));
            done += run;
        }
    }
    return true;
}

/* An index that is uncertain, or past the end, may give anything. */
static bool take(const ls_application *at, ls_ball *y, ls_error *error) {
    const ls_ball *x = at->operands[0], *index = at->operands[1];
    if (!ls_new_ball(y, &index->shape, true, error))
        return false;
    for (int64_t i = 0; i < y->count; i++) {
        const double from = index->value[i];
        const bool inside = from >= 0 && from < (double)x->count;
        y->value[i] = inside ? x->value[(int64_t)from] : from < 0 ? 0 : NAN;
        if (ls_radius_at(index, i) > 0 || !(inside || from < 0))
            y->radius[i] = INFINITY;
        else if (inside && x->radius)
            y->radius[i] = x->radius[(int64_t)from];
    }
    return true;
}

static const ls_primitive rows[] = {
    {"input", 0, input}, {"const", 0, constant}, {"iota", 0, iota}, {"view", 1, view},
    {"shift", 1, shift}, {"cat", -1, cat},       {"take", 2, take},
};

const ls_primitives ls_layout_primitives = {rows, LS_LENGTH(rows)};

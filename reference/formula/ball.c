#include "reference/formula/ball.h"

#include <stdlib.h>
#include <string.h>

/* 2 GiB with its radii. A larger call must be cut before it is judged. */
static const int64_t most_elements = INT64_C(1) << 27;

int64_t ls_count_elements(const ls_shape *shape) {
    int64_t count = 1, nonzero = 1;
    for (int axis = 0; axis < shape->ndim; axis++) {
        const int64_t length = shape->lengths[axis];
        if (length < 0 || __builtin_mul_overflow(nonzero, length ? length : 1, &nonzero))
            return -1;
        count *= length;
    }
    return count;
}

bool ls_new_ball(ls_ball *ball, const ls_shape *shape, bool with_radius, ls_error *error) {
    const int64_t count = ls_count_elements(shape);
    if (count < 0 || count > most_elements)
        return ls_fail(error, LS_UNSUPPORTED, "a value has more than %lld elements",
                       (long long)most_elements);
    *ball = (ls_ball){*shape, count, malloc(((size_t)count + 1) * sizeof(double)),
                      with_radius ? calloc((size_t)count + 1, sizeof(double)) : NULL};
    if (ball->value && (ball->radius || !with_radius))
        return true;
    ls_free_ball(ball);
    return ls_out_of_memory(error);
}

void ls_free_ball(ls_ball *ball) {
    free(ball->value);
    free(ball->radius);
    *ball = (ls_ball){0};
}

/* The length of the axis that is `back` places from the end, from 1. */
static int64_t length_from_end(const ls_shape *shape, int back) {
    return back <= shape->ndim ? shape->lengths[shape->ndim - back] : 1;
}

bool ls_broadcast_shapes(ls_shape *shape, const ls_shape *other, ls_error *error) {
    ls_shape both = {shape->ndim > other->ndim ? shape->ndim : other->ndim};
    for (int back = 1; back <= both.ndim; back++) {
        const int64_t a = length_from_end(shape, back), b = length_from_end(other, back);
        if (a != b && a != 1 && b != 1)
            return ls_fail(error, LS_INVALID, "lengths %lld and %lld do not broadcast",
                           (long long)a, (long long)b);
        both.lengths[both.ndim - back] = a == 1 ? b : a;
    }
    *shape = both;
    return true;
}

ls_strided ls_broadcast_view(const ls_shape *from, const ls_shape *to) {
    ls_strided view = {*to};
    int64_t stride = 1;
    for (int back = 1; back <= to->ndim; back++) {
        const int64_t length = length_from_end(from, back);
        view.strides[to->ndim - back] = length == 1 ? 0 : stride;
        stride *= length;
    }
    return view;
}

/* The same elements by as few axes as possible, and at least one. */
static ls_strided merge_axes(const ls_strided *view) {
    ls_strided merged = {{1, {1}}, {0}, view->offset};
    for (int axis = 0; axis < view->shape.ndim; axis++) {
        const int64_t length = view->shape.lengths[axis], stride = view->strides[axis];
        int last = merged.shape.ndim - 1;
        if (length == 1)
            continue;
        if (merged.shape.lengths[last] != 1 && merged.strides[last] != length * stride)
            merged.shape.lengths[last = merged.shape.ndim++] = 1;
        merged.shape.lengths[last] *= length;
        merged.strides[last] = stride;
    }
    return merged;
}

void ls_read_view(double *to, const double *from, const ls_strided *view, int64_t first,
                  int64_t count) {
    if (!from || count == 0) {
        memset(to, 0, (size_t)count * sizeof *to);
        return;
    }
    const ls_strided walk = merge_axes(view);
    const int last = walk.shape.ndim - 1;
    const int64_t *lengths = walk.shape.lengths, *strides = walk.strides, step = strides[last];
    int64_t index[LS_BALL_DIMS] = {0}, at = walk.offset;
    for (int axis = last; axis >= 0; first /= lengths[axis--]) {
        index[axis] = first % lengths[axis];
        at += index[axis] * strides[axis];
    }
    while (count > 0) {
        const int64_t left = lengths[last] - index[last], run = left < count ? left : count;
        if (step == 1)
            memcpy(to, from + at, (size_t)run * sizeof *to);
        for (int64_t i = 0; step != 1 && i < run; i++)
            to[i] = from[at + i * step];
        to += run;
        count -= run;
        at += run * step;
        index[last] += run;
        for (int axis = last; axis > 0 && index[axis] == lengths[axis]; axis--) {
            at += strides[axis - 1] - lengths[axis] * strides[axis];
            index[axis] = 0;
            index[axis - 1]++;
        }
    }
}

bool ls_copy_view(ls_ball *to, const ls_ball *from, const ls_strided *view, ls_error *error) {
    if (!ls_new_ball(to, &view->shape, from->radius, error))
        return false;
    ls_read_view(to->value, from->value, view, 0, to->count);
    if (from->radius)
        ls_read_view(to->radius, from->radius, view, 0, to->count);
    return true;
}

bool ls_expand_ball(ls_ball *to, const ls_ball *from, const ls_shape *shape, ls_error *error) {
    ls_shape both = *shape;
    if (!ls_broadcast_shapes(&both, &from->shape, error))
        return false;
    if (ls_count_elements(&both) != ls_count_elements(shape))
        return ls_fail(error, LS_INVALID, "%lld elements do not broadcast to %lld",
                       (long long)from->count, (long long)ls_count_elements(shape));
    const ls_strided view = ls_broadcast_view(&from->shape, shape);
    return ls_copy_view(to, from, &view, error);
}

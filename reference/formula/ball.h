/* Tensors of numbers with error radii, on which formulas are evaluated.
 *
 * An element says that every acceptable result lies within `radius` of `value`. An infinite radius
 * admits anything, NaN too. So a NaN with radius 0 came from an input and must come out, while one
 * with an infinite radius was made by the formula, where a kernel may do better. */
#ifndef LS_FORMULA_BALL_H
#define LS_FORMULA_BALL_H

#include "reference/base/error.h"

#include <math.h>

enum { LS_BALL_DIMS = 12 };

typedef struct {
    int ndim;
    int64_t lengths[LS_BALL_DIMS];
} ls_shape;

/* Dense and row-major. A zeroed one owns nothing. */
typedef struct {
    ls_shape shape;
    int64_t count;
    double *value;
    double *radius; /* NULL where every element is exact */
} ls_ball;

/* -1 if there are too many. */
int64_t ls_count_elements(const ls_shape *shape);
/* Values are not set, and radii are 0. One that is too large to judge is LS_UNSUPPORTED. */
bool ls_new_ball(ls_ball *ball, const ls_shape *shape, bool with_radius, ls_error *error);
void ls_free_ball(ls_ball *ball);
#define ls_auto_ball ls_ball __attribute__((cleanup(ls_free_ball)))

static inline double ls_radius_at(const ls_ball *ball, int64_t i) {
    return ball->radius ? ball->radius[i] : 0;
}

static inline bool ls_is_certain_nan(double value, double radius) {
    return isnan(value) && radius == 0;
}

/* The length of the last axis, or 1 for a scalar. */
static inline int64_t ls_row_length(const ls_shape *shape) {
    return shape->ndim ? shape->lengths[shape->ndim - 1] : 1;
}

/* Where each element of `shape` lies in some array. */
typedef struct {
    ls_shape shape;
    int64_t strides[LS_BALL_DIMS], offset;
} ls_strided;

/* Widens `shape` to hold `other` too, by NumPy's rule. */
bool ls_broadcast_shapes(ls_shape *shape, const ls_shape *other, ls_error *error);
/* How a dense tensor of shape `from` is read as one of `to`, to which it broadcasts. */
ls_strided ls_broadcast_view(const ls_shape *from, const ls_shape *to);
/* Copies elements [first, first + count) of a view. An array that is NULL reads as zeros. */
void ls_read_view(double *to, const double *from, const ls_strided *view, int64_t first,
                  int64_t count);
/* A new ball that holds a view's elements. */
bool ls_copy_view(ls_ball *to, const ls_ball *from, const ls_strided *view, ls_error *error);
/* The same for `from`, broadcast to exactly `shape`. */
bool ls_expand_ball(ls_ball *to, const ls_ball *from, const ls_shape *shape, ls_error *error);

#endif

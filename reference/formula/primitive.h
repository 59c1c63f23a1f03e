/* The table of primitives, and the roundings that they share.
 *
 * A primitive gives the exact function of its operands' values. Its radius covers all that the
 * function takes within their radii, and then its own rounding. */
#ifndef LS_FORMULA_PRIMITIVE_H
#define LS_FORMULA_PRIMITIVE_H

#include "reference/formula/formula.h"

/* One rounding errs by at most unit * size + tiny, and overflows past `largest`. */
typedef struct {
    ls_format format;
    double unit, tiny, largest;
} ls_rounding;

ls_rounding ls_rounding_of(ls_format format);

/* A node, at the time that it is evaluated. */
typedef struct {
    const ls_node *node;
    const ls_ball *const *operands;
    ls_rounding own;    /* to the node's format */
    ls_rounding narrow; /* that it may make besides; its unit is 0 if there is none */
    bool typical;       /* sums give their usual error, not their worst */
} ls_application;

enum { LS_SPAN = 512, LS_MOST_OPERANDS = 3 };

/* A run of elements of a pointwise primitive, with its operands broadcast. */
typedef struct {
    const ls_application *at;
    int64_t count;
    double x[LS_MOST_OPERANDS][LS_SPAN], r[LS_MOST_OPERANDS][LS_SPAN];
    double *y, *radius;
} ls_span_of_balls;

struct ls_primitive {
    const char *name;
    int arity; /* -1 for any */
    /* One of these two is set. */
    bool (*run)(const ls_application *at, ls_ball *y, ls_error *error);
    void (*pointwise)(ls_span_of_balls *span);
    /* For the pointwise ones that serve several primitives. */
    double (*unary)(double);
    double (*binary)(double, double);
    double ulps;        /* of a library's function */
    double absolute;    /* its further error, in roundings of 1 */
    double least, most; /* its domain, unless both are 0 */
};

typedef struct {
    const ls_primitive *rows;
    int count;
} ls_primitives;

extern const ls_primitives ls_layout_primitives, ls_arithmetic_primitives, ls_function_primitives,
    ls_sum_primitives, ls_product_primitives, ls_order_primitives;

/* Adds to the radii what `roundings` roundings in the node's format can do, and one narrow
 * rounding. With `correctly`, a result that the format holds gains nothing. */
void ls_add_roundings(const ls_application *at, const double *y, double *radius, int64_t count,
                      double roundings, bool correctly);

/* The terms of a sum. `trend` is the sum of the sizes of the sums of LS_BLOCKS blocks. */
typedef struct {
    double count, sum, sizes, squares, trend;
    double repeats; /* terms that equal the last one which was not 0 */
} ls_summands;

enum { LS_BLOCKS = 32 };

/* The error of adding them, when none is part of more than `depth` additions. */
double ls_error_of_sum(const ls_application *at, const ls_summands *terms, double depth);

/* The radius of a result that is not finite, or whose radius is not a number. `carried` says that
 * an operand is a certain NaN, and `unbounded` that one has an infinite radius. */
static inline double ls_radius_of_special(double y, bool carried, bool unbounded) {
    return (isnan(y) ? carried : isinf(y) && !unbounded) ? 0 : INFINITY;
}

#endif

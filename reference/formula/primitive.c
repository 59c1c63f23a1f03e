#include "reference/formula/primitive.h"

#include "reference/number/round.h"

#include <float.h>
#include <string.h>

const ls_primitive *ls_find_primitive(const char *name) {
    static const ls_primitives *const families[] = {
        &ls_layout_primitives, &ls_arithmetic_primitives, &ls_function_primitives,
        &ls_sum_primitives,    &ls_product_primitives,    &ls_order_primitives};
    for (int family = 0; family < LS_LENGTH(families); family++)
        for (int i = 0; i < families[family]->count; i++)
            if (strcmp(families[family]->rows[i].name, name) == 0)
                return &families[family]->rows[i];
    return NULL;
}

bool ls_parse_format(const char *name, ls_format *format) {
    const bool tf32 = strcmp(name, "tf32") == 0;
    *format = (ls_format){tf32 ? LS_F32 : LS_I64, tf32};
    return tf32 || strcmp(name, "int") == 0 ||
           (ls_dtype_parse(name, &format->dtype) && ls_is_float(format->dtype));
}

/* In f64 the reference rounds as much as the kernel does. TF32 may be cut instead of rounded. A
 * type with f32's range or more may flush its subnormals, as vector units do. */
ls_rounding ls_rounding_of(ls_format format) {
    const ls_dtype dtype = format.dtype;
    if (!ls_is_float(dtype))
        return (ls_rounding){format, 0, 0, INFINITY};
    const double unit = format.tf32 ? 0x1p-10 : ls_unit_roundoff(dtype) * (dtype == LS_F64 ? 2 : 1);
    const double normal = ls_smallest_normal(dtype);
    return (ls_rounding){format, unit, normal <= FLT_MIN ? normal : normal * unit,
                         ls_largest(dtype)};
}

/* Whether all of the ball rounds to its middle. In f64 that cannot be told, except of 0. */
static inline bool holds(const ls_rounding *rounding, double y, double radius) {
    const ls_dtype dtype = rounding->format.dtype;
    if (dtype == LS_F64 || rounding->format.tf32)
        return y == 0 && radius == 0;
    if ((float)(y - radius) != y || (float)(y + radius) != y)
        return false;
    return (y == 0 || fabs(y) >= FLT_MIN) && (dtype == LS_F32 || ls_round(dtype, y) == y);
}

/* A narrow rounding may not overflow: that loses the result, which is more than imprecision. */
void ls_add_roundings(const ls_application *at, const double *y, double *radius, int64_t count,
                      double roundings, bool correctly) {
    const ls_rounding own = at->own, narrow = at->narrow;
    for (int64_t i = 0; own.unit > 0 && i < count; i++) {
        const double r = radius[i], size = fabs(y[i]) + r;
        if (!isfinite(y[i]))
            continue;
        if (!(correctly && holds(&own, y[i], r)))
            radius[i] += size > own.largest ? INFINITY : roundings * own.unit * size + own.tiny;
        if (narrow.unit > 0 && !(correctly && holds(&narrow, y[i], r)))
            radius[i] += narrow.unit * size + narrow.tiny;
    }
}

static double levels_of_sum(const ls_summands *terms) {
    return 2 * terms->count > LS_BLOCKS ? 1 + log2(LS_BLOCKS) : 1 + ceil(log2(terms->count));
}

/* One term after another, the squares of the partial sums average a third of the sum's and half of
 * the terms'. Their roundings add as a random walk does, but those of equal terms lean one way. */
static double typical_error_of_sum(const ls_application *at, const ls_summands *terms,
                                   double depth) {
    const double squared = terms->sum * terms->sum, leaning = fmin(terms->repeats, depth) / 16;
    const double own = sqrt(depth * (squared * (1. / 3 + leaning) + terms->squares / 2));
    if (at->narrow.unit == 0)
        return at->own.unit * own;
    return at->own.unit * own +
           at->narrow.unit * sqrt(2 * squared + levels_of_sum(terms) * terms->squares);
}

/* An addition errs by a share of its partial sum. Only an order that is chosen from the data drives
 * those up to the terms' sizes; in any other they stay within the trend and four times the norm.
 * In the narrow format, each of LS_BLOCKS partial sums is rounded, and then each level of the tree
 * that joins them. */
double ls_error_of_sum(const ls_application *at, const ls_summands *terms, double depth) {
    if (at->own.unit == 0 || terms->sizes == 0)
        return 0;
    if (at->typical)
        return typical_error_of_sum(at, terms, depth);
    const double norm = sqrt(terms->squares), levels = levels_of_sum(terms);
    const double reach = fmin(terms->sizes, terms->trend + 4 * norm);
    if (reach > at->own.largest)
        return INFINITY;
    return depth * at->own.unit * reach + terms->count * at->own.tiny +
           levels * at->narrow.unit * fmin(terms->sizes, fmax(terms->trend, 4 * norm)) +
           fmin(terms->count, LS_BLOCKS) * at->narrow.tiny;
}

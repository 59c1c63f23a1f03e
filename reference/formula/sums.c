/* Primitives that join many numbers into one: along a row, as they run, or by an index. */
#include "reference/formula/primitive.h"
#include "reference/ops/chain.h"

#include <stdlib.h>

/* What is known of the numbers so far. A zeroed one is empty. */
typedef struct {
    ls_summands terms; /* `sum` is the result, whatever the join */
    double radius;     /* that it inherits */
    double low, high;  /* of a maximum or minimum */
    double last;       /* term that was not 0 */
    bool carried, unbounded;
} joined;

static inline void add_number(joined *all, ls_join join, double x, double radius) {
    ls_summands *terms = &all->terms;
    const bool first = terms->count++ == 0;
    all->carried |= ls_is_certain_nan(x, radius);
    all->unbounded |= isinf(radius) != 0;
    if (join == LS_JOIN_SUM) {
        const double size = fabs(x) + radius;
        terms->sum += x;
        terms->repeats += x != 0 && x == all->last;
        all->last = x != 0 ? x : all->last;
        terms->sizes += size;
        terms->squares += size * size;
        terms->trend = fabs(terms->sum) > terms->trend ? fabs(terms->sum) : terms->trend;
        all->radius += radius;
    } else if (join == LS_JOIN_PROD) {
        const double so_far = first ? 1 : terms->sum;
        all->radius = all->radius * (fabs(x) + radius) + fabs(so_far) * radius;
        terms->sum = so_far * x;
    } else {
        const double sign = join == LS_JOIN_MAX ? 1 : -1;
        if (first || isnan(x) || sign * x > sign * terms->sum)
            terms->sum = x;
        all->low = first ? sign * x - radius : fmax(all->low, sign * x - radius);
        all->high = first ? sign * x + radius : fmax(all->high, sign * x + radius);
        all->radius = fmax(all->high - sign * terms->sum, sign * terms->sum - all->low);
    }
}

static void store(const ls_application *at, const joined *all, ls_join join, ls_ball *y,
                  int64_t i) {
    static const double identities[] = {0, 1, -INFINITY, INFINITY};
    const double count = all->terms.count;
    const double value = y->value[i] = count > 0 ? all->terms.sum : identities[join];
    if (!isfinite(value) || all->unbounded || isnan(all->radius)) {
        y->radius[i] = ls_radius_of_special(value, all->carried, all->unbounded);
        return;
    }
    y->radius[i] = all->radius;
    if (join == LS_JOIN_SUM && count > 1)
        y->radius[i] += ls_error_of_sum(at, &all->terms, ls_sum_depth(count));
    if (join == LS_JOIN_PROD && count > 1) {
        ls_add_roundings(at, &value, &y->radius[i], 1, count - 1, false);
        y->radius[i] += (fmin(count, LS_BLOCKS) - 2) * at->narrow.unit * fabs(value);
    }
}

/* Blocks are taken both as runs and as lanes, since a vector unit's lanes meet periodic data. */
static double trend_of_row(const double *x, int64_t count) {
    double lanes[LS_BLOCKS] = {0}, in_runs = 0, in_lanes = 0;
    for (int64_t block = 0; block < LS_BLOCKS; block++) {
        double run = 0;
        for (int64_t i = block * count / LS_BLOCKS; i < (block + 1) * count / LS_BLOCKS; i++) {
            run += x[i];
            lanes[i % LS_BLOCKS] += x[i];
        }
        in_runs += fabs(run);
    }
    for (int lane = 0; lane < LS_BLOCKS; lane++)
        in_lanes += fabs(lanes[lane]);
    return fmax(in_runs, in_lanes);
}

static bool along_rows(const ls_application *at, ls_join join, bool running, ls_ball *y,
                       ls_error *error) {
    const ls_ball *x = at->operands[0];
    const int64_t length = ls_row_length(&x->shape);
    ls_shape shape = x->shape;
    shape.ndim -= !running && shape.ndim > 0;
    if (!ls_new_ball(y, &shape, true, error))
        return false;
    const int64_t rows = !running ? y->count : length ? y->count / length : 0;
    for (int64_t row = 0; row < rows; row++) {
        joined all = {0};
        for (int64_t i = row * length; i < (row + 1) * length; i++) {
            add_number(&all, join, x->value[i], ls_radius_at(x, i));
            if (running)
                store(at, &all, join, y, i);
        }
        if (!running && join == LS_JOIN_SUM)
            all.terms.trend = length > LS_BLOCKS ? trend_of_row(x->value + row * length, length)
                                                 : all.terms.sizes;
        if (!running)
            store(at, &all, join, y, row);
    }
    return true;
}

#define ALONG_ROWS(name, join, running)                                                            \
    static bool name(const ls_application *at, ls_ball *y, ls_error *error) {                      \
        return along_rows(at, join, running, y, error);                                            \
    }

ALONG_ROWS(sum, LS_JOIN_SUM, false)
ALONG_ROWS(product, LS_JOIN_PROD, false)
ALONG_ROWS(maximum, LS_JOIN_MAX, false)
ALONG_ROWS(minimum, LS_JOIN_MIN, false)
ALONG_ROWS(running_sum, LS_JOIN_SUM, true)
ALONG_ROWS(running_product, LS_JOIN_PROD, true)
ALONG_ROWS(running_maximum, LS_JOIN_MAX, true)

/* Each cell's numbers are chained in their order. One uncertain index leaves every cell open. */
static bool scatter(const ls_application *at, ls_ball *y, ls_error *error) {
    const ls_ball *x = at->operands[0];
    ls_auto_ball index = {0};
    if (!ls_expand_ball(&index, at->operands[1], &x->shape, error) ||
        !ls_new_ball(y, &(ls_shape){1, {at->node->size}}, true, error))
        return false;
    int32_t *first = calloc((size_t)(y->count + x->count + 1), sizeof *first);
    if (!first)
        return ls_out_of_memory(error);
    int32_t *next = first + y->count; /* both count from 1, and 0 ends a chain */
    bool uncertain = false;
    for (int64_t i = x->count - 1; i >= 0; i--) {
        const double to = index.value[i];
        uncertain |= ls_radius_at(&index, i) > 0 || !(to < (double)y->count);
        if (to >= 0 && to < (double)y->count) {
            next[i] = first[(int64_t)to];
            first[(int64_t)to] = (int32_t)i + 1;
        }
    }
    for (int64_t cell = 0; cell < y->count; cell++) {
        joined all = {0};
        for (int32_t i = first[cell]; i; i = next[i - 1])
            add_number(&all, at->node->join, x->value[i - 1], ls_radius_at(x, i - 1));
        all.unbounded |= uncertain;
        store(at, &all, at->node->join, y, cell);
    }
    free(first);
    return true;
}

static const ls_primitive rows[] = {
    {"sum", 1, sum},
    {"prod", 1, product},
    {"amax", 1, maximum},
    {"amin", 1, minimum},
    {"cumsum", 1, running_sum},
    {"cumprod", 1, running_product},
    {"cummax", 1, running_maximum},
    {"scatter", 2, scatter},
};

const ls_primitives ls_sum_primitives = {rows, LS_LENGTH(rows)};

/* Sorting. The k-th smallest number grows with each of them, so it lies between the k-th smallest
 * of the balls' lower ends and that of their upper ends. */
#include "reference/formula/primitive.h"

#include <stdlib.h>

typedef struct {
    double value;
    int64_t index;
} entry;

static int ascending(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (!isnan(a->value) != !isnan(b->value))
        return isnan(a->value) ? 1 : -1;
    if (a->value < b->value || a->value > b->value)
        return a->value < b->value ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* Sorts a row's values, each moved by `side` times its radius. */
static void sort_row(entry *row, const ls_ball *x, int64_t first, int64_t length, double side) {
    for (int64_t i = 0; i < length; i++)
        row[i] = (entry){x->value[first + i] + (side ? side * ls_radius_at(x, first + i) : 0), i};
    qsort(row, (size_t)length, sizeof *row, ascending);
}

static bool sort_rows(const ls_application *at, bool indices, ls_ball *y, ls_error *error) {
    const ls_ball *x = at->operands[0];
    const int64_t length = ls_row_length(&x->shape);
    if (!ls_new_ball(y, &x->shape, x->radius, error))
        return false;
    entry *row = calloc(3 * (size_t)length + 1, sizeof *row);
    if (!row)
        return ls_out_of_memory(error);
    entry *low = row + length, *high = low + length;
    for (int64_t first = 0; first < x->count; first += length) {
        sort_row(row, x, first, length, 0);
        for (int64_t i = 0; i < length; i++)
            y->value[first + i] = indices ? (double)row[i].index : row[i].value;
        if (!x->radius)
            continue;
        sort_row(low, x, first, length, -1);
        sort_row(high, x, first, length, 1);
        for (int64_t i = 0; i < length; i++) {
            const double radius = fmax(row[i].value - low[i].value, high[i].value - row[i].value);
            const bool overlaps = (i > 0 && high[i - 1].value >= low[i].value) ||
                                  (i + 1 < length && high[i].value >= low[i + 1].value);
            if (isinf(x->radius[first + row[i].index]) || (indices && overlaps && radius > 0))
                y->radius[first + i] = INFINITY;
            else if (!indices && radius > 0)
                y->radius[first + i] = radius;
        }
    }
    free(row);
    return true;
}

static bool sort(const ls_application *at, ls_ball *y, ls_error *error) {
    return sort_rows(at, false, y, error);
}

static bool argsort(const ls_application *at, ls_ball *y, ls_error *error) {
    return sort_rows(at, true, y, error);
}

static const ls_primitive rows[] = {{"sort", 1, sort}, {"argsort", 1, argsort}};

const ls_primitives ls_order_primitives = {rows, LS_LENGTH(rows)};

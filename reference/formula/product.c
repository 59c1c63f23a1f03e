/* Matrix products. Each figure that the bound of a sum needs is itself a product: of the operands'
 * sizes, their squares, or blocks of them. A term is rounded once and added once, and a tensor core
 * may truncate, so the depth is 2 k. */
#include "reference/formula/primitive.h"
#include "reference/number/exact_matmul.h"

#include <stdlib.h>
#include <string.h>

/* Below this the terms' sizes alone give a sharp bound in f32. */
enum { LONG_SUM = 256 };

/* One matrix of the batch, and room to work in. */
typedef struct {
    ls_gemm shape;
    const double *a, *b, *ra, *rb;
    double *y, *radius;
    double *left, *right;                            /* as large as a and b */
    double *sizes, *squares, *trend, *lanes, *block; /* as large as y */
} product;

static void take_sizes(double *to, const double *x, const double *radius, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = fabs(x[i]) + (radius ? radius[i] : 0);
}

static void square(double *x, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        x[i] *= x[i];
}

/* Sets `trend` to the sum of the sizes of the blocks' sums. Blocks are runs of terms, or lanes. */
static void add_blocks(const product *p, bool as_lanes, double *trend) {
    const int64_t m = p->shape.m, n = p->shape.n, k = p->shape.k, step = as_lanes ? LS_BLOCKS : 1;
    memset(trend, 0, (size_t)(m * n) * sizeof *trend);
    for (int64_t block = 0; block < LS_BLOCKS; block++) {
        const int64_t first = as_lanes ? block : block * k / LS_BLOCKS;
        const int64_t terms =
            as_lanes ? (k - first + step - 1) / step : (block + 1) * k / LS_BLOCKS - first;
        for (int64_t row = 0; row < m; row++)
            for (int64_t i = 0; i < terms; i++)
                p->left[row * terms + i] = p->a[row * k + first + i * step];
        for (int64_t i = 0; i < terms; i++)
            memcpy(p->right + i * n, p->b + (first + i * step) * n, (size_t)n * sizeof(double));
        ls_dgemm(&(ls_gemm){m, n, terms}, p->left, p->right, 0, p->block);
        for (int64_t i = 0; i < m * n; i++)
            trend[i] += fabs(p->block[i]);
    }
}

/* 1 for a certain NaN among the elements, and 2 for an infinite radius. */
static int specials(const double *x, const double *radius, int64_t first, int64_t step,
                    int64_t count) {
    int found = 0;
    for (int64_t i = first; i < first + count * step; i += step)
        found |= ls_is_certain_nan(x[i], radius ? radius[i] : 0) | (radius && isinf(radius[i]))
                                                                       << 1;
    return found;
}

static void mend_specials(const product *p) {
    const int64_t m = p->shape.m, n = p->shape.n, k = p->shape.k;
    double *of_rows = p->sizes, *of_columns = p->squares;
    for (int64_t row = 0; row < m; row++)
        of_rows[row] = specials(p->a, p->ra, row * k, 1, k);
    for (int64_t column = 0; column < n; column++)
        of_columns[column] = specials(p->b, p->rb, column, n, k);
    for (int64_t i = 0; i < m * n; i++) {
        const int found = (int)of_rows[i / n] | (int)of_columns[i % n];
        if (!isfinite(p->y[i]) || isnan(p->radius[i]))
            p->radius[i] = ls_radius_of_special(p->y[i], found & 1, found & 2);
    }
}

static void multiply(const ls_application *at, const product *p) {
    const ls_gemm *shape = &p->shape;
    const int64_t in_a = shape->m * shape->k, in_b = shape->k * shape->n;
    const bool blocks = !at->typical && shape->k > (at->narrow.unit > 0 ? LS_BLOCKS : LONG_SUM);
    ls_dgemm(shape, p->a, p->b, 0, p->y);
    take_sizes(p->left, p->a, NULL, in_a);
    if (p->rb)
        ls_dgemm(shape, p->left, p->rb, 0, p->radius);
    take_sizes(p->right, p->b, p->rb, in_b);
    if (p->ra) {
        ls_dgemm(shape, p->ra, p->right, 1, p->radius);
        take_sizes(p->left, p->a, p->ra, in_a);
    }
    if (!at->typical)
        ls_dgemm(shape, p->left, p->right, 0, p->sizes);
    if (blocks || at->typical) {
        square(p->left, in_a);
        square(p->right, in_b);
        ls_dgemm(shape, p->left, p->right, 0, p->squares);
    }
    if (blocks) {
        add_blocks(p, false, p->trend);
        add_blocks(p, true, p->lanes);
    }
    bool special = false;
    for (int64_t i = 0; i < shape->m * shape->n; i++) {
        const double sizes = at->typical ? p->squares[i] : p->sizes[i];
        const ls_summands terms = {(double)shape->k, p->y[i], sizes, p->squares[i],
                                   blocks ? fmax(p->trend[i], p->lanes[i]) : sizes};
        p->radius[i] += ls_error_of_sum(at, &terms, 2 * terms.count);
        special |= !isfinite(p->y[i]) || isnan(p->radius[i]);
    }
    if (special)
        mend_specials(p);
}

static bool shape_of_product(const ls_shape *a, const ls_shape *b, ls_shape *shape,
                             ls_error *error) {
    const int ndim = a->ndim;
    if (ndim < 2 || b->ndim != ndim || a->lengths[ndim - 1] != b->lengths[ndim - 2] ||
        memcmp(a->lengths, b->lengths, (size_t)(ndim - 2) * sizeof *a->lengths) != 0)
        return ls_fail(error, LS_INVALID, "the shapes are not [..., m, k] and [..., k, n]");
    *shape = *a;
    shape->lengths[ndim - 1] = b->lengths[ndim - 1];
    return true;
}

static bool matmul(const ls_application *at, ls_ball *y, ls_error *error) {
    const ls_ball *a = at->operands[0], *b = at->operands[1];
    ls_shape shape;
    if (!shape_of_product(&a->shape, &b->shape, &shape, error) ||
        !ls_new_ball(y, &shape, true, error))
        return false;
    const int64_t m = shape.lengths[shape.ndim - 2], n = ls_row_length(&shape);
    const int64_t k = ls_row_length(&a->shape);
    double *room = calloc(y->count ? (size_t)(m * k + k * n + 5 * m * n) : 1, sizeof *room);
    if (!room)
        return ls_out_of_memory(error);
    for (int64_t i = 0; i * m * n < y->count; i++) {
        double *sizes = room + m * k + k * n;
        multiply(at, &(product){{m, n, k},
                                a->value + i * m * k,
                                b->value + i * k * n,
                                a->radius ? a->radius + i * m * k : NULL,
                                b->radius ? b->radius + i * k * n : NULL,
                                y->value + i * m * n,
                                y->radius + i * m * n,
                                room,
                                room + m * k,
                                sizes,
                                sizes + m * n,
                                sizes + 2 * m * n,
                                sizes + 3 * m * n,
                                sizes + 4 * m * n});
    }
    free(room);
    return true;
}

static const ls_primitive rows[] = {{"matmul", 2, matmul}};

const ls_primitives ls_product_primitives = {rows, LS_LENGTH(rows)};

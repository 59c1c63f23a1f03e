/* Sums. Their order depends on the shape alone. */
#include "kernels/cpu/real.h"

#include <string.h>

enum {
    LANES = 16,  /* independent partial sums, for the vectoriser */
    CHAIN = 16,  /* terms that are added one after another before halving takes over */
    STRIP = 128, /* columns that are summed together */
};

/* sums[width] = the sum of `rows` rows that lie `stride` apart. Recurses log2(rows) deep. */
static void sum_strip(real *restrict sums, const real *restrict x, int64_t rows, int64_t stride,
                      int64_t width) { // NOLINT(misc-no-recursion)
    if (rows <= CHAIN) {
        memset(sums, 0, (size_t)width * sizeof *sums);
        for (int64_t row = 0; row < rows; row++)
            for (int64_t i = 0; i < width; i++)
                sums[i] += x[row * stride + i];
        return;
    }
    real rest[STRIP];
    const int64_t half = rows / 2;
    sum_strip(sums, x, half, stride, width);
    sum_strip(rest, x + half * stride, rows - half, stride, width);
    for (int64_t i = 0; i < width; i++)
        sums[i] += rest[i];
}

real TYPED(ls_cpu_sum)(const real *x, int64_t n) {
    real lanes[LANES];
    sum_strip(lanes, x, n / LANES, LANES, LANES);
    for (int64_t i = n / LANES * LANES; i < n; i++)
        lanes[i % LANES] += x[i];
    for (int width = LANES / 2; width > 0; width /= 2)
        for (int i = 0; i < width; i++)
            lanes[i] += lanes[i + width];
    return lanes[0];
}

/* y[outer, inner] = the sum of x[outer, n, inner] over its middle axis. */
static void sum_middle(real *y, const real *x, int64_t outer, int64_t n, int64_t inner) {
    const int64_t strips = (inner + STRIP - 1) / STRIP;
    LS_PARALLEL(outer * n * inner)
    for (int64_t index = 0; index < outer * strips; index++) {
        const int64_t slab = index / strips, column = index % strips * STRIP;
        if (inner == 1)
            y[slab] = TYPED(ls_cpu_sum)(x + slab * n, n);
        else
            sum_strip(y + slab * inner + column, n > 0 ? x + slab * n * inner + column : x, n,
                      inner, inner - column < STRIP ? inner - column : STRIP);
    }
}

void TYPED(ls_cpu_sum_rows)(real *sums, const real *x, int64_t rows, int64_t columns) {
    sum_middle(sums, x, 1, rows, columns);
}

static void sum(const ls_cpu_work *work) {
    const ls_type *type = input_type(work, 0);
    const int from = (int)work->call->attrs.ints[0], to = (int)work->call->attrs.ints[1];
    sum_middle(work->out[0], work->in[0], ls_span(type, 0, from), ls_span(type, from, to),
               ls_span(type, to, type->ndim));
}

static void mean(const ls_cpu_work *work) {
    sum(work);
    real *y = work->out[0];
    const real divisor = real_attr(work, 0);
    const int64_t count = ls_elements(output_type(work, 0));
    for (int64_t i = 0; i < count; i++)
        y[i] /= divisor;
}

/* dtable[ids[i] - first] += dy[i], for rising i. */
static void embedding_grad(const ls_cpu_work *work) {
    const real *dy = work->in[0];
    const int64_t *ids = work->in[1], count = ls_elements(input_type(work, 1));
    const row_shape table = rows_of(output_type(work, 0));
    real *dtable = work->out[0];
    memset(dtable, 0, (size_t)(table.rows * table.n) * sizeof *dtable);
    for (int64_t i = 0; i < count; i++) {
        const int64_t row = ls_cpu_local_id(ids[i], work->call->attrs.ints[0], table.rows);
        for (int64_t column = 0; row >= 0 && column < table.n; column++)
            dtable[row * table.n + column] += dy[i * table.n + column];
    }
}

const ls_cpu_op TYPED(ls_cpu_reduce)[] = {
    {"sum", sum},
    {"mean", mean},
    {"embedding_grad", embedding_grad},
    {NULL},
};

/* Sums: short chains, joined pairwise. The order depends on the shape and not on the threads. */
#include "kernels/cpu/real.h"

#include "reference/base/arena.h"
#include "reference/ops/chain.h"

#include <stdlib.h>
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
    if (half * width < LS_CPU_THREADED) {
        sum_strip(sums, x, half, stride, width);
        sum_strip(rest, x + half * stride, rows - half, stride, width);
    } else { /* in a parallel loop, a thread that has finished its own share takes the task */
#pragma omp task
        sum_strip(sums, x, half, stride, width);
        sum_strip(rest, x + half * stride, rows - half, stride, width);
#pragma omp taskwait
    }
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

real TYPED(ls_cpu_threaded_sum)(const real *x, int64_t n) {
    real total = 0;
    sum_middle(&total, x, 1, n, 1);
    return total;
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

/* sums[width] = the sum of the rows of dy that `positions` lists, in chains of the longest length.
 */
// NOLINTNEXTLINE(misc-no-recursion)
static void sum_listed(real *restrict sums, const real *restrict dy, const int64_t *positions,
                       int64_t count, int64_t stride, int64_t width) {
    if (count <= LS_LONGEST_CHAIN) {
        memset(sums, 0, (size_t)width * sizeof *sums);
        for (int64_t use = 0; use < count; use++)
            for (int64_t i = 0; i < width; i++)
                sums[i] += dy[positions[use] * stride + i];
        return;
    }
    real rest[STRIP];
#pragma omp task
    sum_listed(sums, dy, positions, count / 2, stride, width);
    sum_listed(rest, dy, positions + count / 2, count - count / 2, stride, width);
#pragma omp taskwait
    for (int64_t i = 0; i < width; i++)
        sums[i] += rest[i];
}

/* dtable[ids[i] - first] += dy[i], after a counting sort of the positions i by their rows. */
static void embedding_grad(const ls_cpu_work *work) {
    const int64_t *ids = work->in[1], count = ls_elements(input_type(work, 1));
    const int64_t first = work->call->attrs.ints[0];
    const row_shape table = rows_of(output_type(work, 0));
    /* Ids outside the shard count as row -1. Row r ends up at [ends[r], ends[r + 1]). */
    ls_auto_free int64_t *ends = calloc((size_t)(table.rows + 2 + count), sizeof *ends);
    if (!ends) {
        *work->out_of_memory = true;
        return;
    }
    int64_t *positions = ends + table.rows + 2;
    for (int64_t i = 0; i < count; i++)
        ends[ls_cpu_local_id(ids[i], first, table.rows) + 2]++;
    for (int64_t row = 0; row < table.rows; row++)
        ends[row + 1] += ends[row];
    for (int64_t i = 0; i < count; i++)
        positions[ends[ls_cpu_local_id(ids[i], first, table.rows) + 1]++] = i;
    LS_PARALLEL((table.rows + count) * table.n)
    for (int64_t row = 0; row < table.rows; row++)
        for (int64_t column = 0; column < table.n; column += STRIP)
            sum_listed((real *)work->out[0] + row * table.n + column,
                       (const real *)work->in[0] + (count > 0 ? column : 0), positions + ends[row],
                       ends[row + 1] - ends[row], table.n,
                       table.n - column < STRIP ? table.n - column : STRIP);
}

const ls_cpu_op TYPED(ls_cpu_reduce)[] = {
    {"sum", sum},
    {"mean", mean},
    {"embedding_grad", embedding_grad},
    {NULL},
};

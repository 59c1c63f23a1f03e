/* The audit of a matrix product, whose k terms t may be added in any order.
 *
 * An addition errs by at most an ULP of its partial sum, so an element errs by at most 2 k u R if
 * no partial sum passes the reach R. The sum of the terms' sizes is always such a reach, but only
 * an order chosen from the data comes near it, and over long sums it makes the bound outgrow the
 * result. There the terms are cut into 32 blocks, contiguous for a running sum and strided for a
 * sum in lanes, and R = min(sum |t|, sum over blocks of |the block's sum| + 4 ||t||).
 *
 * That is the worst case of each element. The slope of a tile, the mean of got / want over results
 * that do not cancel (|want| >= ||t||), is held to the mean of something smaller: the last
 * rounding, and k u times the largest sum of neighbouring blocks, since rounding to nearest errs by
 * u of a partial sum. A truncating adder errs by 2 u, and gets 2 k u times the mean partial sum,
 * forwards or backwards, where that is more. No term shrinks with the number of elements, so the
 * allowance also holds when equal data make all their errors alike.
 *
 * A scaled product is audited on its factors times their scales. Its narrow adder, if the device
 * declares one, loses under a unit of the largest term or running sum with each term, and two more
 * with each 16 terms. Within one span, neither passes the sum of that span's sizes. */
#include "reference/ops/matmul_error.h"

#include <string.h>

enum {
    LONG_SUM = 2048, /* below this the sum of the sizes is sharp enough, at half the work */
    BLOCKS = 32,
    LONG_SIDE = 256,  /* of a tile that keeps the sums of its blocks */
    SHORT_SIDE = 512, /* of any other */
    PANEL = 512,      /* terms that are loaded at once */
    /* The slope makes up for bounds that rival the results if it is taken over so many of them,
     * and would show an error of one part in so many. */
    SLOPE_RESULTS = 32,
    SLOPE_SHARPNESS = 16,
};

/* A tile's arrays. Those from `squares` on exist for long sums alone. */
typedef struct {
    ls_product_tile tile;
    int64_t count;
    ls_matmul_liberties taken;
    double *a, *b; /* a panel of factors */
    double *y, *sizes, *slack;
    double *squares;
    double *blocks;    /* [BLOCKS, count]: their sums */
    double *in_blocks; /* the sum of the blocks' sizes */
    double *partial;   /* the size of the partial sums, for the slope */
    double *typical;   /* the slack that holds on average, or else `slack` */
    float *room;       /* for ls_add_sizes_and_squares */
} tile_sums;

enum { SHORT_ARRAYS = 3, LONG_ARRAYS = 7 + BLOCKS };

static bool is_long(const ls_kernel *kernel, int64_t k) {
    return k >= LONG_SUM && kernel->compute != LS_F64;
}

static tile_sums lay_out(const ls_task *task, int64_t item) {
    tile_sums sums = {ls_tile_at(task, item)};
    const ls_gemm *shape = &sums.tile.shape;
    const int64_t panel = ls_block_length(shape->k, 0, PANEL);
    sums.count = shape->m * shape->n;
    sums.taken = ls_liberties_of_tile(&sums.tile);
    sums.a = task->scratch;
    sums.b = sums.a + shape->m * panel;
    double *next = sums.b + panel * shape->n;
    double **arrays[] = {&sums.y,         &sums.sizes,   &sums.slack,   &sums.squares,
                         &sums.in_blocks, &sums.partial, &sums.typical, &sums.blocks};
    const bool has_blocks = is_long(task->kernel, shape->k);
    for (int i = 0; i < (has_blocks ? LS_LENGTH(arrays) : SHORT_ARRAYS); i++)
        *arrays[i] = next + i * sums.count;
    sums.room = has_blocks ? (float *)(next + LONG_ARRAYS * sums.count) : NULL;
    return sums;
}

/* Sets `sum` to that of these terms. With `measure`, adds their sizes and squares to those of the
 * terms before them. */
static void add_terms(const tile_sums *sums, ls_term_range terms, double *sum, bool measure) {
    ls_gemm shape = sums->tile.shape;
    for (int64_t done = 0; done == 0 || done < terms.count; done += PANEL) {
        shape.k = ls_block_length(terms.count, done, PANEL);
        const ls_term_range panel = {terms.first + done * terms.step, terms.step, shape.k};
        ls_load_factors(&sums->tile, panel, sums->a, sums->b);
        ls_scale_factors(&sums->tile, panel, sums->a, sums->b);
        ls_dgemm(&shape, sums->a, sums->b, done > 0, sum);
        if (!measure)
            continue;
        if (ls_is_scaled(sums->tile.kernel))
            ls_load_factors(&sums->tile, panel, sums->a, sums->b);
        ls_take_sizes(&sums->tile, &sums->taken, shape.k, sums->a, sums->b);
        ls_scale_factors(&sums->tile, panel, sums->a, sums->b);
        if (sums->squares)
            ls_add_sizes_and_squares(&shape, sums->a, sums->b, sums->room, sums->sizes,
                                     sums->squares);
        else
            ls_dgemm(&shape, sums->a, sums->b, done > 0, sums->sizes);
    }
}

LS_INLINE double larger(double a, double b) {
    return a > b ? a : b;
}

/* Sets y, in_blocks and partial for up to LS_TILE elements, from the sums of contiguous blocks. */
LS_VECTORISED static void walk_blocks(const tile_sums *sums, int64_t first, int64_t count) {
    double y[LS_TILE] = {0}, sizes[LS_TILE] = {0}, above[LS_TILE] = {0}, below[LS_TILE] = {0};
    double before[LS_TILE] = {0}, forwards[LS_TILE] = {0}, backwards[LS_TILE] = {0};
    for (int block = 0; block < BLOCKS; block++) {
        const double *x = sums->blocks + block * sums->count + first;
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            y[i] += x[i];
            sizes[i] += fabs(x[i]);
            above[i] = larger(y[i], above[i]);
            below[i] = larger(-y[i], below[i]);
        }
    }
    for (int block = 0; sums->taken.truncates && block < BLOCKS; block++) {
        const double *x = sums->blocks + block * sums->count + first;
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            backwards[i] += fabs(y[i] - before[i]);
            before[i] += x[i];
            forwards[i] += fabs(before[i]);
        }
    }
    for (int64_t i = 0; i < count; i++) {
        sums->y[first + i] = y[i];
        sums->in_blocks[first + i] = sizes[i];
        sums->partial[first + i] =
            larger(above[i] + below[i], 2 * larger(forwards[i], backwards[i]) / BLOCKS);
    }
}

static void add_contiguous_blocks(const tile_sums *sums) {
    const int64_t k = sums->tile.shape.k;
    for (int64_t i = 0; i < sums->count; i++)
        sums->sizes[i] = sums->squares[i] = 0;
    for (int block = 0; block < BLOCKS; block++) {
        const int64_t first = k * block / BLOCKS, end = k * (block + 1) / BLOCKS;
        add_terms(sums, (ls_term_range){first, 1, end - first}, sums->blocks + block * sums->count,
                  true);
    }
    for (int64_t first = 0; first < sums->count; first += LS_TILE)
        walk_blocks(sums, first, ls_block_length(sums->count, first, LS_TILE));
}

/* Of two or more lanes, each takes at most half of the additions, with partial sums that are on
 * average half of its total. */
static void allow_for_lanes(const tile_sums *sums) {
    double *lane = sums->blocks, *in_lanes = lane + sums->count;
    memset(in_lanes, 0, (size_t)sums->count * sizeof *in_lanes);
    for (int block = 0; block < BLOCKS; block++) {
        const int64_t count = ls_blocks(sums->tile.shape.k - block, BLOCKS);
        add_terms(sums, (ls_term_range){block, BLOCKS, count}, lane, false);
        for (int64_t i = 0; i < sums->count; i++)
            in_lanes[i] += fabs(lane[i]);
    }
    for (int64_t i = 0; i < sums->count; i++) {
        sums->in_blocks[i] = larger(sums->in_blocks[i], in_lanes[i]);
        sums->partial[i] = larger(sums->partial[i], in_lanes[i] / (sums->taken.truncates ? 2 : 4));
    }
}

/* Sets the slacks. Returns how many of them rival their results. */
static int64_t set_slack(const tile_sums *sums) {
    const ls_kernel *kernel = sums->tile.kernel;
    const ls_matmul_liberties *taken = &sums->taken;
    const ls_dtype dtype = kernel->outputs[0].type.dtype;
    const double k = (double)sums->tile.shape.k, of_sums = (k + taken->scalings) * kernel->unit;
    const double of_adder = 1.125 * taken->adder_span * taken->adder_unit;
    const double half_unit = ls_unit_roundoff(dtype) * (taken->truncates ? 2 : 1);
    const double of_half_sums = ls_roundings_of(kernel, taken->half_roundings, half_unit);
    const double of_terms = taken->tf32 ? 0x1p-9 + 0x1p-20 : 0, least_norm = 1 / sqrt(k);
    const double half_underflow =
        kernel->liberties.flushes_subnormals ? ls_smallest_normal(dtype) : ls_ulp(dtype, 0);
    const double absolute =
        (2 * k + taken->magnified) * kernel->underflow + taken->half_roundings * half_underflow;
    int64_t n_inconclusive = 0;
    for (int64_t i = 0; i < sums->count; i++) {
        const double y = sums->y[i], sizes = sums->sizes[i];
        const double norm = sums->squares ? sqrt(sums->squares[i]) : sizes * least_norm;
        const double reach = sums->squares ? fmin(sizes, sums->in_blocks[i] + 4 * norm) : sizes;
        const double of_liberties = of_half_sums * reach + of_terms * sizes +
                                    of_adder * (taken->adder_span < k ? sizes : reach);
        const double slack = 2 * of_sums * reach + of_liberties;
        sums->slack[i] = ls_unless_product_overflows(kernel, taken, slack + absolute, y, sizes);
        n_inconclusive += ls_rivals(slack, y, norm);
        if (sums->squares)
            sums->typical[i] = of_sums * sums->partial[i] + of_liberties + absolute;
    }
    return n_inconclusive;
}

typedef struct {
    int64_t count;           /* of the results that it is taken over */
    double shift, allowance; /* their sums of got / want - 1, and of its bound */
    bool has_outlier;        /* some element is out of its own bound */
} slope;

/* Results that take no part get their own slack as the typical one. */
static slope measure_slope(const tile_sums *sums) {
    const ls_tensor *output = &sums->tile.kernel->outputs[0];
    const ls_format format = ls_format_of(output->type.dtype);
    const double least = 2 * ls_smallest_normal(output->type.dtype);
    const int64_t n = sums->tile.shape.n;
    slope found = {0};
    for (int64_t row = 0; row < sums->tile.shape.m; row++) {
        double got[LONG_SIDE];
        ls_decode(got, ls_address(output, ls_tile_row_start(&sums->tile, row)), output->type.dtype,
                  n);
        for (int64_t column = 0, i = row * n; column < n; column++, i++) {
            const double y = sums->y[i], rounding = ls_last_rounding(format, got[column], y);
            const double error = got[column] - y, slack = sums->slack[i];
            const bool is_within = isfinite(error) && fabs(error) <= fabs(slack) + rounding;
            found.has_outlier |= isfinite(y) && !is_within;
            if (!is_within || slack < 0 || fabs(y) < least || !(y * y >= sums->squares[i])) {
                sums->typical[i] = slack;
                continue;
            }
            sums->typical[i] = fmin(sums->typical[i], slack);
            found.count++;
            found.shift += error / y;
            found.allowance += (sums->typical[i] + rounding) / fabs(y);
        }
    }
    return found;
}

/* A slope that is too far from 1 is blamed on the elements that pass their typical slack, of which
 * there must then be some. Lanes can only widen the bounds, so they wait until they are needed. */
static void audit_long_sums(ls_task *task, const tile_sums *sums) {
    const ls_kernel *kernel = task->kernel;
    add_contiguous_blocks(sums);
    int64_t n_inconclusive = set_slack(sums);
    slope found = measure_slope(sums);
    if (kernel->least || found.has_outlier || fabs(found.shift) > found.allowance) {
        allow_for_lanes(sums);
        n_inconclusive = set_slack(sums);
        found = measure_slope(sums);
    }
    const double share = found.count > 0 ? fabs(found.shift) / found.allowance : 0;
    task->tally.slope_share = fmax(task->tally.slope_share, share);
    ls_store_tile(task, &sums->tile, sums->y, share > 1 ? sums->typical : sums->slack);
    const int64_t n = sums->tile.shape.n;
    for (int64_t row = 0; kernel->least && share > 1 && row < sums->tile.shape.m; row++)
        ls_note_range(kernel, ls_tile_row_start(&sums->tile, row), n, sums->y + row * n,
                      sums->slack + row * n);
    if (found.count < SLOPE_RESULTS || found.allowance * SLOPE_SHARPNESS > (double)found.count)
        task->tally.n_inconclusive += n_inconclusive;
}

static void audit_tile(ls_task *task, int64_t item) {
    const tile_sums sums = lay_out(task, item);
    if (sums.squares) {
        audit_long_sums(task, &sums);
        return;
    }
    add_terms(&sums, (ls_term_range){0, 1, sums.tile.shape.k}, sums.y, true);
    task->tally.n_inconclusive += set_slack(&sums);
    ls_store_tile(task, &sums.tile, sums.y, sums.slack);
}

bool ls_audit_product(ls_kernel *kernel, ls_tiled_product *product, ls_error *error) {
    const bool has_blocks = is_long(kernel, product->shape.k);
    const int64_t side = has_blocks ? LONG_SIDE : SHORT_SIDE;
    ls_cut_product(product, side, side);
    const int64_t rows = product->tile_rows, columns = product->tile_columns;
    const int64_t panel = (rows + columns) * ls_block_length(product->shape.k, 0, PANEL);
    const int64_t scratch = has_blocks ? 2 * panel + (LONG_ARRAYS + 1) * rows * columns
                                       : panel + SHORT_ARRAYS * rows * columns;
    return ls_run_product(kernel, product, audit_tile, scratch, error);
}

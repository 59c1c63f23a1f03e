#include "reference/ops/terms.h"

#include <stdlib.h>

enum { PARTS = 32, LEAST_PART = 64 }; /* for threads to share: how many, and of how many tiles */

double ls_fixed_sum(const double *x, int64_t stride, int64_t count) {
    /* Four running sums, so that an addition need not wait for the one before. */
    double lanes[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        lanes[0] += x[i * stride];
        lanes[1] += x[(i + 1) * stride];
        lanes[2] += x[(i + 2) * stride];
        lanes[3] += x[(i + 3) * stride];
    }
    for (; i < count; i++)
        lanes[0] += x[i * stride];
    return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
}

void ls_add_terms(const ls_kernel *kernel, ls_terms *terms, const double *x, int64_t stride,
                  int64_t count) {
    for (int64_t i = 0, before = (int64_t)terms->count; terms->has_trend && i < count; i++)
        ls_add_to_trend(terms, (uint64_t)(before + i), x[i * stride]);
    terms->count += (double)count;
    terms->sum += ls_fixed_sum(x, stride, count);
    if (!kernel->wants_slack)
        return;
    double sizes = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        double size = isfinite(x[i * stride]) ? fabs(x[i * stride]) : 0;
        sizes += size;
        squares += size * size;
    }
    terms->sizes += sizes;
    terms->squares += squares;
    for (int64_t i = 0; !isfinite(terms->sum) && i < count; i++)
        terms->has_infinity |= isinf(x[i * stride]) != 0;
}

void ls_join_terms(ls_terms *terms, const ls_terms *next) {
    terms->count += next->count;
    terms->sum += next->sum;
    terms->sizes += next->sizes;
    terms->squares += next->squares;
    terms->has_infinity |= next->has_infinity;
    if (!terms->has_trend)
        return;
    terms->run += next->run;
    terms->in_runs += next->in_runs;
    for (int lane = 0; lane < LS_LANES; lane++)
        terms->lanes[lane] += next->lanes[lane];
}

typedef struct {
    int n_inputs;
    ls_formula *formula;
    int64_t count, tiles_in_part;
    double *tile_sums;
    ls_terms parts[PARTS];
} summation;

static void sum_tiles(ls_task *task, int64_t part) {
    summation *all = task->context;
    ls_terms *terms = &all->parts[part];
    const int64_t from = part * all->tiles_in_part;
    const int64_t tiles = ls_block_length(ls_blocks(all->count, LS_TILE), from, all->tiles_in_part);
    ls_start_terms(task->kernel, terms, all->count);
    for (int64_t index = from; index < from + tiles; index++) {
        ls_tile tile;
        tile.count = ls_block_length(all->count, index * LS_TILE, LS_TILE);
        for (int input = 0; input < all->n_inputs; input++)
            ls_load(task->kernel, input, index * LS_TILE, tile.count, tile.x[input]);
        all->formula(task->kernel, &tile);
        terms->sum = 0;
        ls_add_terms(task->kernel, terms, tile.y, 1, tile.count);
        all->tile_sums[index] = terms->sum;
    }
}

/* The tiles' sums are added from left to right, whichever threads made them. */
bool ls_sum_of(ls_kernel *kernel, int n_inputs, ls_formula *formula, ls_terms *terms,
               ls_error *error) {
    summation all = {n_inputs, formula, ls_elements(&kernel->inputs[0].type)};
    const int64_t tiles = ls_blocks(all.count, LS_TILE), share = ls_blocks(tiles, PARTS);
    all.tiles_in_part = share > LEAST_PART ? share : LEAST_PART;
    all.tile_sums = calloc((size_t)tiles + 1, sizeof *all.tile_sums);
    ls_start_terms(kernel, terms, all.count);
    if (!all.tile_sums)
        return ls_out_of_memory(error);
    const ls_loop loop = {sum_tiles, ls_blocks(tiles, all.tiles_in_part),
                          all.tiles_in_part * LS_TILE, .context = &all};
    const bool ok = ls_run_loop(kernel, &loop, error);
    for (int64_t part = 0; part < loop.items; part++)
        ls_join_terms(terms, &all.parts[part]);
    terms->sum = 0;
    for (int64_t index = 0; index < tiles; index++)
        terms->sum += all.tile_sums[index];
    free(all.tile_sums);
    return ok;
}

/* What D u is multiplied by, for a long sum. */
static double reach_of_chains(const ls_terms *terms, double depth) {
    double in_lanes = 0;
    for (int lane = 0; lane < LS_LANES; lane++)
        in_lanes += fabs(terms->lanes[lane]);
    const double trend = fmax(terms->in_runs + fabs(terms->run), in_lanes);
    return fmin(terms->sizes, trend + sqrt(terms->count / depth * terms->squares));
}

double ls_sum_error(const ls_kernel *kernel, const ls_terms *terms, int roundings) {
    const double depth = ls_additions(kernel, terms->count);
    const double error = ls_roundings(kernel, depth + roundings);
    if (kernel->mode != LS_AUDIT) /* partial sums walk at random about a line to the total */
        return fmax(error * sqrt(terms->sum * terms->sum + terms->squares),
                    ls_drift(kernel, ls_like_terms(terms->sum, terms->squares)) * fabs(terms->sum));
    if (!terms->has_trend)
        return error * terms->sizes;
    return error * reach_of_chains(terms, depth) + ls_roundings(kernel, roundings) * terms->sizes;
}

double ls_sum_slack(const ls_kernel *kernel, const ls_terms *terms, int roundings) {
    return ls_sum_error(kernel, terms, roundings) + terms->count * kernel->underflow;
}

double ls_quotient_slack(const ls_kernel *kernel, const ls_terms *terms, int roundings,
                         double divisor) {
    double slack = ls_sum_slack(kernel, terms, roundings);
    double sizes = roundings > 0 ? ls_reach_of_products(kernel, terms) : terms->sizes;
    if (divisor == 1)
        return ls_unless_overflow(kernel, slack, sizes + slack);
    /* The divisor, its reciprocal and the product may each be rounded. */
    double reach = ls_reach(sizes + slack) * ls_reach(1 / divisor);
    slack += ls_roundings(kernel, 3) * (fabs(terms->sum) + slack);
    return ls_product_slack(kernel, slack / fabs(divisor), reach);
}

/* The values of attention and of its gradients, a tile of queries at a time, so that scratch grows
 * with the number of keys and not with its square. attention_tile.c has the method of the bounds.
 */
#include "reference/ops/attention_kernels.h"

#include "reference/number/functions.h"
#include "reference/ops/attention_tile.h"
#include "reference/ops/exponentials.h"
#include "reference/ops/terms.h"

#include <string.h>

enum { Q, K, V, OUT, LSE, DY };

typedef struct {
    ls_factor k, v;
} kv_head;

/* `head` is counted through the whole batch. */
static kv_head load_kv_head(const ls_kernel *kernel, const ls_attention *shape, int64_t head,
                            double **room) {
    const int64_t in_k = shape->keys * shape->size, in_v = shape->keys * shape->value_size;
    kv_head loaded;
    loaded.k = ls_new_factor(room, in_k);
    loaded.v = ls_new_factor(room, in_v);
    ls_load_factor(kernel, K, head * in_k, in_k, &loaded.k);
    ls_load_factor(kernel, V, head * in_v, in_v, &loaded.v);
    return loaded;
}

static ls_factor load_rows(const ls_score_tile *tile, int input, int64_t width, double **room) {
    ls_factor x = ls_new_factor(room, tile->rows * width);
    ls_load_factor(tile->kernel, input, (tile->head * tile->shape->queries + tile->first) * width,
                   tile->rows * width, &x);
    return x;
}

static ls_score_tile score_tile(const ls_task *task, int64_t head, int64_t first, double **room) {
    const ls_attention *shape = task->context;
    double *x = ls_take(room, 2 * shape->tile_rows * shape->keys);
    return ls_score_tile_at(task->kernel, shape, head, first, x,
                            x + shape->tile_rows * shape->keys);
}

/* Doubles that either kernel needs. */
static int64_t scratch_for(const ls_attention *shape) {
    const int64_t rows = shape->tile_rows, widths = shape->size + shape->value_size;
    return (LS_FACTOR_ARRAYS + LS_SUM_ARRAYS) * (shape->keys + 2 * rows) * widths +
           (4 * rows + 1) * shape->keys;
}

typedef struct {
    double lse, lse_slack;
    double sum_error; /* relative, of the sum that divides the row */
} softmax_row;

/* Turns a row of scores into probabilities. One that sees no key keeps its zeros. */
static softmax_row normalise(ls_score_tile *tile, int64_t row, double *line) {
    const ls_kernel *kernel = tile->kernel;
    const int64_t n = tile->keys;
    double *p = tile->x + row * n, *error = tile->error + row * n;
    ls_exponentials all = {ls_finite_shift(p, n)};
    ls_exponentiate_scores(tile, row, all.shift, line);
    all.sum = ls_fixed_sum(p, 1, n);
    if (all.sum == 0)
        return (softmax_row){-INFINITY};
    ls_log(&all.log_sum, &all.sum, 1);
    for (int64_t j = 0; j < n; j++)
        p[j] /= all.sum;
    softmax_row result = {all.shift + all.log_sum};
    if (!kernel->wants_slack || !isfinite(all.sum))
        return result;

    const double rescaling = ls_rescaling_error(kernel, n);
    double moved = 0;
    for (int64_t j = 0; j < n; j++) {
        error[j] = error[j] / all.sum * (1 + rescaling) + p[j] * rescaling;
        moved += kernel->mode == LS_AUDIT ? error[j] : error[j] * error[j];
    }
    result.sum_error =
        (kernel->mode == LS_AUDIT ? moved : sqrt(moved)) + ls_exp_sum_error(kernel, n);
    result.lse_slack = result.sum_error * (1 + 2 * result.sum_error) +
                       kernel->function_error * fabs(all.log_sum) +
                       ls_roundings(kernel, 4) * (fabs(all.shift) + fabs(all.log_sum));
    return result;
}

/* o = sum(e * v) / sum(e), so an error in the divisor moves o by a share of itself. Where rounding
 * the scores can halve the divisor, all that is left is that o is an average of rows of v. */
static void store_row(ls_task *task, const ls_score_tile *tile, int64_t row, softmax_row softmax,
                      double largest_v, ls_weighted_sums *sums) {
    const int64_t width = tile->shape->value_size;
    const bool lost = !(softmax.sum_error < 0.5);
    for (int64_t i = row * width; i < (row + 1) * width; i++)
        sums->errors[i] = lost ? (2 + 0x1p-6) * largest_v
                               : (sums->errors[i] + softmax.sum_error * fabs(sums->values[i])) /
                                     (1 - softmax.sum_error);
    task->tally.n_inconclusive += lost ? width : 0;
    const bool audits = task->kernel->mode == LS_AUDIT;
    const double slack = sums->unbounded || (lost && audits) ? LS_UNBOUNDED
                         : lost                              ? 1
                         : tile->has_special                 ? ls_may_overflow(softmax.lse_slack)
                                                             : softmax.lse_slack;
    ls_store(task, 1, tile->head * tile->shape->queries + tile->first + row, 1, &softmax.lse,
             &slack);
}

static void attend(ls_task *task, int64_t item) {
    const ls_attention *shape = task->context;
    const int64_t tiles = ls_blocks(shape->queries, shape->tile_rows), head = item / tiles;
    double *room = task->scratch, *line = ls_take(&room, shape->keys);
    const kv_head kv =
        load_kv_head(task->kernel, shape, head / (shape->heads / shape->kv_heads), &room);
    ls_score_tile tile = score_tile(task, head, item % tiles * shape->tile_rows, &room);
    const ls_factor q = load_rows(&tile, Q, shape->size, &room);
    ls_score(&tile, &q, &kv.k, line);
    softmax_row rows[LS_ATTENTION_ROWS];
    for (int64_t row = 0; row < tile.rows; row++)
        rows[row] = normalise(&tile, row, line);

    ls_weighted_sums out = ls_new_sums(&room, tile.rows * shape->value_size, tile.keys, 1);
    ls_add_weighted(task, &tile, (ls_gemm){tile.rows, shape->value_size, tile.keys}, tile.x,
                    tile.error, &kv.v, &out);
    ls_finish_sums(task->kernel, &out);
    for (int64_t row = 0; row < tile.rows; row++)
        store_row(task, &tile, row, rows[row], kv.v.largest, &out);
    ls_store_sums(task, 0, (head * shape->queries + tile.first) * shape->value_size, &out);
}

bool ls_attention_kernel(ls_kernel *kernel, ls_error *error) {
    ls_attention shape = ls_attention_of(kernel);
    const int64_t tiles = shape.queries ? ls_blocks(shape.queries, shape.tile_rows) : 0;
    const ls_loop loop = {attend, shape.batch * shape.heads * tiles,
                          shape.tile_rows * shape.keys * (1 + shape.size / 8), scratch_for(&shape),
                          &shape};
    return ls_run_loop(kernel, &loop, error);
}

static ls_factor row_of(const ls_factor *x, int64_t first) {
    return (ls_factor){x->values + first, x->sizes + first, x->squares + first, x->largest,
                       x->all_finite};
}

/* Turns the tile's scores into p, and sets ds = p * (dy v^T - sum(dy * o)) and its error. */
static void differentiate(ls_score_tile *tile, const ls_factor *v, const ls_factor *o,
                          const ls_factor *dy, double *ds, double *error, double *line) {
    const ls_kernel *kernel = tile->kernel;
    const int64_t n = tile->keys, width = tile->shape->value_size;
    const double unit = ls_roundings(kernel, 3);
    ls_dot_rows(kernel, (ls_gemm){tile->rows, n, width}, dy, v, ds, error);
    tile->has_special |= !v->all_finite || !o->all_finite || !dy->all_finite;
    tile->overflows |= ls_overflows(kernel, 4 * (double)width * ls_reach(dy->largest) *
                                                ls_reach(fmax(v->largest, o->largest)) *
                                                ls_reach(tile->shape->scale));
    for (int64_t row = 0; row < tile->rows; row++) {
        const double lse =
            ls_load_one(kernel, LSE, tile->head * tile->shape->queries + tile->first + row);
        ls_exponentiate_scores(tile, row, lse == -INFINITY ? INFINITY : lse, line);
        const ls_factor upstream = row_of(dy, row * width), result = row_of(o, row * width);
        double along, along_error = 0;
        ls_dot_rows(kernel, (ls_gemm){1, 1, width}, &upstream, &result, &along, &along_error);
        for (int64_t i = row * n; i < (row + 1) * n; i++) {
            const double p = tile->x[i], difference = ds[i] - along;
            ds[i] = p == 0 ? 0 : p * difference;
            if (!kernel->wants_slack)
                continue;
            const double size = isfinite(difference) ? fabs(difference) : 0;
            const double moved = error[i] + along_error + unit * size, of_p = tile->error[i];
            error[i] = of_p * (size + moved) + p * moved + (of_p > 0 ? kernel->underflow : 0);
            tile->overflows |=
                !tile->has_special && ls_overflows(kernel, (p + of_p) * ls_reach(size));
        }
    }
}

static void store_mask_gradient(ls_task *task, const ls_score_tile *tile, const double *ds,
                                double *error, double *line) {
    const int64_t keys = tile->shape->keys, n = tile->keys;
    const bool tf32 = task->kernel->liberties.tf32;
    for (int64_t row = 0; row < tile->rows; row++) {
        const int64_t first = (tile->head * tile->shape->queries + tile->first + row) * keys;
        for (int64_t i = row * n; task->kernel->wants_slack && i < (row + 1) * n; i++)
            error[i] = tile->overflows || (tile->has_special && tf32) ? LS_UNBOUNDED
                       : tile->has_special                            ? ls_may_overflow(error[i])
                                                                      : error[i];
        ls_store(task, 0, first, n, ds + row * n, error + row * n);
        const double zero = 0;
        line[0] = tile->has_special || tile->overflows ? ls_may_overflow(0) : 0;
        for (int64_t j = n; j < keys; j++)
            ls_store(task, 0, first + j, 1, &zero, line);
    }
}

/* Stores a tile's dq, and adds its part to dk and dv. `room` is its own to use up. */
static void pass_back(ls_task *task, const kv_head *kv, int64_t head, int64_t first,
                      ls_weighted_sums *dk, ls_weighted_sums *dv, double *room) {
    const ls_attention *shape = task->context;
    double *line = ls_take(&room, shape->keys);
    ls_score_tile tile = score_tile(task, head, first, &room);
    const int64_t rows = tile.rows, keys = tile.keys;
    const ls_factor q = load_rows(&tile, Q, shape->size, &room);
    const ls_factor o = load_rows(&tile, OUT, shape->value_size, &room);
    const ls_factor dy = load_rows(&tile, DY, shape->value_size, &room);
    double *ds = ls_take(&room, rows * keys), *error = ls_take(&room, rows * keys);
    ls_score(&tile, &q, &kv->k, line);
    differentiate(&tile, &kv->v, &o, &dy, ds, error, line);
    if (task->kernel->n_outputs == 1) {
        store_mask_gradient(task, &tile, ds, error, line);
        return;
    }
    ls_add_weighted(task, &tile, (ls_gemm){keys, shape->value_size, rows, true}, tile.x, tile.error,
                    &dy, dv);
    if (task->kernel->wants_slack)
        memcpy(tile.error, error, (size_t)(rows * keys) * sizeof *error);
    ls_add_weighted(task, &tile, (ls_gemm){keys, shape->size, rows, true}, ds, tile.error, &q, dk);
    ls_weighted_sums dq = ls_new_sums(&room, rows * shape->size, keys, shape->scale);
    ls_add_weighted(task, &tile, (ls_gemm){rows, shape->size, keys}, ds, error, &kv->k, &dq);
    ls_finish_sums(task->kernel, &dq);
    ls_store_sums(task, 0, (head * shape->queries + first) * shape->size, &dq);
}

/* One head of k and v, and all the queries that read it. */
static void pass_back_group(ls_task *task, int64_t item) {
    const ls_attention *shape = task->context;
    const int64_t group = shape->heads / shape->kv_heads, terms = group * shape->queries;
    double *room = task->scratch;
    const kv_head kv = load_kv_head(task->kernel, shape, item, &room);
    ls_weighted_sums dk = ls_new_sums(&room, shape->keys * shape->size, terms, shape->scale);
    ls_weighted_sums dv = ls_new_sums(&room, shape->keys * shape->value_size, terms, 1);
    for (int64_t head = item * group; head < (item + 1) * group; head++)
        for (int64_t first = 0; first < shape->queries; first += shape->tile_rows)
            pass_back(task, &kv, head, first, &dk, &dv, room);
    if (task->kernel->n_outputs == 1)
        return;
    ls_finish_sums(task->kernel, &dk);
    ls_finish_sums(task->kernel, &dv);
    ls_store_sums(task, 1, item * dk.count, &dk);
    ls_store_sums(task, 2, item * dv.count, &dv);
}

bool ls_attention_grad_kernel(ls_kernel *kernel, ls_error *error) {
    ls_attention shape = ls_attention_of(kernel);
    const ls_loop loop = {pass_back_group, shape.batch * shape.kv_heads,
                          shape.queries * shape.keys * (1 + shape.size / 4), scratch_for(&shape),
                          &shape};
    return ls_run_loop(kernel, &loop, error);
}

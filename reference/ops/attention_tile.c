/* The error that fused attention may make. By its definition a device keeps scores, log-sum-exp and
 * all sums in the compute type, and rounds only the weights of each matrix product (probabilities,
 * or their gradients) to the tensors' type. So every result is a sum of w * x, where x is exact and
 * w has a known error: its score's, carried through exp, and then one rounding. A sum is off by at
 * most the sum of error(w) * |x|, with the additions' own roundings counted into error(w). That is
 * one more matrix product, of errors and sizes. For LS_PERTURBED the same product of squares gives
 * the usual error. Nothing here depends on how a device cuts its tiles. */
#include "reference/ops/attention_tile.h"

#include "reference/number/functions.h"
#include "reference/ops/rules.h"
#include "reference/ops/terms.h"

#include <string.h>

enum { LANES = 8, SHORTEST_BLOCK = 16 }; /* the second in keys, between two rescalings */

ls_attention ls_attention_of(const ls_kernel *kernel) {
    const int64_t *q = kernel->inputs[0].type.shape, *v = kernel->inputs[2].type.shape;
    return (ls_attention){.batch = q[0],
                          .heads = q[1],
                          .kv_heads = v[1],
                          .queries = q[2],
                          .keys = v[2],
                          .size = q[3],
                          .value_size = v[3],
                          .tile_rows = ls_block_length(q[2], 0, LS_ATTENTION_ROWS),
                          .causal = kernel->attrs->ints[0],
                          .scale = ls_real_attr(kernel, 0),
                          .mask = kernel->n_inputs % 3 ? kernel->n_inputs - 1 : -1};
}

static ls_dtype stored_dtype(const ls_kernel *kernel) {
    return kernel->outputs[0].type.dtype;
}

/* The relative error of cutting both factors of a product to TF32. */
static double tf32_error(const ls_kernel *kernel) {
    if (!kernel->liberties.tf32 || stored_dtype(kernel) != LS_F32)
        return 0;
    return kernel->mode == LS_AUDIT ? 0x1p-9 + 0x1p-20 : 0x1p-10;
}

static bool truncates(const ls_kernel *kernel) {
    return kernel->liberties.truncating_matmul && kernel->compute != LS_F64;
}

/* Tensor cores align a subnormal, and TF32 cuts it, as if it were the smallest normal number. */
static double least_size(const ls_kernel *kernel) {
    return truncates(kernel) || tf32_error(kernel) > 0 ? ls_smallest_normal(stored_dtype(kernel))
                                                       : 0;
}

/* The error of a matrix product with `count` terms, relative to each term. */
static double term_error(const ls_kernel *kernel, int64_t count) {
    return ls_roundings(kernel, 2 * ls_additions(kernel, (double)count) + 6) + tf32_error(kernel);
}

/* LS_PERTURBED: the part of that error that follows the sum, since all of it is toward zero. */
static double drift(const ls_kernel *kernel, int64_t count) {
    if (kernel->mode != LS_PERTURBED)
        return 0;
    return (truncates(kernel) ? (double)count * kernel->unit / 2 : 0) + tf32_error(kernel);
}

double ls_rescaling_error(const ls_kernel *kernel, int64_t count) {
    const double blocks = ls_additions(kernel, (double)count) / SHORTEST_BLOCK;
    return ls_roundings_of(kernel, 1 + floor(blocks), kernel->function_error + kernel->unit);
}

LS_VECTORISED static void dot_rows_in_order(const ls_gemm *shape, const double *a, const double *b,
                                            double *c) {
    for (int64_t i = 0; i < shape->m; i++) {
        for (int64_t j = 0; j < shape->n; j++) {
            const double *x = a + i * shape->k, *y = b + j * shape->k;
            double lanes[LANES] = {0}, sum = 0;
            int64_t at = 0;
            for (; at + LANES <= shape->k; at += LANES)
#pragma omp simd
                for (int lane = 0; lane < LANES; lane++)
                    lanes[lane] += x[at + lane] * y[at + lane];
            for (; at < shape->k; at++)
                sum += x[at] * y[at];
            c[i * shape->n + j] = sum + (((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) +
                                         ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7])));
        }
    }
}

/* A weight of 0 leaves its row out, even one that holds an infinity. */
LS_VECTORISED static void add_rows_in_order(const ls_gemm *shape, const double *weights,
                                            const double *x, double *sums) {
    for (int64_t i = 0; i < shape->m; i++) {
        for (int64_t at = 0; at < shape->k; at++) {
            const double w = weights[shape->transpose_a ? at * shape->m + i : i * shape->k + at];
            if (w == 0)
                continue;
#pragma omp simd
            for (int64_t j = 0; j < shape->n; j++)
                sums[i * shape->n + j] += w * x[at * shape->n + j];
        }
    }
}

/* Sets c to a b^T, or adds a b to it. BLAS's last bits vary, so only the audit may use it. */
static void multiply(const ls_kernel *kernel, const ls_gemm *shape, const double *a,
                     const double *b, bool finite, double *c) {
    if (kernel->mode == LS_AUDIT && finite && shape->m * shape->n * shape->k > LS_TILE)
        ls_dgemm(shape, a, b, !shape->transpose_b, c);
    else if (shape->transpose_b)
        dot_rows_in_order(shape, a, b, c);
    else
        add_rows_in_order(shape, a, b, c);
}

ls_factor ls_new_factor(double **room, int64_t count) {
    double *arrays = ls_take(room, LS_FACTOR_ARRAYS * count);
    return (ls_factor){arrays, arrays + count, arrays + 2 * count};
}

void ls_load_factor(const ls_kernel *kernel, int input, int64_t first, int64_t count,
                    ls_factor *x) {
    const double least = least_size(kernel);
    ls_load(kernel, input, first, count, x->values);
    x->largest = ls_largest_finite_size(x->values, count);
    x->all_finite = true;
    for (int64_t i = 0; kernel->wants_slack && i < count; i++) {
        const double size = isfinite(x->values[i]) ? fabs(x->values[i]) : 0;
        x->all_finite &= isfinite(x->values[i]) != 0;
        x->sizes[i] = size > 0 && size < least ? least : size;
        x->squares[i] = size * size;
    }
}

/* What the errors of weights, or the sizes of another factor, are multiplied by. */
static const double *measure(const ls_kernel *kernel, const ls_factor *x) {
    return kernel->mode == LS_AUDIT ? x->sizes : x->squares;
}

void ls_dot_rows(const ls_kernel *kernel, ls_gemm shape, const ls_factor *a, const ls_factor *b,
                 double *dots, double *error) {
    shape.transpose_b = true;
    multiply(kernel, &shape, a->values, b->values, a->all_finite && b->all_finite, dots);
    if (!kernel->wants_slack)
        return;
    multiply(kernel, &shape, measure(kernel, a), measure(kernel, b), true, error);
    const double relative = term_error(kernel, shape.k), along = drift(kernel, shape.k);
    const double lost = 2 * (double)shape.k * kernel->underflow;
    for (int64_t i = 0; i < shape.m * shape.n; i++) {
        const double dot = isfinite(dots[i]) ? dots[i] : 0;
        const double terms = kernel->mode == LS_AUDIT ? error[i] : sqrt(error[i] + dot * dot);
        error[i] = relative * terms + along * fabs(dot) + lost;
    }
}

ls_score_tile ls_score_tile_at(const ls_kernel *kernel, const ls_attention *shape, int64_t head,
                               int64_t first, double *x, double *error) {
    const int64_t rows = ls_block_length(shape->queries, first, shape->tile_rows);
    const int64_t keys = shape->causal && first + rows < shape->keys ? first + rows : shape->keys;
    return (ls_score_tile){kernel, shape, head, first, rows, keys, x, error};
}

/* What the mask adds to the scores of a query: 0 or -inf, if it holds integers. */
static void load_mask(const ls_score_tile *tile, int64_t query, double *added) {
    const ls_attention *shape = tile->shape;
    const ls_type *mask = &tile->kernel->inputs[shape->mask].type;
    const ls_type pairs = {mask->dtype, 4, {shape->batch, shape->heads, shape->queries, 1}};
    ls_type starts = *mask;
    const int64_t length = mask->ndim ? ls_row_length(mask) : 1;
    starts.shape[mask->ndim ? mask->ndim - 1 : 0] = 1;
    const int64_t row = ls_broadcast_index(&starts, &pairs, tile->head * shape->queries + query);
    ls_load_strided(tile->kernel, shape->mask, row * length, length != 1, tile->keys, added);
    for (int64_t j = 0; !ls_is_float(mask->dtype) && j < tile->keys; j++)
        added[j] = added[j] != 0 ? 0 : -INFINITY;
}

/* A device may fold the scale, and log2(e), into either factor or into the argument of exp. */
void ls_score(ls_score_tile *tile, const ls_factor *q, const ls_factor *k, double *line) {
    const ls_kernel *kernel = tile->kernel;
    const ls_attention *shape = tile->shape;
    const double size = (double)shape->size, unit = ls_roundings(kernel, 4);
    const double lost = size * kernel->underflow * (2 + q->largest + k->largest);
    ls_dot_rows(kernel, (ls_gemm){tile->rows, tile->keys, shape->size}, q, k, tile->x, tile->error);
    tile->has_special |= !q->all_finite || !k->all_finite;
    tile->overflows |= ls_overflows(kernel, 2 * size * ls_reach(shape->scale) *
                                                ls_reach(q->largest) * ls_reach(k->largest));
    memset(line, 0, (size_t)tile->keys * sizeof *line);
    for (int64_t row = 0; row < tile->rows; row++) {
        double *x = tile->x + row * tile->keys, *error = tile->error + row * tile->keys;
        const int64_t last = shape->causal ? tile->first + row : tile->keys;
        if (shape->mask >= 0)
            load_mask(tile, tile->first + row, line);
        for (int64_t j = 0; j < tile->keys; j++) {
            x[j] = j > last || line[j] == -INFINITY ? -INFINITY : shape->scale * x[j] + line[j];
            tile->has_special |= !(x[j] < INFINITY);
            if (kernel->wants_slack)
                error[j] = !isfinite(x[j]) ? 0
                                           : shape->scale * error[j] + unit * fabs(x[j]) +
                                                 unit * fabs(line[j]) + lost;
        }
    }
}

/* An error e in a score moves its exponential by at most exp(e) - 1 of itself. */
void ls_exponentiate_scores(ls_score_tile *tile, int64_t row, double shift, double *line) {
    const ls_kernel *kernel = tile->kernel;
    double *x = tile->x + row * tile->keys, *error = tile->error + row * tile->keys;
    for (int64_t j = 0; j < tile->keys; j++)
        line[j] = x[j] == -INFINITY ? -INFINITY : x[j] - shift;
    ls_exp(x, line, tile->keys);
    if (!kernel->wants_slack)
        return;
    tile->has_special |= isnan(shift) != 0;
    tile->overflows |= isfinite(shift) && ls_overflows(kernel, 2 * fabs(shift));
    const double of_shift = ls_roundings(kernel, 4) * fabs(shift);
    const double lost = (2 + kernel->liberties.ulps) * kernel->underflow;
    for (int64_t j = 0; j < tile->keys; j++) {
        if (!isfinite(line[j])) {
            error[j] = 0;
            continue;
        }
        const double moved = error[j] + of_shift;
        double raised = line[j] + moved;
        if (moved <= 1)
            raised = x[j] * moved * (1 + moved);
        else
            ls_exp(&raised, &raised, 1);
        if (kernel->mode == LS_PERTURBED)
            raised = fmin(raised, 1 + x[j]);
        error[j] = raised + (x[j] + raised) * kernel->function_error + lost;
    }
}

ls_weighted_sums ls_new_sums(double **room, int64_t count, int64_t terms, double scale) {
    double *arrays = ls_take(room, LS_SUM_ARRAYS * count);
    memset(arrays, 0, (size_t)(LS_SUM_ARRAYS * count) * sizeof *arrays);
    return (ls_weighted_sums){arrays, arrays + count, arrays + 2 * count, count, terms, scale};
}

/* Adds each weight's rounding, and the product's own error, to its error. Returns the largest size
 * that a finite weight may have. Below the type's normal numbers a rounding is not relative. */
static double add_roundings(const ls_kernel *kernel, const ls_weighted_sums *sums,
                            const double *weights, double *error, int64_t count) {
    const ls_dtype dtype = stored_dtype(kernel);
    const bool audits = kernel->mode == LS_AUDIT, narrow = ls_is_half(dtype);
    const double rounding = narrow ? ls_unit_roundoff(dtype) : 0;
    const double adding = term_error(kernel, sums->terms) * (1 + rounding);
    const double unscaled = ls_reach(1 / sums->scale);
    const double least = audits ? least_size(kernel) * unscaled : 0;
    const double gap =
        unscaled * (!narrow                                ? kernel->underflow
                    : kernel->liberties.flushes_subnormals ? ls_smallest_normal(dtype)
                                                           : ls_ulp(dtype, 0) / 2);
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const double own = isfinite(weights[i]) ? error[i] : 0;
        const double size = isfinite(weights[i]) ? fabs(weights[i]) + own : 0;
        const double lost = size >= gap ? gap : audits ? size : sqrt(size * gap);
        const double all = own + size * rounding + (size > 0 ? size + least : 0) * adding + lost;
        largest = size <= largest ? largest : isnan(size) ? INFINITY : size;
        error[i] = audits ? all : all * all;
    }
    return largest;
}

static bool has_long_sums(const ls_kernel *kernel, const ls_weighted_sums *sums) {
    return kernel->mode == LS_AUDIT && sums->terms > LS_LONGEST_CHAIN;
}

void ls_add_weighted(ls_task *task, const ls_score_tile *tile, ls_gemm shape, const double *weights,
                     double *error, const ls_factor *x, ls_weighted_sums *sums) {
    const ls_kernel *kernel = task->kernel;
    const ls_dtype dtype = stored_dtype(kernel);
    const int64_t count = shape.m * shape.k;
    const bool special = tile->has_special || !x->all_finite;
    multiply(kernel, &shape, weights, x->values, !special, sums->values);
    ls_note_peak(&task->tally, dtype,
                 ls_largest_finite_size(weights, count) * ls_reach(sums->scale));
    if (!kernel->wants_slack)
        return;
    const double largest =
        add_roundings(kernel, sums, weights, error, count) * ls_reach(sums->scale);
    multiply(kernel, &shape, error, measure(kernel, x), true, sums->errors);
    sums->reach += 2 * (double)shape.k * ls_reach(largest) * ls_reach(x->largest);
    sums->may_overflow |= special || largest * (1 + 0x1p-6) > ls_largest(dtype);
    /* TF32 may cut a NaN to an infinity, whose exponential is a number. */
    sums->unbounded |= tile->overflows || isinf(largest) || (special && tf32_error(kernel) > 0);
    if (!has_long_sums(kernel, sums))
        return;
    for (int64_t i = 0; i < count; i++)
        error[i] = weights[i] * weights[i];
    multiply(kernel, &shape, error, x->squares, true, sums->squares);
}

void ls_finish_sums(const ls_kernel *kernel, ls_weighted_sums *sums) {
    const double lost = 2 * (double)sums->terms * kernel->underflow * ls_reach(sums->scale);
    const double along = drift(kernel, sums->terms) + term_error(kernel, sums->terms);
    for (int64_t i = 0; i < sums->count; i++) {
        const double y = sums->values[i] *= sums->scale, error = sums->errors[i];
        sums->errors[i] =
            lost + (kernel->mode == LS_AUDIT ? sums->scale * error
                                             : sums->scale * sqrt(error) + along * fabs(y));
    }
}

void ls_store_sums(ls_task *task, int output, int64_t first, ls_weighted_sums *sums) {
    const ls_kernel *kernel = task->kernel;
    const bool overflows = ls_overflows(kernel, sums->reach);
    /* Toward zero, an overflow may stop at a number. */
    const bool unknown = sums->unbounded || (overflows && truncates(kernel));
    const bool unbounded = unknown && kernel->mode == LS_AUDIT; /* a reference keeps its noise */
    for (int64_t i = 0; kernel->wants_slack && i < sums->count; i++) {
        double *slack = &sums->errors[i];
        task->tally.n_inconclusive +=
            has_long_sums(kernel, sums) && !unbounded && sums->squares[i] > 0 &&
            *slack > ls_smallest_normal(stored_dtype(kernel)) &&
            ls_rivals(*slack, sums->values[i], sums->scale * sqrt(sums->squares[i]));
        *slack = unbounded ? LS_UNBOUNDED
                 : (sums->may_overflow || unknown) && !overflows
                     ? ls_may_overflow(*slack)
                     : ls_unless_overflow(kernel, *slack, sums->reach);
    }
    ls_store(task, output, first, sums->count, sums->values, sums->errors);
}

/* Fused attention, as GPUs run it: blocks of queries meet blocks of keys, and no [queries, keys]
 * matrix is ever held. The forward pass keeps a running maximum and sum for each query, and
 * rescales what it has added when the maximum grows. The backward pass makes each block's
 * probabilities again from the log-sum-exp. Both round a block's weights to the tensors' type
 * before they multiply, on the tensor-core model if there is one. */
#include "kernels/cpu/convert.h"
#include "kernels/cpu/exp.h"
#include "kernels/cpu/real.h"
#include "kernels/cpu/walk.h"

#include <cblas.h>
#include <stdlib.h>
#include <string.h>

#if LS_REAL_BITS == 64
#define GEMM cblas_dgemm
#else
#define GEMM cblas_sgemm
#endif

enum { Q, K, V, OUT, LSE, DY };
enum { ROWS = 64, COLUMNS = 128, BLOCK = ROWS * COLUMNS };

typedef struct {
    const ls_cpu_work *work;
    int64_t batch, heads, group, queries, keys, size, value_size;
    bool causal;
    real scale;
    int mask; /* which input it is, or -1 */
    ls_strides mask_strides;
} problem;

/* `head` is that of q, counted through the whole batch. */
typedef struct {
    int64_t head, query, key;
    int64_t rows, columns;
} block;

static problem problem_of(const ls_cpu_work *work) {
    const int64_t *q = input_type(work, Q)->shape, *v = input_type(work, V)->shape;
    const int count = work->call->n_inputs;
    problem all = {work, q[0], q[1], v[1] ? q[1] / v[1] : 1, q[2], v[2], q[3], v[3]};
    all.causal = work->call->attrs.ints[0];
    all.scale = real_attr(work, 0);
    all.mask = count % 3 ? count - 1 : -1;
    if (all.mask >= 0)
        all.mask_strides = ls_broadcast_strides(input_type(work, all.mask), 4);
    return all;
}

static int64_t at_most(int64_t count, int64_t limit) {
    return count < limit ? count : limit;
}

static block first_block(const problem *all, int64_t head, int64_t query) {
    return (block){head, query, 0, at_most(all->queries - query, ROWS)};
}

/* Moves on to the next keys that any of the block's queries may see. */
static bool next_keys(const problem *all, block *at) {
    const int64_t end = all->causal ? at_most(all->keys, at->query + at->rows) : all->keys;
    at->key += at->columns;
    at->columns = at_most(end - at->key, COLUMNS);
    return at->columns > 0;
}

static int64_t first_query(const problem *all, const block *at) {
    return at->head * all->queries + at->query;
}

static int64_t first_key(const problem *all, const block *at) {
    return at->head / all->group * all->keys + at->key;
}

static const real *rows_at(const problem *all, int input, int64_t row) {
    return (const real *)all->work->in[input] + row * input_type(all->work, input)->shape[3];
}

/* c += a b, always into f32 or wider. */
static void add_product(const ls_cpu_work *work, ls_gemm gemm, const real *a, const real *b,
                        real *c) {
    const int m = (int)gemm.m, n = (int)gemm.n, k = (int)gemm.k;
    if (n == 0 || k == 0)
        return;
    if (!work->core) {
        GEMM(CblasRowMajor, gemm.transpose_a ? CblasTrans : CblasNoTrans,
             gemm.transpose_b ? CblasTrans : CblasNoTrans, m, n, k, 1, a, gemm.transpose_a ? m : k,
             b, gemm.transpose_b ? k : n, 1, c, n);
        return;
    }
#if LS_REAL_BITS == 32
    if (!ls_tensor_core_gemm(&(ls_core_mode){work->core->core, work->core->input}, &gemm, a, b,
                             c)) {
#pragma omp atomic write
        *work->out_of_memory = true;
    }
#endif
}

/* dots[rows, columns] = the block's rows of one input times those of another. */
static void dot_rows(const problem *all, const block *at, int by_query, int by_key, real *dots) {
    const int64_t width = input_type(all->work, by_key)->shape[3];
    memset(dots, 0, (size_t)(at->rows * at->columns) * sizeof *dots);
    add_product(all->work, (ls_gemm){at->rows, at->columns, width, .transpose_b = true},
                rows_at(all, by_query, first_query(all, at)),
                rows_at(all, by_key, first_key(all, at)), dots);
}

static void mask_row(const problem *all, const block *at, int64_t query, real *s) {
    const int64_t *step = all->mask_strides.of;
    const int64_t first = at->head / all->heads * step[0] + at->head % all->heads * step[1] +
                          query * step[2] + at->key * step[3];
    const void *mask = all->work->in[all->mask];
    const bool keeps = input_type(all->work, all->mask)->dtype == LS_I64;
    for (int64_t j = 0, place = first; j < at->columns; j++, place += step[3]) {
        const real added = !keeps                           ? ((const real *)mask)[place]
                           : ((const int64_t *)mask)[place] ? 0
                                                            : -INFINITY;
        s[j] = added == -INFINITY ? added : s[j] + added;
    }
}

static void score(const problem *all, const block *at, real *scores) {
    dot_rows(all, at, Q, K, scores);
    for (int64_t row = 0; row < at->rows; row++) {
        real *s = scores + row * at->columns;
        for (int64_t j = 0; j < at->columns; j++)
            s[j] *= all->scale;
        if (all->mask >= 0)
            mask_row(all, at, at->query + row, s);
        for (int64_t j = at->columns - 1; all->causal && j >= 0 && at->key + j > at->query + row;
             j--)
            s[j] = -INFINITY;
    }
}

static void round_weights(const problem *all, const block *at, real *weights) {
    ls_cpu_round(weights, LS_REAL, input_type(all->work, Q)->dtype, at->rows * at->columns);
}

static void multiply_all(real *x, int64_t count, real factor) {
    for (int64_t i = 0; i < count; i++)
        x[i] *= factor;
}

/* `p` has room for a block. */
static void attend(const problem *all, block at, real *p) {
    const int64_t width = all->value_size;
    real *out = (real *)all->work->out[0] + first_query(all, &at) * width;
    real *lse = (real *)all->work->out[1] + first_query(all, &at);
    real largest[ROWS], total[ROWS] = {0};
    for (int64_t row = 0; row < at.rows; row++)
        largest[row] = -INFINITY;
    memset(out, 0, (size_t)(at.rows * width) * sizeof *out);
    while (next_keys(all, &at)) {
        score(all, &at, p);
        for (int64_t row = 0; row < at.rows; row++) {
            real *s = p + row * at.columns;
            const real before = largest[row];
            largest[row] = MATH(fmax)(before, TYPED(ls_cpu_largest)(s, at.columns));
            const real shift = largest[row] == -INFINITY ? 0 : largest[row];
            const real kept = MATH(exp)(before - shift);
            total[row] = total[row] * kept + TYPED(ls_cpu_sum_exp)(s, s, shift, at.columns);
            multiply_all(out + row * width, width, kept);
        }
        round_weights(all, &at, p);
        add_product(all->work, (ls_gemm){at.rows, width, at.columns}, p,
                    rows_at(all, V, first_key(all, &at)), out);
    }
    for (int64_t row = 0; row < at.rows; row++) {
        lse[row] = largest[row] + MATH(log)(total[row]);
        multiply_all(out + row * width, width, total[row] == 0 ? 1 : 1 / total[row]);
    }
}

static void attention(const ls_cpu_work *work) {
    const problem all = problem_of(work);
    const int64_t blocks = (all.queries + ROWS - 1) / ROWS, heads = all.batch * all.heads;
    LS_PARALLEL(heads * all.queries * all.keys)
    for (int64_t item = 0; item < heads * blocks; item++) {
        real p[BLOCK];
        attend(&all, first_block(&all, item / blocks, item % blocks * ROWS), p);
    }
}

/* p = exp(s - lse), and ds = p * (dy v^T - along). */
static void differentiate(const problem *all, const block *at, const real *along, real *p,
                          real *ds) {
    const real *lse = (const real *)all->work->in[LSE] + first_query(all, at);
    score(all, at, p);
    dot_rows(all, at, DY, V, ds);
    for (int64_t row = 0, n = at->columns; row < at->rows; row++) {
        TYPED(ls_cpu_exp)(p + row * n, p + row * n, lse[row] == -INFINITY ? INFINITY : lse[row], n);
        for (int64_t i = row * n; i < (row + 1) * n; i++)
            ds[i] = p[i] * (ds[i] - along[row]);
    }
}

static void add_gradients(const problem *all, const block *at, real *p, real *ds) {
    const ls_cpu_work *work = all->work;
    const int64_t query = first_query(all, at), key = first_key(all, at);
    round_weights(all, at, p);
    round_weights(all, at, ds);
    add_product(work, (ls_gemm){at->rows, all->size, at->columns}, ds, rows_at(all, K, key),
                (real *)work->out[0] + query * all->size);
    add_product(work, (ls_gemm){at->columns, all->size, at->rows, .transpose_a = true}, ds,
                rows_at(all, Q, query), (real *)work->out[1] + key * all->size);
    add_product(work, (ls_gemm){at->columns, all->value_size, at->rows, .transpose_a = true}, p,
                rows_at(all, DY, query), (real *)work->out[2] + key * all->value_size);
}

static void pass_back(const problem *all, block at) {
    const int64_t query = first_query(all, &at);
    real p[BLOCK], ds[BLOCK], along[ROWS] = {0};
    for (int64_t row = 0; row < at.rows; row++)
        for (int64_t i = 0; i < all->value_size; i++)
            along[row] += rows_at(all, DY, query + row)[i] * rows_at(all, OUT, query + row)[i];
    while (next_keys(all, &at)) {
        differentiate(all, &at, along, p, ds);
        if (all->work->call->n_outputs > 1)
            add_gradients(all, &at, p, ds);
        else
            for (int64_t row = 0; row < at.rows; row++)
                memcpy((real *)all->work->out[0] + (query + row) * all->keys + at.key,
                       ds + row * at.columns, (size_t)at.columns * sizeof *ds);
    }
}

/* One thread takes all the queries that add to a head of dk and dv. */
static void pass_all_back(const ls_cpu_work *work) {
    const problem all = problem_of(work);
    const int64_t heads = all.batch * all.heads;
    for (int output = 0; output < work->call->n_outputs; output++)
        memset(work->out[output], 0, (size_t)ls_elements(output_type(work, output)) * sizeof(real));
    LS_PARALLEL(heads * all.queries * all.keys)
    for (int64_t item = 0; item < (heads ? heads / all.group : 0); item++)
        for (int64_t head = item * all.group; head < (item + 1) * all.group; head++)
            for (int64_t query = 0; query < all.queries; query += ROWS)
                pass_back(&all, first_block(&all, head, query));
}

static void attention_grad(const ls_cpu_work *work) {
    pass_all_back(work);
    for (int output = Q; output <= K; output++)
        multiply_all(work->out[output], ls_elements(output_type(work, output)), real_attr(work, 0));
}

const ls_cpu_op TYPED(ls_cpu_attention)[] = {
    {"attention", attention},
    {"attention_grad", attention_grad},
    {"attention_mask_grad", pass_all_back},
    {NULL},
};

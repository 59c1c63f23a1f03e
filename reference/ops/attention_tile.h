/* What attention and its gradient share: a tile of queries against the keys that they may see, and
 * weighted sums that carry their own error. attention_tile.c states the bound. */
#ifndef LS_OPS_ATTENTION_TILE_H
#define LS_OPS_ATTENTION_TILE_H

#include "reference/number/exact_matmul.h"
#include "reference/ops/kernel.h"

enum { LS_ATTENTION_ROWS = 128 }; /* queries in a tile */

/* One call. q, k and v are its first three inputs. */
typedef struct {
    int64_t batch, heads, kv_heads, queries, keys, size, value_size;
    int64_t tile_rows;
    bool causal;
    double scale;
    int mask; /* which input it is, or -1 */
} ls_attention;

/* Has a mask if there are more inputs than the op needs. */
ls_attention ls_attention_of(const ls_kernel *kernel);

/* Some rows of an input. Each array is [rows, width]. */
typedef struct {
    double *values;
    double *sizes;   /* to the audit, which raises subnormals where a device would; else unused */
    double *squares; /* of the finite values */
    double largest;  /* of those */
    bool all_finite;
} ls_factor;

/* Hands out a task's scratch. */
static inline double *ls_take(double **room, int64_t count) {
    *room += count;
    return *room - count;
}

enum { LS_FACTOR_ARRAYS = 3, LS_SUM_ARRAYS = 3 };

ls_factor ls_new_factor(double **room, int64_t count);
void ls_load_factor(const ls_kernel *kernel, int input, int64_t first, int64_t count, ls_factor *x);

/* Queries [first, first + rows) of one head. The arrays are [rows, keys]. */
typedef struct {
    const ls_kernel *kernel;
    const ls_attention *shape;
    int64_t head; /* counted through the whole batch */
    int64_t first, rows;
    int64_t keys;     /* all that any of these queries sees */
    double *x;        /* the scores, and then the probabilities */
    double *error;    /* of each x */
    bool has_special; /* an infinity or NaN may reach any result, as 0 * inf does */
    bool overflows;   /* a score may, and then nothing is known */
} ls_score_tile;

ls_score_tile ls_score_tile_at(const ls_kernel *kernel, const ls_attention *shape, int64_t head,
                               int64_t first, double *x, double *error);
/* Sets the scores and their errors. A hidden pair's is -inf. `line` has room for a row. */
void ls_score(ls_score_tile *tile, const ls_factor *q, const ls_factor *k, double *line);
/* Turns a row's scores into exp(score - shift), and their errors likewise. `line` is as above. */
void ls_exponentiate_scores(ls_score_tile *tile, int64_t row, double shift, double *line);

/* dots[m, n] = a[m, k] b[n, k]^T, and the error of each. */
void ls_dot_rows(const ls_kernel *kernel, ls_gemm shape, const ls_factor *a, const ls_factor *b,
                 double *dots, double *error);

/* Sums of weights times the rows of a factor. */
typedef struct {
    double *values, *errors, *squares; /* the last of the terms, if the sums are long */
    int64_t count, terms;              /* of the sums, and in each when it is complete */
    double scale;                      /* which a device may apply to the weights or to the sum */
    double reach;
    bool may_overflow, unbounded;
} ls_weighted_sums;

ls_weighted_sums ls_new_sums(double **room, int64_t count, int64_t terms, double scale);
/* Adds weights[m, k] x[k, n], or the same with weights[k, m]. Overwrites the weights' `error`. */
void ls_add_weighted(ls_task *task, const ls_score_tile *tile, ls_gemm shape, const double *weights,
                     double *error, const ls_factor *x, ls_weighted_sums *sums);
/* Scales the sums, and turns `errors` into their slacks, overflow aside. */
void ls_finish_sums(const ls_kernel *kernel, ls_weighted_sums *sums);
/* Allows for overflow, counts the results that their slack rivals, and stores them all. */
void ls_store_sums(ls_task *task, int output, int64_t first, ls_weighted_sums *sums);

/* The error of a weight that the rescaling of a running softmax over `count` keys adds. */
double ls_rescaling_error(const ls_kernel *kernel, int64_t count);

#endif

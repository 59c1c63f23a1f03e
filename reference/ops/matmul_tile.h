/* A matrix product, cut into tiles of its result so that scratch stays bounded at any size. */
#ifndef LS_OPS_MATMUL_TILE_H
#define LS_OPS_MATMUL_TILE_H

#include "reference/number/exact_matmul.h"
#include "reference/ops/kernel.h"

/* One matmul call. Its tiles depend on its shapes alone. */
typedef struct {
    ls_gemm shape; /* of each matrix */
    ls_type batch, batch_a, batch_b;
    int64_t tile_rows, tile_columns;
    double reach_of_scales; /* the most by which inverse scales magnify a sum, and at least 1 */
} ls_tiled_product;

typedef struct {
    const ls_kernel *kernel;
    const ls_gemm *whole;
    int64_t matrix, in_a, in_b; /* its matrix of the result, and those of the operands */
    int64_t row, column;        /* of its first element */
    ls_gemm shape;              /* its own rows and columns, and the whole k */
    double reach_of_scales;     /* of the whole product */
} ls_product_tile;

/* Positions first, first + step, ... along k. */
typedef struct {
    int64_t first, step, count;
} ls_term_range;

/* Cuts the result evenly, into tiles of at most these sizes. */
void ls_cut_product(ls_tiled_product *product, int64_t most_rows, int64_t most_columns);
/* Runs `body` on each tile, which it finds with ls_tile_at. */
bool ls_run_product(ls_kernel *kernel, ls_tiled_product *product,
                    void (*body)(ls_task *task, int64_t item), int64_t scratch, ls_error *error);
/* Cuts and runs a product whose tiles hold whole lines of both operands, as an exact sum needs. The
 * scratch holds those, the tile's result, and room for two more if the kernel wants slack, or else
 * for one more if it is scaled. */
bool ls_run_whole_lines(ls_kernel *kernel, ls_tiled_product *product,
                        void (*body)(ls_task *task, int64_t item), ls_error *error);
ls_product_tile ls_tile_at(const ls_task *task, int64_t item);

/* Loads the factors of these terms, as the operands of a product with k = terms.count. */
void ls_load_factors(const ls_product_tile *tile, ls_term_range terms, double *a, double *b);
/* Multiplies such factors by their inverse scales, if the product has any. */
void ls_scale_factors(const ls_product_tile *tile, ls_term_range terms, double *a, double *b);
void ls_store_tile(ls_task *task, const ls_product_tile *tile, const double *y,
                   const double *slack);

/* Whether it is a scaled_matmul. */
static inline bool ls_is_scaled(const ls_kernel *kernel) {
    return kernel->n_inputs > 2;
}

/* Where a row of the tile starts in the result. */
static inline int64_t ls_tile_row_start(const ls_product_tile *tile, int64_t row) {
    return (tile->matrix * tile->whole->m + tile->row + row) * tile->whole->n + tile->column;
}

#endif

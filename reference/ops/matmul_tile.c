#include "reference/ops/matmul_tile.h"

#include "reference/ops/rules.h"

void ls_cut_product(ls_tiled_product *product, int64_t most_rows, int64_t most_columns) {
    const int64_t m = product->shape.m, n = product->shape.n;
    product->tile_rows = ls_blocks(m, ls_blocks(m, most_rows));
    product->tile_columns = ls_blocks(n, ls_blocks(n, most_columns));
}

bool ls_run_product(ls_kernel *kernel, ls_tiled_product *product,
                    void (*body)(ls_task *task, int64_t item), int64_t scratch, ls_error *error) {
    const int64_t rows = product->tile_rows, columns = product->tile_columns;
    const int64_t tiles = ls_elements(&product->batch) * ls_blocks(product->shape.m, rows) *
                          ls_blocks(product->shape.n, columns);
    const int64_t cost = (rows + columns) * product->shape.k + rows * columns;
    return ls_run_loop(kernel, &(ls_loop){body, tiles, cost, scratch, product}, error);
}

ls_product_tile ls_tile_at(const ls_task *task, int64_t item) {
    const ls_tiled_product *product = task->context;
    const ls_gemm *whole = &product->shape;
    const int64_t down = ls_blocks(whole->m, product->tile_rows);
    const int64_t across = ls_blocks(whole->n, product->tile_columns);
    ls_product_tile tile = {task->kernel, whole, item / (down * across), .shape = *whole};
    tile.in_a = ls_broadcast_index(&product->batch_a, &product->batch, tile.matrix);
    tile.in_b = ls_broadcast_index(&product->batch_b, &product->batch, tile.matrix);
    tile.row = item / across % down * product->tile_rows;
    tile.column = item % across * product->tile_columns;
    tile.shape.m = ls_block_length(whole->m, tile.row, product->tile_rows);
    tile.shape.n = ls_block_length(whole->n, tile.column, product->tile_columns);
    return tile;
}

/* Loads some rows and columns of a stored matrix that starts at `base` and is `width` wide. */
static void load_part(const ls_kernel *kernel, int input, int64_t base, int64_t width,
                      ls_term_range rows, ls_term_range columns, double *to) {
    if (columns.count == width && rows.step == 1) {
        ls_load(kernel, input, base + rows.first * width, rows.count * width, to);
        return;
    }
    for (int64_t row = 0; row < rows.count; row++)
        ls_load_strided(kernel, input,
                        base + (rows.first + row * rows.step) * width + columns.first, columns.step,
                        columns.count, to + row * columns.count);
}

void ls_load_factors(const ls_product_tile *tile, ls_term_range terms, double *a, double *b) {
    const int64_t m = tile->whole->m, n = tile->whole->n, k = tile->whole->k;
    const ls_term_range rows = {tile->row, 1, tile->shape.m};
    const ls_term_range columns = {tile->column, 1, tile->shape.n};
    if (tile->shape.transpose_a)
        load_part(tile->kernel, 0, tile->in_a * m * k, m, terms, rows, a);
    else
        load_part(tile->kernel, 0, tile->in_a * m * k, k, rows, terms, a);
    if (tile->shape.transpose_b)
        load_part(tile->kernel, 1, tile->in_b * k * n, k, columns, terms, b);
    else
        load_part(tile->kernel, 1, tile->in_b * k * n, n, terms, columns, b);
}

void ls_store_tile(ls_task *task, const ls_product_tile *tile, const double *y,
                   const double *slack) {
    const bool is_contiguous = tile->shape.n == tile->whole->n;
    const int64_t runs = is_contiguous ? 1 : tile->shape.m;
    const int64_t length = is_contiguous ? tile->shape.m * tile->shape.n : tile->shape.n;
    for (int64_t run = 0; run < runs; run++)
        ls_store(task, 0, ls_tile_row_start(tile, run), length, y + run * length,
                 slack ? slack + run * length : NULL);
}

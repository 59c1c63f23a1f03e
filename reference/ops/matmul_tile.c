#include "reference/ops/matmul_tile.h"

#include "reference/ops/fp8.h"
#include "reference/ops/rules.h"

enum {
    MOST_ROWS = 512, /* of a tile of whole lines */
    MOST_COLUMNS = 2048,
    MOST_FACTORS = 1 << 23, /* of each operand in such a tile, unless a single line has more */
    CACHED_ELEMENTS = 1 << 15,
};

void ls_cut_product(ls_tiled_product *product, int64_t most_rows, int64_t most_columns) {
    const int64_t m = product->shape.m, n = product->shape.n;
    product->tile_rows = ls_blocks(m, ls_blocks(m, most_rows));
    product->tile_columns = ls_blocks(n, ls_blocks(n, most_columns));
}

static double reach_of_scales(const ls_tensor *inverses) {
    const float *x = inverses->data;
    double reach = 1;
    for (int64_t i = 0, count = ls_elements(&inverses->type); i < count; i++)
        reach = fmax(reach, x[i]);
    return reach;
}

bool ls_run_product(ls_kernel *kernel, ls_tiled_product *product,
                    void (*body)(ls_task *task, int64_t item), int64_t scratch, ls_error *error) {
    const int64_t rows = product->tile_rows, columns = product->tile_columns;
    const int64_t tiles = ls_elements(&product->batch) * ls_blocks(product->shape.m, rows) *
                          ls_blocks(product->shape.n, columns);
    const int64_t cost = (rows + columns) * product->shape.k + rows * columns;
    if (ls_is_scaled(kernel))
        product->reach_of_scales =
            reach_of_scales(&kernel->inputs[2]) * reach_of_scales(&kernel->inputs[3]);
    return ls_run_loop(kernel, &(ls_loop){body, tiles, cost, scratch, product}, error);
}

/* A tile should stay in the cache, but also have enough rows to repay the loading of its columns.
 */
bool ls_run_whole_lines(ls_kernel *kernel, ls_tiled_product *product,
                        void (*body)(ls_task *task, int64_t item), ls_error *error) {
    const int64_t k = product->shape.k, lines = ls_blocks(MOST_FACTORS, k > 0 ? k : 1);
    const int64_t n =
        ls_block_length(product->shape.n, 0, lines < MOST_COLUMNS ? lines : MOST_COLUMNS);
    int64_t m = 64;
    while (m < MOST_ROWS && 2 * m * (k + n) <= CACHED_ELEMENTS + 2 * k * n)
        m *= 2;
    ls_cut_product(product, m < lines ? m : lines, n);
    const int64_t rows = product->tile_rows, columns = product->tile_columns;
    const int results = kernel->wants_slack ? 3 : 1 + ls_is_scaled(kernel);
    return ls_run_product(kernel, product, body, (rows + columns) * k + rows * columns * results,
                          error);
}

ls_product_tile ls_tile_at(const ls_task *task, int64_t item) {
    const ls_tiled_product *product = task->context;
    const ls_gemm *whole = &product->shape;
    const int64_t down = ls_blocks(whole->m, product->tile_rows);
    const int64_t across = ls_blocks(whole->n, product->tile_columns);
    ls_product_tile tile = {task->kernel, whole, item / (down * across), .shape = *whole};
    tile.reach_of_scales = product->reach_of_scales;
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

static void scale_part(const ls_kernel *kernel, int operand, ls_term_range rows,
                       ls_term_range columns, double *x) {
    const ls_attrs blocks = ls_blocks_of_operand(kernel->attrs, operand);
    const ls_tensor *inverses = &kernel->inputs[2 + operand];
    const int64_t height = blocks.ints[LS_BLOCK_ROWS];
    const int64_t width = height ? blocks.ints[LS_BLOCK_COLUMNS] : INT64_MAX;
    for (int64_t i = 0; i < rows.count; i++, x += columns.count) {
        const int64_t down = height ? (rows.first + i * rows.step) / height : 0;
        const float *of_row = (const float *)inverses->data + down * inverses->type.shape[1];
        for (int64_t j = 0; j < columns.count;) {
            const int64_t block = (columns.first + j * columns.step) / width;
            for (; j < columns.count && columns.first + j * columns.step - block * width < width;
                 j++)
                x[j] *= of_row[block];
        }
    }
}

void ls_scale_factors(const ls_product_tile *tile, ls_term_range terms, double *a, double *b) {
    const ls_term_range rows = {tile->row, 1, tile->shape.m};
    const ls_term_range columns = {tile->column, 1, tile->shape.n};
    const bool transpose_a = tile->shape.transpose_a, transpose_b = tile->shape.transpose_b;
    if (!ls_is_scaled(tile->kernel))
        return;
    scale_part(tile->kernel, 0, transpose_a ? terms : rows, transpose_a ? rows : terms, a);
    scale_part(tile->kernel, 1, transpose_b ? columns : terms, transpose_b ? terms : columns, b);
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

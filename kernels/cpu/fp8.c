/* The FP8 ops. Their tensors arrive widened to f32, like those of every op that computes. */
#include "kernels/cpu/kernel.h"
#include "reference/base/arena.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 128 };

static int64_t divide_up(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* A matrix in blocks. A tensor without blocks is one row, and one block. */
typedef struct {
    int64_t rows, columns, block_rows, block_columns, across, count;
} tiling;

static tiling tiling_of(const ls_call *call) {
    const ls_type *x = &call->inputs[0].type;
    const int64_t *sides = call->attrs.ints;
    if (sides[0] == 0)
        return (tiling){1, ls_elements(x), 1, ls_elements(x), 1, 1};
    const int64_t across = divide_up(x->shape[1], sides[1]);
    return (tiling){x->shape[0], x->shape[1], sides[0],
                    sides[1],    across,      divide_up(x->shape[0], sides[0]) * across};
}

/* The rows [top, bottom) and the columns [left, right). */
typedef struct {
    int64_t top, bottom, left, right;
} rectangle;

static rectangle block_at(const tiling *grid, int64_t index) {
    const int64_t top = index / grid->across * grid->block_rows;
    const int64_t left = index % grid->across * grid->block_columns;
    return (rectangle){top, least(top + grid->block_rows, grid->rows), left,
                       least(left + grid->block_columns, grid->columns)};
}

static void amax(const ls_cpu_work *work) {
    const tiling grid = tiling_of(work->call);
    const float *x = work->in[0];
    LS_PARALLEL(grid.rows * grid.columns)
    for (int64_t index = 0; index < grid.count; index++) {
        const rectangle block = block_at(&grid, index);
        float largest = 0;
        for (int64_t row = block.top; row < block.bottom; row++) {
            for (int64_t column = block.left; column < block.right; column++) {
                const float size = fabsf(x[row * grid.columns + column]);
                largest = size > largest && size < INFINITY ? size : largest;
            }
        }
        ((float *)work->out[0])[index] = largest;
    }
}

static void quantize(const ls_cpu_work *work) {
    const tiling grid = tiling_of(work->call);
    const float *x = work->in[0], *amaxes = work->in[1];
    float *q = work->out[0], *inverses = work->out[1];
    const float most = work->call->outputs[0].type.dtype == LS_E4M3 ? 448 : 57344;
    LS_PARALLEL(grid.rows * grid.columns)
    for (int64_t index = 0; index < grid.count; index++) {
        const float size = amaxes[index];
        float scale = size > 0 && size < INFINITY ? fminf(most / size, 0x1p126F) : 1;
        if (work->call->attrs.ints[2])
            scale = ldexpf(1, ilogbf(scale));
        inverses[index] = 1 / scale;
        const rectangle block = block_at(&grid, index);
        for (int64_t row = block.top; row < block.bottom; row++) {
            for (int64_t column = block.left; column < block.right; column++) {
                const float y = x[row * grid.columns + column] * scale;
                q[row * grid.columns + column] = y > most ? most : y < -most ? -most : y;
            }
        }
    }
}

/* sums[m, n] = the products of `count` terms from `first`, before any scale. */
static bool multiply_terms(const ls_cpu_work *work, const ls_gemm *gemm, int64_t first,
                           int64_t count, float *sums) {
    const int m = (int)gemm->m, n = (int)gemm->n, k = (int)gemm->k;
    const float *a = work->in[0], *b = work->in[1];
    if (work->core) {
        memset(sums, 0, (size_t)(gemm->m * gemm->n) * sizeof *sums);
        return ls_tensor_core_terms(work->core, gemm, first, count, a, b, sums);
    }
    cblas_sgemm(CblasRowMajor, gemm->transpose_a ? CblasTrans : CblasNoTrans,
                gemm->transpose_b ? CblasTrans : CblasNoTrans, m, n, (int)count, 1,
                a + first * (gemm->transpose_a ? m : 1), gemm->transpose_a ? m : k,
                b + first * (gemm->transpose_b ? 1 : n), gemm->transpose_b ? k : n, 0, sums, n);
    return true;
}

/* y += sums * the inverse scales of block `depth` along k. */
static void add_block(const ls_cpu_work *work, const ls_gemm *gemm, int64_t depth,
                      const float *sums) {
    const int64_t lines = work->call->attrs.ints[2], deep = divide_up(gemm->k, BLOCK);
    const int64_t across = divide_up(gemm->n, lines);
    const float *of_a = work->in[2], *of_b = work->in[3];
    float *y = work->out[0];
    LS_PARALLEL(gemm->m * gemm->n)
    for (int64_t i = 0; i < gemm->m; i++) {
        const float of_row = of_a[gemm->transpose_a ? depth * gemm->m + i : i * deep + depth];
        for (int64_t block = 0; block < across; block++) {
            const float scale =
                of_row * of_b[gemm->transpose_b ? block * deep + depth : depth * across + block];
            for (int64_t j = block * lines; j < least((block + 1) * lines, gemm->n); j++)
                y[i * gemm->n + j] += sums[i * gemm->n + j] * scale;
        }
    }
}

/* The sum moves to f32 after each block that has scales of its own, and where the model says. */
static void scaled_matmul(const ls_cpu_work *work) {
    const ls_call *call = work->call;
    const bool transpose_a = call->attrs.ints[0], has_blocks = call->attrs.ints[2];
    const int64_t *shape = call->outputs[0].type.shape, count = shape[0] * shape[1];
    const ls_gemm gemm = {shape[0], shape[1], call->inputs[0].type.shape[!transpose_a], transpose_a,
                          call->attrs.ints[1]};
    const int64_t span = has_blocks                           ? BLOCK
                         : work->core && work->core->promotes ? LS_PROMOTED_AFTER
                                                              : gemm.k;
    float *y = work->out[0];
    ls_auto_free float *sums = malloc((size_t)(count + 1) * sizeof *sums);
    bool ok = sums;
    memset(y, 0, (size_t)count * sizeof *y);
    for (int64_t first = 0; ok && count > 0 && first < gemm.k; first += span) {
        ok = multiply_terms(work, &gemm, first, least(span, gemm.k - first), sums);
        if (has_blocks)
            add_block(work, &gemm, first / BLOCK, sums);
        for (int64_t i = 0; !has_blocks && i < count; i++)
            y[i] += sums[i];
    }
    if (!has_blocks) {
        const float scale = *(const float *)work->in[2] * *(const float *)work->in[3];
        for (int64_t i = 0; i < count; i++)
            y[i] *= scale;
    }
    *work->out_of_memory |= !ok;
}

const ls_cpu_op ls_cpu_fp8_f32[] = {
    {"amax", amax},
    {"quantize", quantize},
    {"scaled_matmul", scaled_matmul},
    {NULL},
};

const ls_cpu_op ls_cpu_fp8_f64[] = {{NULL}};

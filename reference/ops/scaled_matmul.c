/* The product of two FP8 matrices and their inverse scales. The reference rounds each exact sum of
 * FP8 products to f32, as the best device would, and scales and adds those in f64 in a fixed order.
 * It shares its tiles and its bounds with matmul. */
#include "reference/ops/family.h"
#include "reference/ops/fp8.h"
#include "reference/ops/matmul_error.h"

#include <inttypes.h>

ls_attrs ls_blocks_of_operand(const ls_attrs *product, int operand) {
    const int64_t lines = product->ints[LS_SCALED_LINES];
    const bool sums_columns = (product->ints[operand] != 0) == (operand == 1);
    ls_attrs blocks = {0};
    if (lines) {
        blocks.ints[sums_columns ? LS_BLOCK_COLUMNS : LS_BLOCK_ROWS] = LS_FP8_BLOCK;
        blocks.ints[sums_columns ? LS_BLOCK_ROWS : LS_BLOCK_COLUMNS] = operand ? lines : 1;
    }
    return blocks;
}

static ls_type type_of_inverse(const ls_type *operands, const ls_attrs *attrs, int operand) {
    const ls_attrs blocks = ls_blocks_of_operand(attrs, operand);
    return ls_type_of_blocks(&operands[operand], &blocks);
}

static ls_gemm shape_of(const ls_type *a, const ls_type *b, const ls_attrs *attrs) {
    const bool transpose_a = attrs->ints[0], transpose_b = attrs->ints[1];
    return (ls_gemm){a->shape[transpose_a], b->shape[!transpose_b], a->shape[!transpose_a],
                     transpose_a, transpose_b};
}

static bool infer_scaled_matmul(const ls_signature *signature, ls_outputs *outputs,
                                ls_error *error) {
    const ls_type *a = signature->inputs, *b = a + 1;
    const ls_attrs *attrs = &signature->args->attrs;
    const ls_dtype dtype = signature->args->result.dtype;
    const int64_t lines = attrs->ints[LS_SCALED_LINES];
    if (!ls_expect_flag(attrs->ints[0], "transpose_a", error) ||
        !ls_expect_flag(attrs->ints[1], "transpose_b", error))
        return false;
    if (lines != 0 && lines != 1 && lines != LS_FP8_BLOCK)
        return ls_fail(error, LS_INVALID, "lines must be 0, 1 or %d, not %" PRId64, LS_FP8_BLOCK,
                       lines);
    const ls_gemm shape = shape_of(a, b, attrs);
    if (a->ndim != 2 || b->ndim != 2 || !ls_is_fp8(a->dtype) || !ls_is_fp8(b->dtype) ||
        (a->dtype == LS_E5M2 && b->dtype == LS_E5M2) || shape.k != b->shape[shape.transpose_b])
        return ls_fail(error, LS_INVALID,
                       "cannot multiply %s by %s: they must be FP8 matrices of one inner length, "
                       "and not both e5m2",
                       ls_type_text(a).text, ls_type_text(b).text);
    if (dtype != LS_F32 && dtype != LS_F16 && dtype != LS_BF16)
        return ls_fail(error, LS_INVALID, "the result must be f32, f16 or bf16, not %s",
                       ls_dtype_name(dtype));
    return ls_expect_type(a + 2, type_of_inverse(a, attrs, 0), "inverse_a", error) &&
           ls_expect_type(a + 3, type_of_inverse(a, attrs, 1), "inverse_b", error) &&
           ls_yield(outputs, LS_TYPE(dtype, shape.m, shape.n));
}

/* y += the sums of terms that share their scales. `sums` is room for a tile. */
static bool add_scaled_sums(const ls_product_tile *tile, ls_term_range terms, double *a, double *b,
                            double *y, double *sums, ls_error *error) {
    ls_gemm shape = tile->shape;
    shape.k = terms.count;
    ls_load_factors(tile, terms, a, b);
    if (!ls_exact_matmul(LS_F32, &shape, a, b, sums, error))
        return false;
    /* The scales of these lines are what a single factor of 1 in each of them becomes. */
    for (int64_t i = 0; i < shape.m; i++)
        a[i] = 1;
    for (int64_t j = 0; j < shape.n; j++)
        b[j] = 1;
    ls_scale_factors(tile, (ls_term_range){terms.first, 1, 1}, a, b);
    for (int64_t i = 0; i < shape.m; i++)
        for (int64_t j = 0; j < shape.n; j++)
            y[i * shape.n + j] += (float)sums[i * shape.n + j] * (a[i] * b[j]);
    return true;
}

static void multiply_tile(ls_task *task, int64_t item) {
    const ls_product_tile tile = ls_tile_at(task, item);
    const int64_t m = tile.shape.m, n = tile.shape.n, k = tile.shape.k;
    const int64_t block = task->kernel->attrs->ints[LS_SCALED_LINES] ? LS_FP8_BLOCK : k;
    double *a = task->scratch, *b = a + m * k, *y = b + k * n, *slack = y + m * n;
    memset(y, 0, (size_t)(m * n) * sizeof *y);
    for (int64_t first = 0; first < k && !task->failed; first += block) {
        const ls_term_range terms = {first, 1, ls_block_length(k, first, block)};
        task->failed = !add_scaled_sums(&tile, terms, a, b, y, slack, task->error);
    }
    if (task->failed)
        return;
    if (task->kernel->wants_slack) {
        ls_load_factors(&tile, (ls_term_range){0, 1, k}, a, b);
        ls_scale_factors(&tile, (ls_term_range){0, 1, k}, a, b);
        ls_usual_product_error(&tile, a, b, y, slack);
    }
    ls_store_tile(task, &tile, y, slack);
}

static bool scaled_matmul_kernel(ls_kernel *kernel, ls_error *error) {
    if (ls_elements(&kernel->outputs[0].type) == 0)
        return true;
    ls_tiled_product product = {
        shape_of(&kernel->inputs[0].type, &kernel->inputs[1].type, kernel->attrs)};
    return kernel->mode == LS_AUDIT ? ls_audit_product(kernel, &product, error)
                                    : ls_run_whole_lines(kernel, &product, multiply_tile, error);
}

/* The turn decides the transposes and the operands' types. */
static void offer_product(ls_sampler *sampler, const int64_t sizes[3], int64_t lines, int turn) {
    static const ls_dtype pairs[][2] = {{LS_E4M3, LS_E4M3}, {LS_E5M2, LS_E4M3}, {LS_E4M3, LS_E5M2}};
    const ls_dtype *pair = pairs[turn % LS_LENGTH(pairs)];
    const ls_args args = {.attrs.ints = {turn & 1, turn >> 1 & 1, lines},
                          .result.dtype = sampler->dtype};
    const int64_t m = sizes[0], n = sizes[1], k = sizes[2];
    const ls_type operands[] = {turn & 1 ? LS_TYPE(pair[0], k, m) : LS_TYPE(pair[0], m, k),
                                turn & 2 ? LS_TYPE(pair[1], n, k) : LS_TYPE(pair[1], k, n)};
    LS_OFFER(sampler, &args, {operands[0]}, {operands[1]},
             {type_of_inverse(operands, &args.attrs, 0), LS_DRAW_SETTING, 0x1p-4, 2},
             {type_of_inverse(operands, &args.attrs, 1), LS_DRAW_SETTING, 0x1p-4, 2});
}

static void sample_scaled_matmul(ls_sampler *sampler) {
    static const int64_t sizes[][3] = {{1, 1, 1},    {0, 3, 2},    {2, 3, 0},     {3, 5, 7},
                                       {16, 32, 48}, {129, 3, 33}, {2, 130, 129}, {3, 2, 641}};
    static const int64_t lines[] = {0, 1, LS_FP8_BLOCK};
    const int n_sizes = sampler->dtype == LS_F64 ? 0 : sampler->lengths ? 1 : LS_LENGTH(sizes);
    for (int i = 0; i < n_sizes; i++)
        for (int j = 0; j < LS_LENGTH(lines); j++)
            for (int turn = i + j; turn < i + j + 4; turn++)
                offer_product(sampler, sampler->lengths ? sampler->lengths : sizes[i], lines[j],
                              turn);
}

static const ls_op_def ops[] = {
    {.name = "scaled_matmul",
     .signature = "a[m, k], b[k, n], inverse_a, inverse_b -> y[m, n]",
     .meaning = "The product of `a * inverse_a` and `b * inverse_b`, transposed as in `matmul`. a "
                "and b are FP8, and not both e5m2; y is f32, f16 or bf16. With `lines` = 0 the "
                "inverses are f32 scalars. Otherwise they are matrices, as `quantize` gives them "
                "for the stored operands: a block is 128 terms of one row of a, or of `lines` (1 "
                "or 128) columns of b. The products are summed in f32, scaled and rounded to y's "
                "dtype once. The slack is that of a matmul of k + 3 terms, more with the liberty "
                "`fp8_sum_bits`.",
     .ints = {"transpose_a", "transpose_b", "lines"},
     LS_INPUTS(4),
     .flags = LS_OP_FEATURE,
     .infer = infer_scaled_matmul,
     .kernel = scaled_matmul_kernel,
     .sample = sample_scaled_matmul},
};

const ls_family ls_scaled_matmul_ops = {"FP8 product", ops, LS_LENGTH(ops)};

/* From wide numbers to FP8 ones and their scales. Both ops are exact: a framework's FP8 tensor is a
 * function of its 16-bit one, bit for bit. So they ignore LS_PERTURBED, and since they saturate,
 * they count to no peak. */
#include "reference/ops/family.h"
#include "reference/ops/fp8.h"

#include <inttypes.h>

/* Its inverse is still a normal f32. */
#define LARGEST_SCALE 0x1p126

ls_type ls_type_of_blocks(const ls_type *x, const ls_attrs *attrs) {
    const int64_t rows = attrs->ints[LS_BLOCK_ROWS], columns = attrs->ints[LS_BLOCK_COLUMNS];
    return rows ? LS_TYPE(LS_F32, ls_blocks(x->shape[0], rows), ls_blocks(x->shape[1], columns))
                : ls_scalar_type(LS_F32);
}

int64_t ls_block_of(const ls_type *x, const ls_attrs *attrs, int64_t index) {
    const int64_t rows = attrs->ints[LS_BLOCK_ROWS], columns = attrs->ints[LS_BLOCK_COLUMNS];
    const int64_t n = x->shape[1];
    return rows ? index / n / rows * ls_blocks(n, columns) + index % n / columns : 0;
}

static bool expect_blocks(const ls_signature *signature, ls_error *error) {
    const ls_type *x = &signature->inputs[0];
    const int64_t *sides = signature->args->attrs.ints;
    if (x->dtype != LS_F32 && !ls_is_half(x->dtype))
        return ls_fail(error, LS_INVALID, "the input must be f32, f16 or bf16, not %s",
                       ls_type_text(x).text);
    const bool fits = sides[0] > 0 && sides[0] <= INT32_MAX && sides[1] > 0 &&
                      sides[1] <= INT32_MAX && x->ndim == 2;
    return fits || (sides[0] == 0 && sides[1] == 0) ||
           ls_fail(error, LS_INVALID, "%s cannot be cut into blocks of %" PRId64 " by %" PRId64,
                   ls_type_text(x).text, sides[0], sides[1]);
}

static bool infer_amax(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    return expect_blocks(signature, error) &&
           ls_yield(outputs, ls_type_of_blocks(signature->inputs, &signature->args->attrs));
}

static bool infer_quantize(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_args *args = signature->args;
    if (!expect_blocks(signature, error) ||
        !ls_expect_flag(args->attrs.ints[LS_POWERS_OF_TWO], "powers_of_two", error))
        return false;
    if ((unsigned)args->result.dtype >= LS_DTYPES || !ls_is_fp8(args->result.dtype))
        return ls_fail(error, LS_INVALID, "the result must be e4m3 or e5m2, not %s",
                       ls_dtype_name(args->result.dtype));
    const ls_type blocks = ls_type_of_blocks(signature->inputs, &args->attrs);
    return ls_expect_type(&signature->inputs[1], blocks, "the amax", error) &&
           ls_yield(outputs, ls_with_dtype(signature->inputs[0], args->result.dtype)) &&
           ls_yield(outputs, blocks);
}

/* Some runs of elements, `stride` apart. A whole tensor is one block with one run. */
typedef struct {
    int64_t first, runs, length, stride;
} block;

static block block_at(const ls_kernel *kernel, int64_t index) {
    const ls_type *x = &kernel->inputs[0].type;
    const int64_t rows = kernel->attrs->ints[LS_BLOCK_ROWS];
    const int64_t columns = kernel->attrs->ints[LS_BLOCK_COLUMNS];
    if (rows == 0)
        return (block){0, 1, ls_elements(x), 0};
    const int64_t across = ls_blocks(x->shape[1], columns);
    const int64_t row = index / across * rows, column = index % across * columns;
    return (block){row * x->shape[1] + column, ls_block_length(x->shape[0], row, rows),
                   ls_block_length(x->shape[1], column, columns), x->shape[1]};
}

static bool run_blocks(ls_kernel *kernel, void (*body)(ls_task *task, int64_t index),
                       ls_error *error) {
    const int64_t count = ls_elements(&kernel->outputs[kernel->n_outputs - 1].type);
    const int64_t cost = count ? ls_elements(&kernel->inputs[0].type) / count : 0;
    return ls_run_loop(kernel, &(ls_loop){body, count, cost}, error);
}

/* `count` is at most LS_TILE. */
static void store_nearest(ls_task *task, int output, int64_t first, int64_t count,
                          const double *values) {
    float rounded[LS_TILE];
    if (task->kernel->mode == LS_AUDIT) {
        ls_store(task, output, first, count, values, NULL);
        return;
    }
    ls_encode(rounded, task->kernel->outputs[output].type.dtype, values, count);
    ls_store_bits(task, output, first, count, rounded);
}

static void find_amax(ls_task *task, int64_t index) {
    const block part = block_at(task->kernel, index);
    double x[LS_TILE], amax = 0;
    for (int64_t run = 0; run < part.runs; run++) {
        for (int64_t done = 0; done < part.length; done += LS_TILE) {
            const int64_t count = ls_block_length(part.length, done, LS_TILE);
            ls_load(task->kernel, 0, part.first + run * part.stride + done, count, x);
            amax = fmax(amax, ls_largest_finite_size(x, count));
        }
    }
    store_nearest(task, 0, index, 1, &amax);
}

static bool amax_kernel(ls_kernel *kernel, ls_error *error) {
    return run_blocks(kernel, find_amax, error);
}

static double scale_for(const ls_kernel *kernel, double amax) {
    if (!(amax > 0 && isfinite(amax)))
        return 1;
    const double largest = ls_largest(kernel->outputs[0].type.dtype);
    const double scale = ls_round(LS_F32, fmin(largest / amax, LARGEST_SCALE));
    return kernel->attrs->ints[LS_POWERS_OF_TWO] ? ldexp(1, ilogb(scale)) : scale;
}

static void quantize_block(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    const block part = block_at(kernel, index);
    const double scale = scale_for(kernel, ls_load_one(kernel, 1, index));
    const double most = ls_largest(kernel->outputs[0].type.dtype);
    for (int64_t run = 0; run < part.runs; run++) {
        for (int64_t done = 0; done < part.length; done += LS_TILE) {
            const int64_t first = part.first + run * part.stride + done;
            const int64_t count = ls_block_length(part.length, done, LS_TILE);
            double x[LS_TILE];
            ls_load(kernel, 0, first, count, x);
            ls_scale(kernel, x, x, scale, count);
            for (int64_t i = 0; i < count; i++)
                x[i] = fabs(x[i]) > most ? copysign(most, x[i]) : x[i];
            store_nearest(task, 0, first, count, x);
        }
    }
    store_nearest(task, 1, index, 1, &(double){1 / scale});
}

static bool quantize_kernel(ls_kernel *kernel, ls_error *error) {
    return run_blocks(kernel, quantize_block, error);
}

/* Ordinary values reach 3, so that a smaller amax makes some of them saturate. */
static void offer(ls_sampler *sampler, const ls_type *x, ls_args args, int turn) {
    if (sampler->def->kernel == amax_kernel) {
        LS_OFFER(sampler, &args, {*x});
        return;
    }
    args.attrs.ints[LS_POWERS_OF_TWO] = turn % 2;
    const ls_sample_input amax = {ls_type_of_blocks(x, &args.attrs), LS_DRAW_SIZE};
    for (args.result.dtype = LS_E4M3; args.result.dtype <= LS_E5M2; args.result.dtype++)
        LS_OFFER(sampler, &args, {*x}, amax);
}

static void sample_blocks(ls_sampler *sampler) {
    static const int64_t shapes[][2] = {{0, 5}, {1, 1}, {3, 257}, {129, 2}, {130, 131}};
    static const int64_t sides[][2] = {
        {1, LS_FP8_BLOCK}, {LS_FP8_BLOCK, 1}, {LS_FP8_BLOCK, LS_FP8_BLOCK}};
    if (sampler->dtype == LS_F64)
        return;
    ls_type x;
    for (int i = 0; ls_sample_shape(sampler, i, &x); i++)
        offer(sampler, &x, (ls_args){0}, i);
    for (int i = 0; i < (sampler->lengths ? 1 : LS_LENGTH(shapes)); i++) {
        x = ls_sized(sampler, LS_TYPE(sampler->dtype, shapes[i][0], shapes[i][1]));
        for (int j = 0; j < LS_LENGTH(sides); j++)
            offer(sampler, &x, (ls_args){.attrs.ints = {sides[j][0], sides[j][1]}}, i + j);
    }
}

static const ls_op_def ops[] = {
    {.name = "amax",
     .signature = "x -> amax",
     .meaning =
         "The largest size among x's finite elements, or 0, as an f32 scalar. x is f32, f16 "
         "or bf16. If the attributes are not 0, x is a matrix, and amax a matrix with an "
         "element for each block of that many rows and columns; the last blocks may be "
         "smaller. The three FP8 ops go only to a device that names them among its features.",
     .ints = {"block_rows", "block_columns"},
     LS_INPUTS(1),
     .flags = LS_OP_EXACT | LS_OP_FEATURE,
     .infer = infer_amax,
     .kernel = amax_kernel,
     .sample = sample_blocks},
    {.name = "quantize",
     .signature = "x, amax -> q, inverse",
     .meaning = "q is e4m3 or e5m2, with the largest number L. For the tensor or each block, as in "
                "`amax`, `scale = min(L / amax, 2^126)` in f32, or 1 unless amax is finite and "
                "above 0. With `powers_of_two` it is then rounded down to one. `x * scale` is "
                "rounded to f32, clamped to `[-L, L]`, infinities too, and rounded to q's dtype. "
                "NaN stays NaN. `inverse = 1 / scale`, in f32.",
     .ints = {"block_rows", "block_columns", "powers_of_two"},
     LS_INPUTS(2),
     .flags = LS_OP_EXACT | LS_OP_FEATURE,
     .infer = infer_quantize,
     .kernel = quantize_kernel,
     .sample = sample_blocks},
};

const ls_family ls_quantize_ops = {"FP8 scaling", ops, LS_LENGTH(ops)};

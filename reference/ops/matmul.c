/* The matrix product. */
#include "reference/ops/family.h"

#include "reference/number/exact_matmul.h"

#include <inttypes.h>

enum {
    TRANSPOSE_A,
    TRANSPOSE_B,
    MOST_BLOCK_ROWS = 512,
    CACHED_ELEMENTS = 1 << 15,
    MAX_SPLITS = 32, /* roundings that half_split_k is allowed in the worst case */
};

static ls_type batch_of(const ls_type *matrices) {
    ls_type batch = *matrices;
    batch.ndim -= 2;
    return batch;
}

/* The axis that an operand sums over, and the one that it keeps. */
static int inner_axis(const ls_type *type, const ls_attrs *attrs, int operand) {
    return type->ndim - 1 - ((attrs->ints[operand] != 0) != (operand == 1));
}

static int outer_axis(const ls_type *type, const ls_attrs *attrs, int operand) {
    return 2 * type->ndim - 3 - inner_axis(type, attrs, operand);
}

static bool infer_matmul(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *a = &signature->inputs[0], *b = &signature->inputs[1];
    const ls_attrs *attrs = &signature->args->attrs;
    if (!ls_expect_float(a, "the left operand", error) ||
        !ls_expect_type(b, ls_with_dtype(*b, a->dtype), "the right operand", error) ||
        !ls_expect_flag(attrs->ints[TRANSPOSE_A], "transpose_a", error) ||
        !ls_expect_flag(attrs->ints[TRANSPOSE_B], "transpose_b", error))
        return false;
    if (a->ndim < 2 || b->ndim < 2)
        return ls_fail(error, LS_INVALID, "both operands need at least 2 axes, but are %s and %s",
                       ls_type_text(a).text, ls_type_text(b).text);
    int64_t in_a = a->shape[inner_axis(a, attrs, 0)], in_b = b->shape[inner_axis(b, attrs, 1)];
    if (in_a != in_b)
        return ls_fail(error, LS_INVALID,
                       "cannot multiply %s by %s: the inner lengths %" PRId64 " and %" PRId64
                       " differ",
                       ls_type_text(a).text, ls_type_text(b).text, in_a, in_b);
    ls_type batch_a = batch_of(a), batch_b = batch_of(b), y;
    if (!ls_broadcast(&batch_a, &batch_b, &y))
        return ls_fail(error, LS_INVALID, "the leading axes of %s and %s do not broadcast",
                       ls_type_text(a).text, ls_type_text(b).text);
    y.shape[y.ndim++] = a->shape[outer_axis(a, attrs, 0)];
    y.shape[y.ndim++] = b->shape[outer_axis(b, attrs, 1)];
    return ls_yield(outputs, y);
}

static void label_matmul(const ls_signature *signature, const ls_outputs *types, ls_labels *inputs,
                         ls_labels *outputs) {
    const ls_type *y = &types->types[0];
    ls_type batch = batch_of(y);
    ls_label_leading(outputs, y->ndim);
    for (int operand = 0; operand < 2; operand++) {
        const ls_type *type = &signature->inputs[operand];
        ls_type own_batch = batch_of(type);
        ls_label_broadcast(&inputs[operand], &own_batch, &batch);
        inputs[operand].of[outer_axis(type, &signature->args->attrs, operand)] =
            y->ndim - 1 + operand;
        inputs[operand].of[inner_axis(type, &signature->args->attrs, operand)] = y->ndim + 1;
    }
}

static ls_value *emit_product(ls_builder *builder, ls_value *a, bool transpose_a, ls_value *b,
                              bool transpose_b) {
    return LS_EMIT(builder, "matmul", (&(ls_args){.attrs.ints = {transpose_a, transpose_b}}), a, b);
}

static ls_value *emit_as_matrix(ls_builder *builder, ls_value *x) {
    return ls_emit_reshape(builder, x,
                           &LS_TYPE(x->type.dtype, ls_rows(&x->type), ls_row_length(&x->type)));
}

LS_GRADIENT_RULE(matmul_gradient) {
    ls_value *a = op->inputs[0], *b = op->inputs[1], *gradient;
    bool transpose_a = op->args.attrs.ints[TRANSPOSE_A];
    bool transpose_b = op->args.attrs.ints[TRANSPOSE_B];
    if (input == 1 && b->type.ndim == 2 && a->type.ndim > 2) {
        /* A weight's gradient is one product over all rows, and so is rounded once. */
        if (transpose_a) {
            ls_args swap = {.attrs.ints = {a->type.ndim - 2, a->type.ndim - 1}};
            a = LS_EMIT(builder, "transpose", &swap, a);
            transpose_a = false;
        }
        if (!ls_builder_ok(builder))
            return a;
        a = emit_as_matrix(builder, a);
        dy = emit_as_matrix(builder, dy);
    }
    if (input == 0)
        gradient = transpose_a ? emit_product(builder, b, transpose_b, dy, true)
                               : emit_product(builder, dy, false, b, !transpose_b);
    else
        gradient = transpose_b ? emit_product(builder, dy, true, a, transpose_a)
                               : emit_product(builder, a, !transpose_a, dy, false);
    return ls_emit_unbroadcast(builder, gradient, &op->inputs[input]->type);
}

/* A block of rows of one matrix of the result. */
typedef struct {
    ls_gemm shape;
    double *a, *b, *y, *slack;
} block;

/* The liberties that bear on this call. */
typedef struct {
    bool tf32, truncates;
    double half_roundings; /* of partial sums, to the operands' own type */
} matmul_liberties;

static matmul_liberties liberties_of(const ls_kernel *kernel, double k) {
    const ls_liberties *liberties = &kernel->liberties;
    ls_dtype dtype = kernel->outputs[0].type.dtype;
    matmul_liberties result = {liberties->tf32 && dtype == LS_F32,
                               liberties->truncating_matmul && dtype != LS_F64};
    if (ls_is_half(dtype) && liberties->half_accumulator)
        result.half_roundings = 2 * k;
    else if (ls_is_half(dtype) && liberties->half_split_k)
        result.half_roundings = fmin(k, MAX_SPLITS);
    return result;
}

/* Replaces operands by the sizes that bound their part in the error. Tensor cores align a
 * subnormal, and TF32 cuts it, as if it were the smallest normal number. */
static void take_sizes(double *x, int64_t count, ls_dtype dtype, matmul_liberties taken) {
    double least = taken.tf32 || taken.truncates ? ls_smallest_normal(dtype) : 0;
    double tf32_overflow = taken.tf32 ? ls_largest(dtype) * (1 - 0x1p-11) : INFINITY;
    for (int64_t i = 0; i < count; i++) {
        double size = isfinite(x[i]) ? fabs(x[i]) : 0;
        if (size < least && (size > 0 || taken.tf32))
            size = least;
        /* Rounded to TF32 this is infinite, so its product with anything must count as such. */
        x[i] = size > tf32_overflow ? 0x1p300 : size;
    }
}

static bool worst_slack(const ls_kernel *kernel, const block *part, ls_error *error) {
    const ls_gemm *shape = &part->shape;
    ls_dtype dtype = kernel->outputs[0].type.dtype;
    double k = (double)shape->k;
    matmul_liberties taken = liberties_of(kernel, k);
    take_sizes(part->a, shape->m * shape->k, dtype, taken);
    take_sizes(part->b, shape->k * shape->n, dtype, taken);
    if (!ls_exact_matmul(LS_F64, shape, part->a, part->b, part->slack, error))
        return false;
    /* A whole ULP for each term, since an accumulator may truncate. */
    double half_unit = ls_unit_roundoff(dtype) * (taken.truncates ? 2 : 1);
    double relative = 2 * k * kernel->unit + (taken.tf32 ? 0x1p-9 + 0x1p-20 : 0) +
                      ls_roundings_of(kernel, taken.half_roundings, half_unit);
    double half_underflow =
        kernel->liberties.flushes_subnormals ? ls_smallest_normal(dtype) : ls_ulp(dtype, 0);
    double absolute = 2 * k * kernel->underflow + taken.half_roundings * half_underflow;
    double headroom = taken.half_roundings > 0 ? kernel->largest / ls_largest(dtype) : 1;
    for (int64_t i = 0; i < shape->m * shape->n; i++) {
        double sizes = part->slack[i], slack = relative * sizes + absolute;
        double reach = (sizes + slack) * headroom;
        if (taken.truncates && ls_overflows(kernel, reach))
            part->slack[i] = LS_UNBOUNDED; /* toward zero, an overflow may stop at a number */
        else if (taken.tf32 && isinf(part->y[i]))
            part->slack[i] = ls_may_overflow(0); /* inf times an operand that was cut to 0 */
        else
            part->slack[i] = ls_unless_overflow(kernel, slack, reach);
    }
    return true;
}

static void take_squares(double *x, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        x[i] *= x[i];
}

/* Also moves y toward zero by what truncation loses. A tensor core drops up to half a unit of the
 * running sum with each term, and cutting both operands to TF32 up to 2^-10 on average. */
static bool usual_slack(const ls_kernel *kernel, const block *part, ls_error *error) {
    const ls_gemm *shape = &part->shape;
    ls_dtype dtype = kernel->outputs[0].type.dtype;
    double k = (double)shape->k;
    matmul_liberties taken = liberties_of(kernel, k);
    /* Beside a 16-bit result's rounding, the terms' own f32 errors are not worth a product. */
    bool counts_terms = !ls_is_half(dtype) || taken.half_roundings > 0;
    if (counts_terms) {
        take_squares(part->a, shape->m * shape->k);
        take_squares(part->b, shape->k * shape->n);
        if (!ls_exact_matmul(LS_F64, shape, part->a, part->b, part->slack, error))
            return false;
    }
    double relative = ls_roundings(kernel, k) + (taken.tf32 ? 0x1p-10 : 0) +
                      ls_roundings_of(kernel, taken.half_roundings, ls_unit_roundoff(dtype));
    double drift = (taken.truncates ? k * kernel->unit / 2 : 0) + (taken.tf32 ? 0x1p-10 : 0);
    double kept = 1 - fmin(drift, 1) * ((double)(kernel->salt >> 11) * 0x1p-53);
    for (int64_t i = 0; i < shape->m * shape->n; i++) {
        /* BLAS's last bits vary with its threads, and must not reach the hash. */
        double y = dtype == LS_F64 ? part->y[i] : (float)part->y[i];
        y = isinf(y) ? part->y[i] : y;
        part->slack[i] = relative * sqrt(y * y + (counts_terms ? part->slack[i] : 0));
        part->y[i] = y * kept;
    }
    return true;
}

typedef struct {
    ls_gemm shape;
    ls_type batch, batch_a, batch_b;
    int64_t block_rows;
} layout;

static void multiply_block(ls_task *task, int64_t item) {
    const ls_kernel *kernel = task->kernel;
    const layout *plan = task->context;
    int64_t m = plan->shape.m, n = plan->shape.n, k = plan->shape.k;
    int64_t blocks = ls_blocks(m, plan->block_rows);
    int64_t matrix = item / blocks, row = item % blocks * plan->block_rows;
    int64_t rows = ls_block_length(m, row, plan->block_rows);
    block part = {plan->shape, task->scratch};
    part.shape.m = rows;
    part.b = part.a + rows * k;
    part.y = part.b + k * n;
    part.slack = part.y + rows * n;
    int64_t in_a = ls_broadcast_index(&plan->batch_a, &plan->batch, matrix);
    int64_t in_b = ls_broadcast_index(&plan->batch_b, &plan->batch, matrix);
    if (plan->shape.transpose_a && rows < m)
        for (int64_t i = 0; i < k; i++)
            ls_load(kernel, 0, (in_a * k + i) * m + row, rows, part.a + i * rows);
    else
        ls_load(kernel, 0, (in_a * m + row) * k, rows * k, part.a);
    ls_load(kernel, 1, in_b * k * n, k * n, part.b);
    /* The audit's slack dwarfs dgemm's error, so it needs no correct rounding. */
    ls_dtype dtype = kernel->mode == LS_AUDIT ? LS_F64 : kernel->outputs[0].type.dtype;
    task->failed = !ls_exact_matmul(dtype, &part.shape, part.a, part.b, part.y, task->error) ||
                   (kernel->mode == LS_AUDIT && !worst_slack(kernel, &part, task->error)) ||
                   (kernel->mode == LS_PERTURBED && !usual_slack(kernel, &part, task->error));
    if (!task->failed)
        ls_store(task, 0, (matrix * m + row) * n, rows * n, part.y, part.slack);
}

/* A block should stay in the cache, but also be large beside b, which each block loads anew. */
static int64_t rows_in_block(const ls_gemm *shape) {
    int64_t wanted = CACHED_ELEMENTS + 2 * shape->k * shape->n, rows = 64;
    while (rows < MOST_BLOCK_ROWS && 2 * rows * (shape->k + shape->n) <= wanted)
        rows *= 2;
    return rows < shape->m ? rows : shape->m;
}

static bool matmul_kernel(ls_kernel *kernel, ls_error *error) {
    const ls_type *a = &kernel->inputs[0].type, *b = &kernel->inputs[1].type;
    const ls_type *y = &kernel->outputs[0].type;
    const ls_attrs *attrs = kernel->attrs;
    if (ls_elements(y) == 0)
        return true;
    layout plan = {{y->shape[y->ndim - 2], ls_row_length(y), a->shape[inner_axis(a, attrs, 0)],
                    attrs->ints[TRANSPOSE_A], attrs->ints[TRANSPOSE_B]},
                   batch_of(y),
                   batch_of(a),
                   batch_of(b)};
    ls_gemm *shape = &plan.shape;
    if (ls_elements(&plan.batch_b) == 1 && !shape->transpose_a) {
        shape->m = ls_rows(y); /* one tall matrix */
        plan.batch.ndim = plan.batch_a.ndim = plan.batch_b.ndim = 0;
    }
    plan.block_rows = rows_in_block(shape);
    int64_t operands = (plan.block_rows + shape->n) * shape->k,
            results = plan.block_rows * shape->n;
    ls_loop loop = {multiply_block, ls_elements(&plan.batch) * ls_blocks(shape->m, plan.block_rows),
                    operands + results, operands + results * (kernel->wants_slack ? 2 : 1), &plan};
    return ls_run_loop(kernel, &loop, error);
}

static void offer_product(ls_sampler *sampler, int transposes, const int64_t sizes[3],
                          const ls_type batches[2]) {
    ls_args args = {.attrs.ints = {transposes & 1, transposes >> 1}};
    ls_type types[2];
    for (int operand = 0; operand < 2; operand++) {
        ls_type *type = &types[operand];
        *type = ls_with_dtype(batches[operand], sampler->dtype);
        type->ndim += 2;
        type->shape[outer_axis(type, &args.attrs, operand)] = sizes[operand];
        type->shape[inner_axis(type, &args.attrs, operand)] = sizes[2];
    }
    LS_OFFER(sampler, &args, {types[0]}, {types[1]});
}

static void sample_matmul(ls_sampler *sampler) {
    static const int64_t sizes[][3] = {{1, 1, 1},   {0, 3, 2},   {3, 0, 2},    {2, 3, 0},
                                       {3, 5, 7},   {16, 8, 32}, {33, 17, 65}, {257, 3, 9},
                                       {2, 129, 5}, {3, 2, 1025}};
    static const ls_type batches[][2] = {
        {{.ndim = 0}, {.ndim = 0}},
        {{.ndim = 1, {3}}, {.ndim = 1, {3}}},
        {{.ndim = 2, {2, 3}}, {.ndim = 0}},
        {{.ndim = 0}, {.ndim = 1, {2}}},
        {{.ndim = 2, {2, 1}}, {.ndim = 1, {3}}},
        {{.ndim = 1, {0}}, {.ndim = 0}},
    };
    for (int transposes = 0; sampler->lengths && transposes < 4; transposes++) {
        const ls_type batch = {.ndim = 1, {sampler->lengths[3]}};
        offer_product(sampler, transposes, sampler->lengths, batches[0]);
        offer_product(sampler, transposes, sampler->lengths, (ls_type[]){batch, batch});
    }
    for (int transposes = 0; !sampler->lengths && transposes < 4; transposes++) {
        for (int i = 0; i < LS_LENGTH(sizes); i++)
            offer_product(sampler, transposes, sizes[i], batches[0]);
        for (int i = 1; i < LS_LENGTH(batches); i++)
            offer_product(sampler, transposes, (int64_t[]){3, 5, 9}, batches[i]);
    }
}

static const ls_op_def ops[] = {
    {.name = "matmul",
     .signature = "a[.., m, k], b[.., k, n] -> y[.., m, n]",
     .meaning = "The matrix product. With `transpose_a`, a is stored as `[.., k, m]`; with "
                "`transpose_b`, b as `[.., n, k]`. The leading axes broadcast as in NumPy. "
                "Products are summed in C, in any order, and rounded to T once; k = 0 gives +0. "
                "The slack is `2 * k * u * sum(|a| * |b|)`, more with the liberties `tf32`, "
                "`half_split_k` and `half_accumulator`.",
     .ints = {"transpose_a", "transpose_b"},
     LS_INPUTS(2),
     .flags = LS_OP_PUBLIC,
     .amp = LS_AMP_WHITE,
     .linear = 3,
     .infer = infer_matmul,
     .gradient = matmul_gradient,
     .label = label_matmul,
     .kernel = matmul_kernel,
     .sample = sample_matmul},
};

const ls_family ls_matmul_ops = {"Matrix product", ops, LS_LENGTH(ops)};

/* The matrix product. Its error bounds are in matmul_error.c and matmul_audit.c. */
#include "reference/ops/family.h"

#include "reference/ops/matmul_error.h"

#include <inttypes.h>

enum { TRANSPOSE_A, TRANSPOSE_B };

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

/* y[m, n] = a[m, k] b[k, n], for one tile of the result. */
static void multiply_tile(ls_task *task, int64_t item) {
    const ls_product_tile tile = ls_tile_at(task, item);
    const int64_t m = tile.shape.m, n = tile.shape.n, k = tile.shape.k;
    double *a = task->scratch, *b = a + m * k, *y = b + k * n, *slack = y + m * n;
    ls_load_factors(&tile, (ls_term_range){0, 1, k}, a, b);
    task->failed =
        !ls_exact_matmul(task->kernel->outputs[0].type.dtype, &tile.shape, a, b, y, task->error);
    if (task->failed)
        return;
    if (task->kernel->wants_slack)
        ls_usual_product_error(&tile, a, b, y, slack);
    ls_store_tile(task, &tile, y, slack);
}

static bool matmul_kernel(ls_kernel *kernel, ls_error *error) {
    const ls_type *a = &kernel->inputs[0].type, *b = &kernel->inputs[1].type;
    const ls_type *y = &kernel->outputs[0].type;
    const ls_attrs *attrs = kernel->attrs;
    if (ls_elements(y) == 0)
        return true;
    ls_tiled_product product = {{y->shape[y->ndim - 2], ls_row_length(y),
                                 a->shape[inner_axis(a, attrs, 0)], attrs->ints[TRANSPOSE_A],
                                 attrs->ints[TRANSPOSE_B]},
                                batch_of(y),
                                batch_of(a),
                                batch_of(b)};
    if (ls_elements(&product.batch_b) == 1 && !product.shape.transpose_a) {
        product.shape.m = ls_rows(y); /* one tall matrix */
        product.batch.ndim = product.batch_a.ndim = product.batch_b.ndim = 0;
    }
    return kernel->mode == LS_AUDIT ? ls_audit_product(kernel, &product, error)
                                    : ls_run_whole_lines(kernel, &product, multiply_tile, error);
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
     .meaning =
         "The matrix product. With `transpose_a`, a is stored as `[.., k, m]`; with "
         "`transpose_b`, b as `[.., n, k]`. The leading axes broadcast as in NumPy. "
         "Products are summed in C, in any order, and rounded to T once; k = 0 gives +0. "
         "The slack is `2 * k * u * R`, more with the liberties `tf32`, `half_split_k` and "
         "`half_accumulator`. R is the sum of the terms' sizes. From k = 2048 on, except in f64, "
         "it is at most four times the terms' Euclidean norm plus the sizes of the sums of 32 "
         "blocks of them, contiguous or strided; and over results that do not cancel, the mean of "
         "`got / want` must be 1 within the last rounding and about `1.4 * k * u`.",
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

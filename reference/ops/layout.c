/* Ops that rearrange the elements of a tensor of any dtype, and change none. */
#include "reference/ops/family.h"

#include <inttypes.h>
#include <string.h>

static bool infer_reshape(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *x = signature->inputs;
    const ls_type asked = ls_with_dtype(signature->args->result, x->dtype);
    ls_type y = asked;
    int open = -1;
    for (int axis = 0; axis < y.ndim && axis < LS_MAX_DIMS; axis++) {
        if (y.shape[axis] != -1)
            continue;
        if (open >= 0)
            return ls_fail(error, LS_INVALID, "only one length may be -1");
        open = axis;
        y.shape[axis] = 1;
    }
    if (!ls_check_type(&y, error))
        return false;
    if (open >= 0 && ls_elements(&y) == 0)
        return ls_fail(error, LS_INVALID, "beside a length of 0, -1 could stand for any length");
    if (open >= 0)
        y.shape[open] = ls_elements(x) / ls_elements(&y);
    if (ls_elements(&y) != ls_elements(x))
        return ls_fail(error, LS_INVALID, "the %" PRId64 " elements of %s do not fit %s",
                       ls_elements(x), ls_type_text(x).text, ls_type_text(&asked).text);
    return ls_yield(outputs, y);
}

/* Two axes that start at the same place in memory can be split together. */
static void label_reshape(const ls_signature *signature, const ls_outputs *types, ls_labels *inputs,
                          ls_labels *outputs) {
    const ls_type *x = signature->inputs, *y = types->types;
    for (int i = 0; i < x->ndim && ls_elements(x) > 0; i++)
        for (int j = 0; j < y->ndim; j++)
            if (x->shape[i] > 1 && y->shape[j] > 1 && ls_span(x, 0, i) == ls_span(y, 0, j))
                inputs->of[i] = outputs->of[j] = i + 1;
}

LS_GRADIENT_RULE(reshape_gradient) {
    return ls_emit_reshape(builder, dy, &op->inputs[0]->type);
}

static bool infer_detach(const ls_signature *signature, ls_outputs *outputs,
                         ls_error *error LS_UNUSED) {
    return ls_yield(outputs, signature->inputs[0]);
}

static bool infer_transpose(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *x = signature->inputs;
    int64_t a = signature->args->attrs.ints[0], b = signature->args->attrs.ints[1];
    if (!ls_expect_axis(x, a, error) || !ls_expect_axis(x, b, error))
        return false;
    ls_type y = *x;
    y.shape[a] = x->shape[b];
    y.shape[b] = x->shape[a];
    return ls_yield(outputs, y);
}

static void label_transpose(const ls_signature *signature, const ls_outputs *types,
                            ls_labels *inputs, ls_labels *outputs) {
    int64_t a = signature->args->attrs.ints[0], b = signature->args->attrs.ints[1];
    ls_label_leading(inputs, types->types[0].ndim);
    *outputs = *inputs;
    outputs->of[a] = inputs->of[b];
    outputs->of[b] = inputs->of[a];
}

LS_GRADIENT_RULE(transpose_gradient) {
    return LS_EMIT(builder, "transpose", &(ls_args){op->args.attrs}, dy);
}

/* The output as [outer, low, middle, high, inner]; the input has low and high the other way. */
typedef struct {
    int64_t low, middle, high, inner;
} swap;

/* A copy of constant size is one move. */
static void copy_bytes(char *to, const char *from, size_t bytes) {
    if (bytes == 2)
        memcpy(to, from, 2);
    else if (bytes == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, bytes);
}

/* Writes one [high, inner] block of the output. */
static void transpose_block(ls_task *task, int64_t item) {
    const ls_tensor *x = task->kernel->inputs;
    const swap *shape = task->context;
    int64_t middle = item % shape->middle, low = item / shape->middle % shape->low;
    int64_t outer = item / shape->middle / shape->low;
    int64_t start = (outer * shape->high * shape->middle + middle) * shape->low + low;
    size_t bytes = (size_t)shape->inner * ls_dtype_size(x->type.dtype);
    size_t stride = (size_t)(shape->middle * shape->low) * bytes;
    const char *from = ls_address(x, start * shape->inner);
    char *block = (char *)task->scratch;
    for (size_t high = 0; high < (size_t)shape->high; high++)
        copy_bytes(block + high * bytes, from + high * stride, bytes);
    int64_t count = shape->high * shape->inner;
    ls_store_bits(task, 0, item * count, count, block);
}

static bool transpose_kernel(ls_kernel *kernel, ls_error *error) {
    const ls_type *y = &kernel->outputs[0].type;
    int a = (int)kernel->attrs->ints[0], b = (int)kernel->attrs->ints[1];
    int low = a < b ? a : b, high = a < b ? b : a;
    swap shape = {low == high ? 1 : y->shape[low], ls_span(y, low + 1, high), y->shape[high],
                  ls_span(y, high + 1, y->ndim)};
    int64_t block = shape.high * shape.inner;
    ls_loop loop = {transpose_block, ls_span(y, 0, high), block, block, &shape};
    return block == 0 || ls_run_loop(kernel, &loop, error);
}

static void sample_transpose(ls_sampler *sampler) {
    ls_dtype dtype = sampler->dtype;
    const ls_type matrices[] = {
        LS_TYPE(dtype, 1, 1), LS_TYPE(dtype, 0, 3),
        LS_TYPE(dtype, ls_length_or(sampler, 0, 33), ls_length_or(sampler, 1, 65))};
    for (int i = 0; i < LS_LENGTH(matrices); i++)
        LS_OFFER(sampler, (&(ls_args){.attrs.ints = {1, 0}}), {matrices[i]});
    for (int a = 0; a < 4; a++)
        for (int b = a; b < 4; b++)
            LS_OFFER(sampler, (&(ls_args){.attrs.ints = {a, b}}),
                     {ls_sized(sampler, LS_TYPE(dtype, 2, 3, 5, 7))});
}

static const ls_op_def ops[] = {
    {.name = "reshape",
     .signature = "x -> y",
     .meaning = "The same elements in the same order, in another shape. y shares x's memory.",
     LS_INPUTS(1),
     .flags = LS_OP_PUBLIC | LS_OP_VIEW | LS_OP_EXACT | LS_OP_ANY_DTYPE,
     .amp = LS_AMP_GRAY,
     .infer = infer_reshape,
     .gradient = reshape_gradient,
     .linear = 1,
     .label = label_reshape},
    {.name = "detach",
     .signature = "x -> y",
     .meaning = "x itself, but no gradient flows back. y shares x's memory.",
     LS_INPUTS(1),
     .flags = LS_OP_PUBLIC | LS_OP_VIEW | LS_OP_EXACT | LS_OP_ANY_DTYPE,
     .infer = infer_detach,
     .linear = 1,
     .label = ls_label_elementwise},
    {LS_MOVES(transpose, LS_OP_PUBLIC), .signature = "x -> y",
     .meaning = "Swaps axes `a` and `b`, which may come in either order or be the same.",
     .ints = {"a", "b"}, LS_INPUTS(1), .linear = 1, .label = label_transpose},
};

const ls_family ls_layout_ops = {"Layout", ops, LS_LENGTH(ops)};

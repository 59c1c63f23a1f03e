/* Ops that move elements of any dtype, and change none. */
#include "reference/ops/family.h"

#include "reference/base/limits.h"

#include <inttypes.h>
#include <string.h>

enum { AXIS, FROM, TO, LENGTH = TO };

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

static bool infer_slice(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const int64_t *ints = signature->args->attrs.ints;
    ls_type y = signature->inputs[0];
    if (!ls_expect_axis(&y, ints[AXIS], error))
        return false;
    if (ints[FROM] < 0 || ints[FROM] > ints[TO] || ints[TO] > y.shape[ints[AXIS]])
        return ls_fail(error, LS_INVALID,
                       "[%" PRId64 ", %" PRId64 ") is not a range of axis %" PRId64 " of %s",
                       ints[FROM], ints[TO], ints[AXIS], ls_type_text(&y).text);
    y.shape[ints[AXIS]] = ints[TO] - ints[FROM];
    return ls_yield(outputs, y);
}

static bool infer_pad(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const int64_t *ints = signature->args->attrs.ints;
    ls_type y = signature->inputs[0];
    if (!ls_expect_axis(&y, ints[AXIS], error))
        return false;
    if (ints[FROM] < 0 || ints[LENGTH] < ints[FROM] ||
        ints[LENGTH] - ints[FROM] < y.shape[ints[AXIS]])
        return ls_fail(error, LS_INVALID,
                       "axis %" PRId64 " of %s does not fit at %" PRId64 " in a length of %" PRId64,
                       ints[AXIS], ls_type_text(&y).text, ints[FROM], ints[LENGTH]);
    y.shape[ints[AXIS]] = ints[LENGTH];
    return ls_yield(outputs, y);
}

static bool infer_concat(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *x = signature->inputs;
    int64_t axis = signature->args->attrs.ints[AXIS], length = 0;
    if (!ls_expect_axis(x, axis, error))
        return false;
    ls_type y = *x;
    for (int i = 0; i < signature->n_inputs; i++) {
        y.shape[axis] = x[i].shape[axis];
        if (!ls_same_type(&y, &x[i]))
            return ls_fail(error, LS_INVALID, "%s and %s may differ only on axis %" PRId64,
                           ls_type_text(x).text, ls_type_text(&x[i]).text, axis);
        length += x[i].shape[axis];
    }
    y.shape[axis] = length;
    return ls_yield(outputs, y);
}

static void label_other_axes(const ls_signature *signature, const ls_outputs *types,
                             ls_labels *inputs, ls_labels *outputs) {
    ls_label_leading(outputs, types->types[0].ndim);
    outputs->of[signature->args->attrs.ints[AXIS]] = 0;
    for (int i = 0; i < signature->n_inputs; i++)
        inputs[i] = *outputs;
}

LS_GRADIENT_RULE(slice_gradient) {
    const int64_t *ints = op->args.attrs.ints;
    return ls_emit_pad(builder, dy, (int)ints[AXIS], ints[FROM],
                       op->inputs[0]->type.shape[ints[AXIS]]);
}

LS_GRADIENT_RULE(pad_gradient) {
    const int64_t *ints = op->args.attrs.ints;
    return ls_emit_slice(builder, dy, (int)ints[AXIS], ints[FROM],
                         ints[FROM] + op->inputs[0]->type.shape[ints[AXIS]]);
}

LS_GRADIENT_RULE(concat_gradient) {
    int axis = (int)op->args.attrs.ints[AXIS];
    int64_t from = 0;
    for (int i = 0; i < input; i++)
        from += op->inputs[i]->type.shape[axis];
    return ls_emit_slice(builder, dy, axis, from, from + op->inputs[input]->type.shape[axis]);
}

/* The number of a tensor's elements from the op's axis on, which are adjacent: a block. */
static int64_t block_of(const ls_kernel *kernel, const ls_tensor *tensor) {
    return ls_span(&tensor->type, (int)kernel->attrs->ints[AXIS], tensor->type.ndim);
}

/* Where `from` lies in a block. */
static int64_t offset_of(const ls_kernel *kernel) {
    const ls_type *y = &kernel->outputs[0].type;
    return kernel->attrs->ints[FROM] * ls_span(y, (int)kernel->attrs->ints[AXIS] + 1, y->ndim);
}

static void slice_block(ls_task *task, int64_t item) {
    const ls_kernel *kernel = task->kernel;
    int64_t count = block_of(kernel, kernel->outputs);
    int64_t source = item * block_of(kernel, kernel->inputs) + offset_of(kernel);
    ls_store_bits(task, 0, item * count, count, ls_address(kernel->inputs, source));
}

static void pad_block(ls_task *task, int64_t item) {
    const ls_kernel *kernel = task->kernel;
    int64_t whole = block_of(kernel, kernel->outputs), count = block_of(kernel, kernel->inputs);
    int64_t first = item * whole, before = offset_of(kernel);
    ls_store_zeros(task, 0, first, before);
    ls_store_bits(task, 0, first + before, count, ls_address(kernel->inputs, item * count));
    ls_store_zeros(task, 0, first + before + count, whole - before - count);
}

static void concat_block(ls_task *task, int64_t item) {
    const ls_kernel *kernel = task->kernel;
    int64_t first = item * block_of(kernel, kernel->outputs);
    for (int i = 0; i < kernel->n_inputs; i++) {
        int64_t count = block_of(kernel, &kernel->inputs[i]);
        ls_store_bits(task, 0, first, count, ls_address(&kernel->inputs[i], item * count));
        first += count;
    }
}

static bool run_blocks(ls_kernel *kernel, void (*body)(ls_task *task, int64_t item),
                       ls_error *error) {
    int64_t blocks = ls_span(&kernel->outputs[0].type, 0, (int)kernel->attrs->ints[AXIS]);
    ls_loop loop = {body, blocks, block_of(kernel, kernel->outputs)};
    return loop.cost == 0 || ls_run_loop(kernel, &loop, error);
}

static bool slice_kernel(ls_kernel *kernel, ls_error *error) {
    return run_blocks(kernel, slice_block, error);
}

static bool pad_kernel(ls_kernel *kernel, ls_error *error) {
    return run_blocks(kernel, pad_block, error);
}

static bool concat_kernel(ls_kernel *kernel, ls_error *error) {
    return run_blocks(kernel, concat_block, error);
}

static ls_type sized(const ls_sampler *sampler, ls_type own) {
    for (int axis = 0; axis < own.ndim; axis++)
        own.shape[axis] = ls_length_or(sampler, axis, own.shape[axis]);
    return own;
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
                     {sized(sampler, LS_TYPE(dtype, 2, 3, 5, 7))});
}

static void sample_slice(ls_sampler *sampler) {
    static const int64_t ranges[][3] = {{0, 1, 3}, {1, 0, 5},  {1, 2, 2},
                                        {1, 4, 5}, {2, 1, 34}, {2, 0, 64}};
    const ls_type x = sized(sampler, LS_TYPE(sampler->dtype, 3, 5, 65));
    for (int axis = 0; sampler->lengths && axis < x.ndim; axis++) {
        const int64_t n = x.shape[axis];
        LS_OFFER(sampler, (&(ls_args){.attrs.ints = {axis, n / 3, n}}), {x});
        LS_OFFER(sampler, (&(ls_args){.attrs.ints = {axis, 0, n - n / 4}}), {x});
    }
    for (int i = 0; !sampler->lengths && i < LS_LENGTH(ranges); i++) {
        ls_args args = {.attrs.ints = {ranges[i][AXIS], ranges[i][FROM], ranges[i][TO]}};
        LS_OFFER(sampler, &args, {x});
    }
}

static void sample_pad(ls_sampler *sampler) {
    static const int64_t places[][3] = {{0, 1, 4}, {1, 0, 5}, {1, 2, 9}, {2, 0, 33}, {2, 58, 65}};
    const ls_type x = sized(sampler, LS_TYPE(sampler->dtype, 3, 5, 7));
    for (int axis = 0; sampler->lengths && axis < x.ndim; axis++) {
        const int64_t n = x.shape[axis];
        LS_OFFER(sampler, (&(ls_args){.attrs.ints = {axis, n / 3, n + n / 2 + 1}}), {x});
    }
    for (int i = 0; !sampler->lengths && i < LS_LENGTH(places); i++) {
        ls_args args = {.attrs.ints = {places[i][AXIS], places[i][FROM], places[i][LENGTH]}};
        LS_OFFER(sampler, &args, {x});
    }
    LS_OFFER(sampler, (&(ls_args){.attrs.ints = {1, 2, 257}}), {LS_TYPE(sampler->dtype, 3, 0)});
}

static void sample_concat(ls_sampler *sampler) {
    static const int64_t lengths[] = {3, 0, 33, 1, 2};
    for (int axis = 0; axis < 3; axis++) {
        ls_sample_input inputs[LS_LENGTH(lengths)];
        for (int i = 0; i < LS_LENGTH(lengths); i++) {
            inputs[i] = (ls_sample_input){sized(sampler, LS_TYPE(sampler->dtype, 2, 3, 5))};
            if (!sampler->lengths || i % 2)
                inputs[i].type.shape[axis] = lengths[i];
        }
        for (int count = 1; count <= LS_LENGTH(lengths); count += 2)
            ls_offer(sampler, &(ls_args){.attrs.ints = {axis}}, inputs, count);
    }
}

enum { COPY = LS_OP_EXACT | LS_OP_ANY_DTYPE };

#define LAYOUT(op) .name = #op, .amp = LS_AMP_GRAY, .infer = infer_##op, .gradient = op##_gradient
#define MOVE(op) LAYOUT(op), .kernel = op##_kernel, .sample = sample_##op

static const ls_op_def ops[] = {
    {LAYOUT(reshape), .signature = "x -> y",
     .meaning = "The same elements in the same order, in another shape. y shares x's memory.",
     LS_INPUTS(1), .flags = LS_OP_PUBLIC | LS_OP_VIEW | COPY, .linear = 1, .label = label_reshape},
    {MOVE(transpose), .signature = "x -> y",
     .meaning = "Swaps axes `a` and `b`, which may come in either order or be the same.",
     .ints = {"a", "b"}, LS_INPUTS(1), .flags = LS_OP_PUBLIC | COPY, .linear = 1,
     .label = label_transpose},
    {MOVE(slice), .signature = "x -> y", .meaning = "Positions `[from, to)` of `axis`.",
     .ints = {"axis", "from", "to"}, LS_INPUTS(1), .flags = LS_OP_PUBLIC | COPY, .linear = 1,
     .label = label_other_axes},
    {MOVE(pad), .signature = "x -> y",
     .meaning = "y has `length` positions on `axis`. x starts at `from`, and the rest are +0.",
     .ints = {"axis", "from", "length"}, LS_INPUTS(1), .flags = COPY, .linear = 1,
     .label = label_other_axes},
    {MOVE(concat), .signature = "x, .. -> y",
     .meaning = "Joins any number of inputs, in order, along `axis`.", .ints = {"axis"},
     .min_inputs = 1, .max_inputs = LS_MAX_OPS, .flags = LS_OP_PUBLIC | COPY, .additive = true,
     .label = label_other_axes},
};

const ls_family ls_layout_ops = {"Layout", ops, LS_LENGTH(ops)};

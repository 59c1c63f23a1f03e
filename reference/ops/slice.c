/* Ops that cut, pad or join tensors of any dtype along one axis. */
#include "reference/ops/family.h"

#include "reference/base/limits.h"

#include <inttypes.h>

enum { AXIS, FROM, TO, LENGTH = TO };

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

static void sample_slice(ls_sampler *sampler) {
    static const int64_t ranges[][3] = {{0, 1, 3}, {1, 0, 5},  {1, 2, 2},
                                        {1, 4, 5}, {2, 1, 34}, {2, 0, 64}};
    const ls_type x = ls_sized(sampler, LS_TYPE(sampler->dtype, 3, 5, 65));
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
    const ls_type x = ls_sized(sampler, LS_TYPE(sampler->dtype, 3, 5, 7));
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
            inputs[i] = (ls_sample_input){ls_sized(sampler, LS_TYPE(sampler->dtype, 2, 3, 5))};
            if (!sampler->lengths || i % 2)
                inputs[i].type.shape[axis] = lengths[i];
        }
        for (int count = 1; count <= LS_LENGTH(lengths); count += 2)
            ls_offer(sampler, &(ls_args){.attrs.ints = {axis}}, inputs, count);
    }
}

static const ls_op_def ops[] = {
    {LS_MOVES(slice, LS_OP_PUBLIC), .signature = "x -> y",
     .meaning = "Positions `[from, to)` of `axis`.", .ints = {"axis", "from", "to"}, LS_INPUTS(1),
     .linear = 1, .label = label_other_axes},
    {LS_MOVES(pad, 0), .signature = "x -> y",
     .meaning = "y has `length` positions on `axis`. x starts at `from`, and the rest are +0.",
     .ints = {"axis", "from", "length"}, LS_INPUTS(1), .linear = 1, .label = label_other_axes},
    {LS_MOVES(concat, LS_OP_PUBLIC), .signature = "x, .. -> y",
     .meaning = "Joins any number of inputs, in order, along `axis`.", .ints = {"axis"},
     .min_inputs = 1, .max_inputs = LS_MAX_OPS, .additive = true, .label = label_other_axes},
};

const ls_family ls_slice_ops = {"Slices", ops, LS_LENGTH(ops)};

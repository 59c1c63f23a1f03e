/* Collectives. Their kernels see an input and an output for each member.
 *
 * A ring or a tree may round to the tensor's own type after each addition, in any order. No partial
 * sum is larger than the total of the positive terms or of the negative ones, so each addition but
 * the last is allowed a rounding of that size. All members must end with the same bits. */
#include "reference/ops/family.h"

#include "reference/number/exact_sum.h"
#include "reference/number/random.h"
#include "reference/number/vector.h"

#include <inttypes.h>

static bool infer_all_reduce(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    return ls_expect_group(&signature->args->attrs, error) &&
           ls_infer_alike(signature, outputs, error);
}

static ls_type stacked(const ls_type *x, int64_t size) {
    ls_type y = {x->dtype, x->ndim + 1, {size}};
    for (int axis = 0; axis < x->ndim; axis++)
        y.shape[axis + 1] = x->shape[axis];
    return y;
}

static bool infer_all_gather(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_attrs *attrs = &signature->args->attrs;
    if (signature->inputs[0].ndim == LS_MAX_DIMS)
        return ls_fail(error, LS_INVALID, "the input may have at most %d axes", LS_MAX_DIMS - 1);
    return ls_expect_group(attrs, error) &&
           ls_yield(outputs, stacked(signature->inputs, attrs->ints[LS_COLLECTIVE_SIZE]));
}

static bool infer_reduce_scatter(const ls_signature *signature, ls_outputs *outputs,
                                 ls_error *error) {
    const ls_type *x = signature->inputs;
    int64_t size = signature->args->attrs.ints[LS_COLLECTIVE_SIZE];
    if (!ls_expect_group(&signature->args->attrs, error) || !ls_expect_rows(x, "the input", error))
        return false;
    if (x->shape[0] != size)
        return ls_fail(error, LS_INVALID, "axis 0 of %s must have the group's size, %" PRId64,
                       ls_type_text(x).text, size);
    ls_type y = {x->dtype, x->ndim - 1};
    for (int axis = 0; axis < y.ndim; axis++)
        y.shape[axis] = x->shape[axis + 1];
    return ls_yield(outputs, y);
}

/* The members' axis, on whichever side has it, stays whole. */
static void label_collective(const ls_signature *signature, const ls_outputs *types,
                             ls_labels *inputs, ls_labels *outputs) {
    int in = signature->inputs[0].ndim, out = types->types[0].ndim, shared = in < out ? in : out;
    for (int axis = 0; axis < shared; axis++)
        inputs->of[in - shared + axis] = outputs->of[out - shared + axis] = axis + 1;
}

/* On the tp axis every rank has all of a replicated value's gradient; on dp, a summand of it. */
static bool has_whole_gradient(const ls_op *op) {
    return !ls_splits_batch(op->args.attrs.ints[LS_COLLECTIVE_AXIS]);
}

LS_GRADIENT_RULE(all_reduce_gradient) {
    return has_whole_gradient(op) ? dy
                                  : LS_EMIT(builder, "all_reduce", &(ls_args){op->args.attrs}, dy);
}

LS_GRADIENT_RULE(all_gather_gradient) {
    int64_t index = op->args.attrs.ints[LS_COLLECTIVE_INDEX];
    if (!has_whole_gradient(op))
        return LS_EMIT(builder, "reduce_scatter", &(ls_args){op->args.attrs}, dy);
    return ls_emit_reshape(builder, ls_emit_slice(builder, dy, 0, index, index + 1),
                           &op->inputs[0]->type);
}

LS_GRADIENT_RULE(reduce_scatter_gradient) {
    return LS_EMIT(builder, "all_gather", &(ls_args){op->args.attrs}, dy);
}

/* The members' terms in an order of the element's own, rounded after each addition. */
static double sum_by_hops(const ls_kernel *kernel, const double *x, int64_t index) {
    ls_dtype dtype = kernel->inputs[0].type.dtype;
    uint64_t order = ls_hash_word(kernel->salt, (uint64_t)index);
    double terms[LS_MAX_RANKS], sum = 0;
    for (int member = 0; member < kernel->n_inputs; member++)
        terms[member] = x[(ptrdiff_t)member * LS_TILE];
    for (uint64_t left = (uint64_t)kernel->n_inputs; left > 0; order /= left, left--) {
        sum = ls_round_at_random(kernel, dtype, sum) + terms[order % left];
        terms[order % left] = terms[left - 1];
    }
    return sum;
}

/* A tile's sums over the members, in their order. */
typedef struct {
    double sum[LS_TILE];
    double lost[LS_TILE];                        /* 0 where no addition rounded */
    double positive[LS_TILE], negative[LS_TILE]; /* the sizes of the finite terms, by sign */
} running_sums;

LS_VECTORISED static void add_member(running_sums *sums, const double *x, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        double sum = sums->sum[i] + x[i], added = sum - sums->sum[i];
        int64_t size = ls_bits(x[i]) & INT64_MAX, is_negative = ls_bits(x[i]) < 0;
        size = ls_select(size < ls_bits(INFINITY), size, 0);
        sums->lost[i] += fabs((sums->sum[i] - (sum - added)) + (x[i] - added));
        sums->sum[i] = sum;
        sums->positive[i] += ls_from_bits(ls_select(is_negative, 0, size));
        sums->negative[i] += ls_from_bits(ls_select(is_negative, size, 0));
    }
}

/* Every addition but the last, whose rounding is the output's, errs by a unit of the dtype. */
static double hops_slack(const ls_kernel *kernel, double reach) {
    ls_dtype dtype = kernel->inputs[0].type.dtype;
    double hops = kernel->n_inputs - 2;
    if (hops <= 0)
        return 0;
    double unit = dtype == LS_F64 ? kernel->unit : ls_unit_roundoff(dtype) + kernel->unit;
    double slack = ls_roundings_of(kernel, hops, unit) * reach;
    if (kernel->liberties.flushes_subnormals)
        slack += hops * ls_smallest_normal(dtype);
    return ls_unless_overflow(kernel, slack,
                              (reach + slack) * (kernel->largest / ls_largest(dtype)));
}

/* Sums [source, source + count) of the inputs into an output, from `first` on. */
static void reduce_into(ls_task *task, int output, int64_t source, int64_t first, int64_t count) {
    const ls_kernel *kernel = task->kernel;
    ls_dtype dtype = kernel->inputs[0].type.dtype;
    double x[LS_MAX_RANKS * LS_TILE], slack[LS_TILE], peak = 0;
    running_sums sums;
    for (int64_t i = 0; i < count; i++)
        sums.sum[i] = sums.lost[i] = sums.positive[i] = sums.negative[i] = 0;
    for (ptrdiff_t member = 0; member < kernel->n_inputs; member++) {
        ls_load(kernel, (int)member, source, count, x + member * LS_TILE);
        add_member(&sums, x + member * LS_TILE, count);
    }
    for (int64_t i = 0; i < count; i++) {
        /* No partial sum, in any order, is larger. */
        double reach = sums.positive[i] > sums.negative[i] ? sums.positive[i] : sums.negative[i];
        peak = reach > peak ? reach : peak;
        slack[i] = kernel->mode == LS_AUDIT ? hops_slack(kernel, reach) : 0;
        if (kernel->mode == LS_PERTURBED && kernel->n_inputs > 2)
            sums.sum[i] = sum_by_hops(kernel, x + i, source + i);
        else if (sums.lost[i] != 0)
            sums.sum[i] = ls_exact_sum(dtype, x + i, LS_TILE, kernel->n_inputs);
    }
    if (kernel->mode != LS_AUDIT)
        ls_note_peak(&task->tally, dtype, peak);
    if (kernel->mode == LS_PERTURBED)
        task->tally.may_overflow |= hops_slack(kernel, peak) < 0;
    ls_store(task, output, first, count, sums.sum, slack);
}

/* The first member that is here gets the sum, and the others its bits. */
static void all_reduce_tile(ls_task *task, int64_t tile) {
    const ls_kernel *kernel = task->kernel;
    const ls_tensor *leader = NULL;
    int64_t first = tile * LS_TILE;
    int64_t count = ls_block_length(ls_elements(&kernel->inputs[0].type), first, LS_TILE);
    for (int member = 0; member < kernel->n_outputs; member++) {
        if (!kernel->outputs[member].data)
            continue;
        if (leader) {
            ls_store_bits(task, member, first, count, ls_address(leader, first));
            continue;
        }
        leader = &kernel->outputs[member];
        reduce_into(task, member, first, first, count);
    }
}

static void reduce_scatter_tile(ls_task *task, int64_t tile) {
    const ls_kernel *kernel = task->kernel;
    int64_t first = tile * LS_TILE, part = ls_elements(&kernel->outputs[0].type);
    for (int member = 0; member < kernel->n_outputs; member++)
        if (kernel->outputs[member].data)
            reduce_into(task, member, member * part + first, first,
                        ls_block_length(part, first, LS_TILE));
}

static void gather_member(ls_task *task, int64_t member) {
    const ls_kernel *kernel = task->kernel;
    int64_t part = ls_elements(&kernel->inputs[0].type);
    for (int source = 0; kernel->outputs[member].data && source < kernel->n_inputs; source++)
        ls_store_bits(task, (int)member, source * part, part, kernel->inputs[source].data);
}

static bool all_reduce_kernel(ls_kernel *kernel, ls_error *error) {
    return ls_run_tiles(kernel, all_reduce_tile, ls_elements(&kernel->inputs[0].type), NULL, error);
}

static bool reduce_scatter_kernel(ls_kernel *kernel, ls_error *error) {
    return ls_run_tiles(kernel, reduce_scatter_tile, ls_elements(&kernel->outputs[0].type), NULL,
                        error);
}

static bool all_gather_kernel(ls_kernel *kernel, ls_error *error) {
    ls_loop loop = {gather_member, kernel->n_outputs, ls_elements(&kernel->inputs[0].type)};
    return ls_run_loop(kernel, &loop, error);
}

static void sample_collective(ls_sampler *sampler) {
    static const int sizes[] = {1, 2, 3, 4, 8};
    const ls_type shapes[] = {
        {.ndim = 0},
        {.ndim = 1, {0}},
        {.ndim = 2, {ls_length_or(sampler, 0, 3), ls_length_or(sampler, 1, 11)}},
        {.ndim = 1, {1025}}};
    bool scatters = sampler->def->kernel == reduce_scatter_kernel;
    for (int i = 0; i < LS_LENGTH(sizes); i++) {
        for (int j = 0; j < LS_LENGTH(shapes); j++) {
            ls_type x = ls_with_dtype(shapes[j], sampler->dtype);
            LS_OFFER(sampler, (&(ls_args){.attrs.ints = {LS_MESH_DP, sizes[i]}}),
                     {scatters ? stacked(&x, sizes[i]) : x});
        }
    }
}

#define COLLECTIVE(op)                                                                             \
    .name = #op, .ints = {"axis", "size", "index", "among"}, LS_INPUTS(1), .amp = LS_AMP_GRAY,     \
    .linear = 1, .infer = infer_##op, .gradient = op##_gradient, .label = label_collective,        \
    .kernel = op##_kernel, .sample = sample_collective

static const ls_op_def ops[] = {
    {COLLECTIVE(all_reduce), .signature = "x -> y",
     .meaning = "Every member gets the sum of the members' x. A device may add in any order and "
                "round to T after each addition, but all members must get the same bits.",
     .flags = LS_OP_COLLECTIVE},
    {COLLECTIVE(all_gather), .signature = "x[..] -> y[size, ..]",
     .meaning = "Every member gets `y[i]` = member i's x.",
     .flags = LS_OP_COLLECTIVE | LS_OP_EXACT | LS_OP_ANY_DTYPE},
    {COLLECTIVE(reduce_scatter), .signature = "x[size, ..] -> y[..]",
     .meaning = "Member i gets the sum of the members' `x[i]`, rounded as in `all_reduce`.",
     .flags = LS_OP_COLLECTIVE | LS_OP_SCATTERS},
};

const ls_family ls_collective_ops = {"Collectives", ops, LS_LENGTH(ops)};

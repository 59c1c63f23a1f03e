#include "reference/passes/partition.h"

ls_partition ls_partition_of(const ls_compilation *compilation, ls_mesh_axis mesh, int64_t length) {
    const int parts = compilation->size[mesh];
    ls_partition partition = {mesh, parts, compilation->index[mesh], parts, NULL};
    if (mesh == LS_MESH_MICRO && compilation->job->accumulate.sizes) {
        partition.sizes = compilation->job->accumulate.sizes;
        partition.cells = 0;
        for (int member = 0; member < parts; member++)
            partition.cells += partition.sizes[member];
    } else if (length % parts != 0) {
        partition.cells = length;
    }
    return partition;
}

static int64_t cells_of(const ls_partition *partition, int member) {
    if (partition->sizes)
        return partition->sizes[member];
    return partition->cells / partition->parts + (member < partition->cells % partition->parts);
}

bool ls_partition_fits(const ls_partition *partition, int64_t length) {
    for (int member = 0; member < partition->parts; member++)
        if (cells_of(partition, member) * length % partition->cells != 0)
            return false;
    return true;
}

int64_t ls_part_start(const ls_partition *partition, int member, int64_t length) {
    int64_t start = 0;
    for (int earlier = 0; earlier < member; earlier++)
        start += cells_of(partition, earlier) * length / partition->cells;
    return start;
}

static int64_t part_length(const ls_partition *partition, int member, int64_t length) {
    return cells_of(partition, member) * length / partition->cells;
}

void ls_narrow(ls_value *x, int axis, const ls_partition *partition) {
    const int64_t length = x->type.shape[axis];
    x->region.origin[axis] += ls_part_start(partition, partition->index, length);
    x->type.shape[axis] = part_length(partition, partition->index, length);
    x->split |= 1U << partition->mesh;
    x->partial &= ~(1U << partition->mesh);
}

static ls_value *placed_as_part(ls_value *part, const ls_value *whole, int axis,
                                const ls_partition *partition) {
    ls_value model = *whole;
    ls_narrow(&model, axis, partition);
    return ls_placed_like(part, &model);
}

/* Always a new value, even when the part is the whole axis. */
static ls_value *emit_part(ls_builder *builder, ls_value *x, int axis,
                           const ls_partition *partition, int member) {
    const int64_t length = x->type.shape[axis], start = ls_part_start(partition, member, length);
    const ls_args args = {
        .attrs.ints = {axis, start, start + part_length(partition, member, length)}};
    return LS_EMIT(builder, "slice", &args, x);
}

ls_value *ls_emit_own_part(ls_builder *builder, ls_value *x, int axis,
                           const ls_partition *partition) {
    return placed_as_part(emit_part(builder, x, axis, partition, partition->index), x, axis,
                          partition);
}

/* [count, ...shape] */
static ls_type stacked(ls_builder *builder, const ls_type *type, int64_t count) {
    ls_type stack = {type->dtype, type->ndim + 1, {count}};
    if (stack.ndim > LS_MAX_DIMS) {
        ls_builder_fail(builder, LS_INVALID, "a tensor of %d axes cannot move between ranks",
                        type->ndim);
        return *type;
    }
    for (int axis = 0; axis < type->ndim; axis++)
        stack.shape[axis + 1] = type->shape[axis];
    return stack;
}

/* Equal parts of the first axis already lie one after the other in memory. */
static bool is_stacked_already(int axis, const ls_partition *partition) {
    return axis == 0 && partition->cells == partition->parts;
}

ls_value *ls_emit_reduce_scatter(ls_compilation *compilation, ls_value *x, int axis,
                                 const ls_partition *partition) {
    ls_builder *builder = &compilation->builder;
    const int64_t length = x->type.shape[axis];
    ls_type longest = x->type;
    longest.shape[axis] = part_length(partition, 0, length);

    ls_value *rows = x;
    if (!is_stacked_already(axis, partition)) {
        ls_value *parts[LS_MAX_RANKS];
        for (int member = 0; member < partition->parts; member++)
            parts[member] = ls_emit_pad(builder, emit_part(builder, x, axis, partition, member),
                                        axis, 0, longest.shape[axis]);
        rows = ls_emit_op(builder, "concat", parts, partition->parts, NULL)->outputs[0];
    }
    const ls_type stack = stacked(builder, &longest, partition->parts);
    const ls_args group = ls_group(compilation, partition->mesh);
    ls_value *sum =
        LS_EMIT(builder, "reduce_scatter", &group, ls_emit_reshape(builder, rows, &stack));
    sum = ls_emit_slice(builder, sum, axis, 0, part_length(partition, partition->index, length));
    return placed_as_part(sum, x, axis, partition);
}

ls_value *ls_emit_all_gather(ls_compilation *compilation, ls_value *x, int axis,
                             const ls_partition *partition, const ls_value *whole) {
    ls_builder *builder = &compilation->builder;
    const int64_t length = whole->type.shape[axis];
    ls_value *padded = ls_emit_pad(builder, x, axis, 0, part_length(partition, 0, length));
    const ls_args group = ls_group(compilation, partition->mesh);
    ls_value *stack = LS_EMIT(builder, "all_gather", &group, padded);
    if (is_stacked_already(axis, partition))
        return ls_placed_like(ls_emit_reshape(builder, stack, &whole->type), whole);

    ls_value *parts[LS_MAX_RANKS];
    for (int member = 0; member < partition->parts; member++) {
        ls_value *part = ls_emit_slice(builder, stack, 0, member, member + 1);
        part = ls_emit_reshape(builder, part, &padded->type);
        parts[member] =
            ls_emit_slice(builder, part, axis, 0, part_length(partition, member, length));
    }
    const ls_args along = {.attrs.ints = {axis}};
    return ls_placed_like(
        ls_emit_op(builder, "concat", parts, partition->parts, &along)->outputs[0], whole);
}

/* The length of a member's part of `whole`. */
static int64_t split_length(ls_split split, int member, const ls_value *whole) {
    return part_length(split.partition, member, whole->type.shape[split.axis]);
}

ls_value *ls_emit_all_to_all(ls_compilation *compilation, ls_value *x, ls_split from, ls_split to,
                             const ls_value *whole) {
    ls_builder *builder = &compilation->builder;
    const int members = to.partition->parts;
    ls_type longest = x->type;
    longest.shape[from.axis] = split_length(from, 0, whole);
    longest.shape[to.axis] = split_length(to, 0, whole);

    ls_value *parts[LS_MAX_RANKS];
    ls_value *stack = ls_emit_pad(builder, x, from.axis, 0, longest.shape[from.axis]);
    if (!is_stacked_already(to.axis, to.partition)) {
        for (int member = 0; member < members; member++)
            parts[member] =
                ls_emit_pad(builder, emit_part(builder, stack, to.axis, to.partition, member),
                            to.axis, 0, longest.shape[to.axis]);
        stack = ls_emit_op(builder, "concat", parts, members, NULL)->outputs[0];
    }
    const ls_type type = stacked(builder, &longest, members);
    const ls_args group = ls_group(compilation, to.partition->mesh);
    stack = LS_EMIT(builder, "all_to_all", &group, ls_emit_reshape(builder, stack, &type));

    for (int member = 0; member < members; member++) {
        ls_value *part = ls_emit_slice(builder, stack, 0, member, member + 1);
        part = ls_emit_reshape(builder, part, &longest);
        part =
            ls_emit_slice(builder, part, to.axis, 0, split_length(to, to.partition->index, whole));
        parts[member] =
            ls_emit_slice(builder, part, from.axis, 0, split_length(from, member, whole));
    }
    const ls_args along = {.attrs.ints = {from.axis}};
    return placed_as_part(ls_emit_op(builder, "concat", parts, members, &along)->outputs[0], whole,
                          to.axis, to.partition);
}

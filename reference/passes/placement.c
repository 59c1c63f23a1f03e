#include "reference/passes/placement.h"

enum { SEQUENCE_AXIS = 1 };

void ls_place_split(ls_splitter *splitter, ls_value *x, int axis, const ls_partition *partition) {
    ls_narrow(x, axis, partition);
    splitter->values[x->id].own = (ls_placed){x, x->id, LS_SPLIT, axis, *partition};
}

/* A custom backward runs later, or not at all, so nothing made for it may be used elsewhere. */
static bool may_keep(const ls_splitter *splitter) {
    return splitter->compilation->builder.site.phase == LS_FORWARD;
}

static ls_value *at_hand(const ls_placement *placement) {
    return placement->own.kind == LS_REPLICATED ? placement->own.value : placement->replicated;
}

static void refuse_isolation(ls_splitter *splitter) {
    ls_builder_fail(&splitter->compilation->builder, LS_INVALID,
                    "this op mixes samples from different %s; the loss must be a sum or mean over "
                    "samples",
                    splitter->mesh == LS_MESH_MICRO
                        ? "micro-batches of `accumulate`"
                        : "ranks, which only parallel.sync = \"placement\" can do");
}

/* An isolated member can still work out, from the whole batch, a value that no parameter affects:
 * the number of counted tokens, say. Repeats the unsplit ops that lead to value `id`. */
static ls_value *compute_from_whole_batch(ls_splitter *splitter, int id) {
    ls_builder *builder = &splitter->compilation->builder;
    const int n_values = splitter->unsplit->n_values;
    bool *needed = ls_builder_alloc(builder, n_values, sizeof *needed);
    ls_value **copies = ls_builder_alloc(builder, n_values, sizeof(ls_value *));
    if (splitter->values[id].trainable)
        refuse_isolation(splitter);
    if (!ls_builder_ok(builder))
        return &builder->placeholder;

    const ls_op *last = splitter->values[id].whole->producer;
    needed[id] = true;
    for (const ls_op *op = last; op; op = op->previous) {
        for (int i = 0; i < op->n_inputs && op->n_outputs && needed[op->outputs[0]->id]; i++) {
            const int input = op->inputs[i]->id;
            copies[input] = at_hand(&splitter->values[input]);
            needed[input] = !copies[input];
        }
    }
    for (const ls_op *op = splitter->unsplit->first; op != last->next; op = op->next) {
        if (!op->n_outputs || !needed[op->outputs[0]->id])
            continue;
        ls_value **inputs = ls_builder_alloc(builder, op->n_inputs, sizeof(ls_value *));
        if (!inputs)
            return &builder->placeholder;
        for (int i = 0; i < op->n_inputs; i++)
            inputs[i] = copies[op->inputs[i]->id];
        const ls_site site = builder->site;
        builder->site.node = op->site.node;
        copies[op->outputs[0]->id] = ls_op_is(op, "custom_result")
                                         ? inputs[0]
                                         : ls_emit_copy(builder, op, inputs)->outputs[0];
        builder->site = site;
    }
    return copies[id];
}

ls_placed ls_make_replicated(ls_splitter *splitter, ls_placed x) {
    if (x.kind == LS_REPLICATED)
        return x;
    ls_placement *placement = &splitter->values[x.id];
    ls_value *value = placement->replicated;
    if (!value && splitter->isolated)
        value = compute_from_whole_batch(splitter, x.id);
    else if (!value && x.kind == LS_PARTIAL)
        value = ls_emit_all_reduce(splitter->compilation, x.value, 1U << splitter->mesh);
    else if (!value)
        value = ls_emit_all_gather(splitter->compilation, x.value, x.axis, &x.partition,
                                   placement->whole);
    if (may_keep(splitter))
        placement->replicated = value;
    return (ls_placed){value, x.id, LS_REPLICATED};
}

static bool scatters_sequence(const ls_splitter *splitter, const ls_type *type) {
    const ls_parallel *parallel = &splitter->compilation->job->parallel;
    if (splitter->mesh != LS_MESH_TP || !parallel->sequence || type->ndim < 3 ||
        type->shape[SEQUENCE_AXIS] == 1)
        return false;
    const int64_t length = type->shape[SEQUENCE_AXIS];
    if (length >= parallel->tp && (length % parallel->tp == 0 || parallel->uneven))
        return true;
    ls_builder_fail(&splitter->compilation->builder, LS_INVALID,
                    "parallel.sequence cannot split axis 1 of %s among tp = %d ranks",
                    ls_type_text(type).text, parallel->tp);
    return false;
}

ls_placed ls_make_complete(ls_splitter *splitter, ls_placed x) {
    if (x.kind != LS_PARTIAL)
        return x;
    ls_placement *placement = &splitter->values[x.id];
    if (placement->summed.value)
        return placement->summed;
    if (!scatters_sequence(splitter, &x.value->type))
        return ls_make_replicated(splitter, x);

    x.kind = LS_SPLIT;
    x.axis = SEQUENCE_AXIS;
    x.partition = ls_partition_of(splitter->compilation, LS_MESH_TP, x.value->type.shape[x.axis]);
    x.value = ls_emit_reduce_scatter(splitter->compilation, x.value, x.axis, &x.partition);
    if (may_keep(splitter))
        placement->summed = x;
    return x;
}

ls_placed ls_make_shared(ls_splitter *splitter, ls_placed x) {
    x = ls_make_replicated(splitter, x);
    ls_placement *placement = &splitter->values[x.id];
    if (ls_splits_batch(splitter->mesh) || !placement->trainable || !may_keep(splitter))
        return x;
    if (!placement->shared) {
        const ls_args group = ls_group(splitter->compilation, splitter->mesh);
        placement->shared = ls_placed_like(
            LS_EMIT(&splitter->compilation->builder, "share", &group, x.value), x.value);
    }
    x.value = placement->shared;
    return x;
}

static bool is_split_as(ls_placed x, int axis, const ls_partition *partition) {
    return x.kind == LS_SPLIT && x.axis == axis && x.partition.cells == partition->cells;
}

/* This is how tokens go to their experts, and come back. */
static ls_placed move_split(ls_splitter *splitter, ls_placed x, int axis,
                            const ls_partition *partition) {
    ls_placement *placement = &splitter->values[x.id];
    if (is_split_as(placement->moved, axis, partition))
        return placement->moved;
    const ls_split from = {x.axis, &x.partition}, to = {axis, partition};
    ls_value *part = ls_emit_all_to_all(splitter->compilation, x.value, from, to, placement->whole);
    const ls_placed moved = {part, x.id, LS_SPLIT, axis, *partition};
    if (may_keep(splitter))
        placement->moved = moved;
    return moved;
}

ls_placed ls_make_split(ls_splitter *splitter, ls_placed x, int axis,
                        const ls_partition *partition) {
    if (is_split_as(x, axis, partition))
        return x;
    if (x.kind == LS_SPLIT && x.axis != axis && splitter->mesh == LS_MESH_EP)
        return move_split(splitter, x, axis, partition);
    x = ls_make_shared(splitter, x);
    ls_value *part = ls_emit_own_part(&splitter->compilation->builder, x.value, axis, partition);
    return (ls_placed){part, x.id, LS_SPLIT, axis, *partition};
}

ls_placed ls_make_partial(ls_splitter *splitter, ls_placed x) {
    ls_builder *builder = &splitter->compilation->builder;
    if (x.kind == LS_PARTIAL)
        return x;
    if (x.kind == LS_SPLIT) { /* zeros around the part */
        const ls_value *whole = splitter->values[x.id].whole;
        const int64_t length = whole->type.shape[x.axis];
        const int64_t start = ls_part_start(&x.partition, x.partition.index, length);
        x.value = ls_placed_like(ls_emit_pad(builder, x.value, x.axis, start, length), whole);
    } else { /* the first member keeps it all, which unlike a division is exact */
        x.value =
            ls_emit_times(builder, x.value, splitter->compilation->index[splitter->mesh] == 0);
    }
    x.value->partial |= 1U << splitter->mesh;
    return (ls_placed){x.value, x.id, LS_PARTIAL};
}

/* The shard pass. It splits the program along one axis of the mesh at a time. Along that axis every
 * value is replicated, split on one of its own axes, or partial: a summand of the true value. The
 * leaves' placements are given. For each op, one split input leads; the op's labels say how the
 * other inputs must then be split, and how its outputs come out. An input that lies otherwise is
 * moved by a collective. The invariant is that joining the parts of any value, or adding its
 * summands, gives the value of the unsplit program. Gathering every input always keeps it, so every
 * model is right under every plan, if not always efficient. */
#include "reference/passes/leaves.h"

#include <string.h>

/* An op's inputs and sharding rule, in the shapes that they had before this split. */
typedef struct {
    ls_op *op;
    ls_placed *inputs;
    ls_labels *labels, output_labels[LS_MAX_OUTPUTS];
} visit;

static const ls_type *whole_type(const ls_splitter *splitter, int id) {
    return &splitter->values[id].whole->type;
}

static int axis_with(const ls_labels *labels, int label) {
    for (int axis = 0; axis < LS_MAX_DIMS; axis++)
        if (labels->of[axis] == label)
            return axis;
    return -1;
}

static void place_partial(ls_splitter *splitter, ls_value *x) {
    x->partial |= 1U << splitter->mesh;
    splitter->values[x->id].own.kind = LS_PARTIAL;
}

/* Summands along dp and micro-batches are left for the passes that sum the gradients. */
static void split_fetch(ls_splitter *splitter, visit *at) {
    if (!ls_splits_batch(splitter->mesh))
        at->inputs[0] = ls_make_complete(splitter, at->inputs[0]);
    else if (strcmp(at->op->args.name, LS_TRACE_LOSS) == 0)
        at->inputs[0] = ls_make_partial(splitter, at->inputs[0]);
}

/* The placement of a value's gradient, by the conventions in placement.h. */
static ls_placement_kind gradient_kind(const ls_splitter *splitter, ls_placement_kind kind) {
    if (kind == LS_SPLIT)
        return LS_SPLIT;
    return kind == LS_REPLICATED && ls_splits_batch(splitter->mesh) ? LS_PARTIAL : LS_REPLICATED;
}

static void split_custom_marker(ls_splitter *splitter, visit *at) {
    const bool is_gradient = ls_op_is(at->op, "custom_gradient");
    const ls_placed x = at->inputs[is_gradient];
    const ls_placement_kind kind =
        ls_op_is(at->op, "custom_result") ? x.kind : gradient_kind(splitter, x.kind);
    if (is_gradient) {
        ls_placed *g = &at->inputs[0];
        *g = kind == LS_SPLIT     ? ls_make_split(splitter, *g, x.axis, &x.partition)
             : kind == LS_PARTIAL ? ls_make_partial(splitter, *g)
                                  : ls_make_replicated(splitter, *g);
        return;
    }
    splitter->values[at->op->outputs[0]->id].trainable = !splitter->compilation->job->forward_only;
    if (kind == LS_SPLIT)
        ls_place_split(splitter, at->op->outputs[0], x.axis, &x.partition);
    else if (kind == LS_PARTIAL)
        place_partial(splitter, at->op->outputs[0]);
}

static bool is_linear_in(const ls_splitter *splitter, const ls_op *op, int input) {
    if (ls_op_is(op, "cast")) /* it rounds, so the sum comes first wherever that is possible */
        return splitter->isolated;
    return input < 32 && op->def->linear >> input & 1;
}

static bool keep_all_partial(ls_splitter *splitter, visit *at) {
    bool any = false, all = true, split = false;
    for (int i = 0; i < at->op->n_inputs; i++) {
        any |= at->inputs[i].kind == LS_PARTIAL;
        all &= at->inputs[i].kind == LS_PARTIAL;
        split |= at->inputs[i].kind == LS_SPLIT;
    }
    if (!all && !(any && !split && splitter->isolated))
        return false;
    for (int i = 0; i < at->op->n_inputs; i++)
        at->inputs[i] = ls_make_partial(splitter, at->inputs[i]);
    return true;
}

/* Lets a summand pass through a linear op, so that a loss needs no collective on its way. */
static bool keep_partial(ls_splitter *splitter, visit *at) {
    if (!ls_splits_batch(splitter->mesh))
        return false;
    if (at->op->def->additive && !ls_op_is(at->op, "cast"))
        return keep_all_partial(splitter, at);
    int kept = -1;
    for (int i = 0; i < at->op->n_inputs; i++) {
        if (at->inputs[i].kind == LS_SPLIT)
            return false;
        if (at->inputs[i].kind == LS_PARTIAL && is_linear_in(splitter, at->op, i) &&
            (kept < 0 || splitter->values[at->inputs[i].id].trainable))
            kept = i;
    }
    for (int i = 0; i < at->op->n_inputs && kept >= 0; i++)
        if (i != kept)
            at->inputs[i] = ls_make_replicated(splitter, at->inputs[i]);
    return kept >= 0;
}

static bool read_rule(ls_splitter *splitter, visit *at) {
    const ls_op *op = at->op;
    ls_builder *builder = &splitter->compilation->builder;
    ls_type *types = ls_builder_alloc(builder, op->n_inputs, sizeof *types);
    at->labels = ls_builder_alloc(builder, op->n_inputs, sizeof *at->labels);
    if (!types || !at->labels)
        return false;
    ls_outputs outputs = {.count = op->n_outputs};
    for (int i = 0; i < op->n_inputs; i++)
        types[i] = *whole_type(splitter, at->inputs[i].id);
    for (int i = 0; i < op->n_outputs; i++)
        outputs.types[i] = op->outputs[i]->type;
    if (op->def->label)
        op->def->label(&(ls_signature){op->n_inputs, types, &op->args}, &outputs, at->labels,
                       at->output_labels);
    return true;
}

/* Whether the partition fits each input's axis that has this label. */
static bool fits_inputs(const ls_splitter *splitter, const visit *at, int label,
                        const ls_partition *partition) {
    for (int i = 0; i < at->op->n_inputs; i++) {
        const int axis = axis_with(&at->labels[i], label);
        if (axis >= 0 &&
            !ls_partition_fits(partition, whole_type(splitter, at->inputs[i].id)->shape[axis]))
            return false;
    }
    return true;
}

/* The split input whose split the op keeps, or -1. Activations move sooner than weights do. */
static int choose_leader(const ls_splitter *splitter, const visit *at) {
    int leader = -1;
    for (int i = 0; i < at->op->n_inputs; i++) {
        const ls_placed *x = &at->inputs[i];
        const int label = x->kind == LS_SPLIT ? at->labels[i].of[x->axis] : 0;
        if (label == 0 || !fits_inputs(splitter, at, label, &x->partition))
            continue;
        const int axis = axis_with(&at->output_labels[0], label);
        if (axis >= 0 && !ls_partition_fits(&x->partition, at->op->outputs[0]->type.shape[axis]))
            continue;
        if (leader < 0 || (splitter->values[at->inputs[leader].id].from_inputs &&
                           !splitter->values[x->id].from_inputs))
            leader = i;
    }
    return leader;
}

/* Returns whether the op sums over the axis that is split. */
static bool split_work(ls_splitter *splitter, visit *at) {
    ls_op *op = at->op;
    for (int i = 0; i < op->n_inputs; i++)
        at->inputs[i] = ls_make_complete(splitter, at->inputs[i]);
    const int leader = read_rule(splitter, at) ? choose_leader(splitter, at) : -1;
    if (leader < 0) {
        for (int i = 0; i < op->n_inputs; i++)
            at->inputs[i] = ls_make_replicated(splitter, at->inputs[i]);
        return false;
    }
    const ls_partition partition = at->inputs[leader].partition;
    const int label = at->labels[leader].of[at->inputs[leader].axis];
    for (int i = 0; i < op->n_inputs; i++) {
        const int axis = axis_with(&at->labels[i], label);
        at->inputs[i] = axis < 0 ? ls_make_shared(splitter, at->inputs[i])
                                 : ls_make_split(splitter, at->inputs[i], axis, &partition);
    }
    for (int i = 0; i < op->n_outputs; i++) {
        const int axis = axis_with(&at->output_labels[i], label);
        if (axis >= 0)
            ls_place_split(splitter, op->outputs[i], axis, &partition);
        else if (ls_is_float(op->outputs[i]->type.dtype))
            place_partial(splitter, op->outputs[i]);
    }
    op->args.result.ndim = op->outputs[0]->type.ndim;
    memcpy(op->args.result.shape, op->outputs[0]->type.shape, sizeof op->args.result.shape);
    return axis_with(&at->output_labels[0], label) < 0;
}

/* Ranks with unequal shares of the batch or of the experts may split one value in different ways.
 * The members of a collective between them agree on its shape only if all take it whole. */
static bool joins_unequal_shares(const ls_splitter *splitter, const ls_op *op) {
    return op->def->flags & LS_OP_COLLECTIVE &&
           (splitter->mesh == LS_MESH_EP || op->args.attrs.ints[LS_COLLECTIVE_AXIS] == LS_MESH_EP);
}

static void split_op(ls_splitter *splitter, ls_op *op) {
    ls_builder *builder = &splitter->compilation->builder;
    ls_emit_before(builder, op);
    visit at = {op, ls_builder_alloc(builder, op->n_inputs, sizeof(ls_placed))};
    if (!at.inputs)
        return;
    for (int i = 0; i < op->n_inputs; i++) {
        const ls_placement *input = &splitter->values[op->inputs[i]->id];
        at.inputs[i] = input->own;
        if (op->n_outputs && ls_is_float(op->outputs[0]->type.dtype)) {
            splitter->values[op->outputs[0]->id].trainable |= input->trainable;
            splitter->values[op->outputs[0]->id].from_inputs |= input->from_inputs;
        }
    }

    bool contracts = false;
    if (ls_op_is(op, "feed"))
        ls_split_feed(splitter, op);
    else if (ls_op_is(op, "fetch"))
        split_fetch(splitter, &at);
    else if (op->def->flags & LS_OP_MARKER)
        split_custom_marker(splitter, &at);
    else if (joins_unequal_shares(splitter, op))
        at.inputs[0] = ls_make_replicated(splitter, at.inputs[0]);
    else if (op->n_inputs && keep_partial(splitter, &at))
        place_partial(splitter, op->outputs[0]);
    else
        contracts = split_work(splitter, &at);

    for (int i = 0; i < op->n_inputs; i++)
        op->inputs[i] = at.inputs[i].value;
    if (contracts && op->def->contract && ls_builder_ok(builder)) {
        const ls_args group = ls_group(splitter->compilation, splitter->mesh);
        if (!ls_splits_batch(splitter->mesh))
            op->def->contract(builder, op, &group);
        else
            ls_builder_fail(builder, LS_INVALID, "%s cannot run across the batch's axis",
                            op->def->name);
    }
    ls_reinfer(builder, op);
}

void ls_split_program(ls_compilation *compilation, ls_mesh_axis axis) {
    ls_builder *builder = &compilation->builder;
    ls_program *program = builder->program;
    if (compilation->size[axis] == 1 || !ls_builder_ok(builder))
        return;
    ls_splitter splitter = {
        .compilation = compilation,
        .mesh = axis,
        .isolated = axis == LS_MESH_MICRO ||
                    (axis == LS_MESH_DP && ls_averages_gradients(compilation->job)),
        .unsplit = ls_program_copy(program, program->arena, builder->error),
        .values = ls_builder_alloc(builder, program->n_values, sizeof(ls_placement))};
    if (!splitter.unsplit || !splitter.values)
        return;
    const ls_op *unsplit = splitter.unsplit->first;
    for (ls_op *op = program->first; op && ls_builder_ok(builder); op = op->next) {
        for (int i = 0; i < op->n_outputs; i++) {
            ls_value *x = op->outputs[i];
            splitter.values[x->id] =
                (ls_placement){.own = {x, x->id}, .whole = unsplit->outputs[i]};
        }
        split_op(&splitter, op);
        unsplit = unsplit->next;
    }
}

/* The axes that split the batch go first, since no rule splits the `share` that tp leaves. Stages
 * split no tensor. */
void ls_propagate_placements(ls_compilation *compilation) {
    static const ls_mesh_axis axes[] = {LS_MESH_MICRO, LS_MESH_DP, LS_MESH_EP, LS_MESH_TP};
    for (int i = 0; i < LS_LENGTH(axes); i++)
        ls_split_program(compilation, axes[i]);
}

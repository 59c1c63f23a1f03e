/* The amax pass, for delayed scaling. Each linear layer's history, amax/NODE, moves down by a row
 * once in a step, and its first row becomes the largest amaxes that any micro-batch on any rank has
 * seen of x, w and dy. A maximum has no rounding and no order, so all ranks get the same bits. An
 * operand that the step does not have counts as 0. */
#include "reference/base/glob.h"
#include "reference/passes/fp8.h"
#include "reference/passes/pass.h"

typedef struct {
    ls_op *feed;
    ls_value *seen[LS_FP8_OPERANDS]; /* vectors, with an element for each micro-batch */
} layer_history;

static ls_value *emit_vector(ls_builder *builder, ls_value *x) {
    return ls_emit_reshape(builder, x, &(ls_type){LS_F32, 1, {ls_elements(&x->type)}});
}

static void renew(ls_compilation *compilation, const layer_history *layer) {
    ls_builder *builder = &compilation->builder;
    ls_emit_at_end(compilation, LS_UPDATE, layer->feed);
    ls_value *columns[LS_FP8_OPERANDS];
    for (int i = 0; i < LS_FP8_OPERANDS; i++) {
        columns[i] = layer->seen[i] ? layer->seen[i]
                                    : emit_vector(builder, ls_emit_scalar(builder, LS_F32, 0));
        if (ls_elements(&columns[i]->type) > 1)
            columns[i] = emit_vector(builder, LS_EMIT(builder, "amax", NULL, columns[i]));
    }
    ls_value *row = ls_emit_op(builder, "concat", columns, LS_FP8_OPERANDS, NULL)->outputs[0];
    for (ls_mesh_axis axis = LS_FIRST_RANK_AXIS; axis < LS_MESH_AXES; axis++) {
        if (axis == LS_MESH_PP || compilation->size[axis] == 1) /* one stage has the layer */
            continue;
        const ls_args group = ls_group(compilation, axis);
        const ls_args of_columns = {.attrs.ints = {compilation->size[axis], 1}};
        row = LS_EMIT(builder, "all_gather", &group, row);
        row = emit_vector(builder, LS_EMIT(builder, "amax", &of_columns, row));
    }
    row = ls_emit_reshape(builder, row, &(ls_type){LS_F32, 2, {1, LS_FP8_OPERANDS}});
    ls_value *history = layer->feed->outputs[0];
    ls_value *kept = ls_emit_slice(builder, history, 0, 0, history->type.shape[0] - 1);
    ls_emit_fetch(builder, layer->feed->args.name, LS_EMIT(builder, "concat", NULL, row, kept));
}

void ls_renew_histories(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    if (compilation->job->amp.fp8.scaling != LS_DELAYED_SCALING)
        return;
    int n_nodes = 0;
    LS_EACH_OP(op, builder->program)
        n_nodes = op->site.node >= n_nodes ? op->site.node + 1 : n_nodes;
    layer_history *layers = ls_builder_alloc(builder, n_nodes, sizeof *layers);
    for (ls_op *op = builder->program->first; op && ls_builder_ok(builder); op = op->next) {
        int node = 0;
        ls_fp8_operand operand = LS_FP8_X;
        if (ls_op_is(op, "feed") && ls_after_prefix(op->args.name, LS_TRACE_AMAX))
            layers[op->site.node].feed = op;
        if (!ls_op_is(op, "amax") || op->site.phase == LS_RECOMPUTE || !op->args.name ||
            !ls_parse_fp8_name(op->args.name, &node, &operand))
            continue;
        ls_emit_at_end(compilation, LS_UPDATE, op);
        ls_value **seen = &layers[node].seen[operand], *amax = emit_vector(builder, op->outputs[0]);
        *seen = *seen ? LS_EMIT(builder, "concat", NULL, *seen, amax) : amax;
    }
    for (int node = 0; node < n_nodes && ls_builder_ok(builder); node++)
        if (layers[node].feed)
            renew(compilation, &layers[node]);
}

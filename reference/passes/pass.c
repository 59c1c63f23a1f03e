#include "reference/passes/pass.h"

#include "reference/base/glob.h"

bool ls_is_in_block(const char *scope, const char *block) {
    const char *rest = ls_after_prefix(scope, block);
    return rest && (*rest == '\0' || *rest == '.');
}

unsigned ls_holders(const ls_compilation *compilation, const ls_leaf *leaf) {
    return compilation->holders ? compilation->holders[leaf - compilation->job->leaves] : 1;
}

void ls_emit_before(ls_builder *builder, ls_op *op) {
    builder->before = op;
    builder->site = op->site;
}

void ls_emit_at_end(ls_compilation *compilation, ls_phase phase, const ls_op *model) {
    ls_builder *builder = &compilation->builder;
    builder->before = NULL;
    builder->site = model ? model->site : (ls_site){"", compilation->job->source};
    builder->site.phase = phase;
    builder->site.micro = compilation->index[LS_MESH_MICRO];
}

void ls_emit_fetch_as(ls_builder *builder, const char *prefix, const char *name, ls_value *x) {
    ls_emit_fetch(builder, ls_builder_text(builder, "%s%s", prefix, name), x);
}

ls_op *ls_emit_copy(ls_builder *builder, const ls_op *op, ls_value *const *inputs) {
    ls_op *copy = ls_emit_op(builder, op->def->name, inputs, op->n_inputs, &op->args);
    for (int i = 0; i < op->n_outputs; i++)
        ls_placed_like(copy->outputs[i], op->outputs[i]);
    return copy;
}

void ls_replace_values(ls_program *program, ls_value *const *replacements, int count) {
    LS_EACH_OP(op, program)
        for (int i = 0; i < op->n_inputs; i++)
            while (op->inputs[i]->id < count && replacements[op->inputs[i]->id])
                op->inputs[i] = replacements[op->inputs[i]->id];
}

ls_args ls_group(const ls_compilation *compilation, ls_mesh_axis axis) {
    return (ls_args){.attrs.ints = {[LS_COLLECTIVE_AXIS] = axis,
                                    [LS_COLLECTIVE_SIZE] = compilation->size[axis],
                                    [LS_COLLECTIVE_INDEX] = compilation->index[axis]}};
}

ls_value *ls_emit_all_reduce(ls_compilation *compilation, ls_value *x, unsigned axes) {
    for (ls_mesh_axis axis = LS_FIRST_RANK_AXIS; axis < LS_MESH_AXES; axis++) {
        if (!(axes & 1U << axis) || compilation->size[axis] == 1)
            continue;
        const ls_args group = ls_group(compilation, axis);
        x = ls_placed_like(LS_EMIT(&compilation->builder, "all_reduce", &group, x), x);
        x->partial &= ~(1U << axis);
    }
    return x;
}

ls_value *ls_emit_zeros_like(ls_builder *builder, const ls_value *x) {
    const ls_args args = {.result = x->type};
    return ls_placed_like(ls_emit_op(builder, "fill", NULL, 0, &args)->outputs[0], x);
}

ls_value *ls_emit_times(ls_builder *builder, ls_value *x, double number) {
    ls_value *factor = ls_emit_scalar(builder, x->type.dtype, number);
    return ls_placed_like(LS_EMIT(builder, "mul", NULL, x, factor), x);
}

bool ls_averages_gradients(const ls_job *job) {
    return job->parallel.dp > 1 && job->parallel.sync != LS_SYNC_PLACEMENT;
}

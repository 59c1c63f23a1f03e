/* The accumulate pass: joins the micro-batches' programs into one step: one after the other,
 * or as a pipeline's schedule says. Of the tensors that they fetch, summands are added up, parts
 * are all kept, and of the rest the last one stands. */
#include "reference/passes/pass.h"

enum { MICRO = 1U << LS_MESH_MICRO };

static void supersede(ls_builder *builder, ls_op *earlier, ls_op *fetch) {
    ls_value *x = fetch->inputs[0];
    ls_emit_before(builder, fetch);
    if (x->partial & MICRO)
        fetch->inputs[0] = ls_placed_like(LS_EMIT(builder, "add", NULL, earlier->inputs[0], x), x);
    ls_program_remove(builder->program, earlier);
}

void ls_join_micro_batches(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    ls_program *program = compilation->micro_batches[0];
    builder->program = program;
    for (int micro = 1; micro < compilation->size[LS_MESH_MICRO]; micro++)
        ls_program_append(program, compilation->micro_batches[micro]);
    if (compilation->size[LS_MESH_PP] > 1)
        ls_order_by_schedule(compilation);
    if (compilation->size[LS_MESH_MICRO] == 1)
        return;
    ls_op **latest = ls_builder_alloc(builder, program->n_ops, sizeof(ls_op *));
    ls_index places = {0}; /* of each name in `latest` */
    for (ls_op *op = program->first; op && ls_builder_ok(builder); op = op->next) {
        if (!ls_op_is(op, "fetch") || op->inputs[0]->split & MICRO)
            continue;
        if (!ls_index_add(&places, op->args.name, (int)places.count, program->arena)) {
            ls_builder_fail(builder, LS_FAILED, "out of memory");
            return;
        }
        ls_op **earlier = &latest[ls_index_find(&places, op->args.name)];
        if (*earlier)
            supersede(builder, *earlier, op);
        *earlier = op;
    }
}

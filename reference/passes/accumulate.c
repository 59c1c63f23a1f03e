/* The accumulate pass: joins the micro-batches' programs into one step. Of the tensors that they
 * fetch, summands are added up, parts are all kept, and of the rest the last one stands. */
#include "reference/passes/pass.h"

#include <string.h>

enum { MICRO = 1U << LS_MESH_MICRO };

typedef struct {
    ls_op **fetches; /* the latest of each name */
    int count;
} fetch_list;

/* Micro-batches fetch in much the same order, so the search starts at the last match. */
static int find(const fetch_list *list, const char *name, int start) {
    for (int offset = 0; offset < list->count; offset++) {
        const int i = (start + offset) % list->count;
        if (strcmp(list->fetches[i]->args.name, name) == 0)
            return i;
    }
    return -1;
}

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
    if (compilation->size[LS_MESH_MICRO] == 1)
        return;
    for (int micro = 1; micro < compilation->size[LS_MESH_MICRO]; micro++)
        ls_program_append(program, compilation->micro_batches[micro]);
    fetch_list list = {ls_builder_alloc(builder, program->n_ops, sizeof(ls_op *))};
    if (!list.fetches)
        return;

    int latest = 0;
    LS_EACH_OP(op, program) {
        if (!ls_op_is(op, "fetch") || op->inputs[0]->split & MICRO)
            continue;
        const int known = find(&list, op->args.name, latest);
        if (known >= 0)
            supersede(builder, list.fetches[known], op);
        latest = known >= 0 ? known : list.count++;
        list.fetches[latest] = op;
    }
}

/* The gather pass, for parallel.zero = 3. A rank is fed only its rows of each parameter, and
 * gathers the whole just before the first op that reads it. The backward pass gathers it anew, and
 * casts or transposes it anew, so nothing of a parameter's full size is kept in between. Gathering
 * is exact, so no bit changes. */
#include "reference/passes/partition.h"

/* A parameter, or a value that only holds one in another type or shape. */
typedef struct weight weight;
struct weight {
    ls_value *value;
    const ls_value *whole; /* of a parameter, before it was split */
    weight *source;        /* of the others */
    ls_value *made[2];     /* for the forward pass, and for what follows it */
};

static ls_value *make(ls_compilation *compilation, weight *x, bool later) {
    if (x->made[later])
        return x->made[later];
    if (x->source) {
        ls_value *input = make(compilation, x->source, later);
        x->made[later] =
            ls_emit_copy(&compilation->builder, x->value->producer, &input)->outputs[0];
    } else {
        const ls_partition rows = ls_partition_of(compilation, LS_MESH_DP, x->whole->type.shape[0]);
        x->made[later] = ls_emit_all_gather(compilation, x->value, 0, &rows, x->whole);
    }
    return x->made[later];
}

static void split_param(ls_compilation *compilation, weight *weights, ls_op *feed) {
    const ls_leaf *leaf = ls_leaf_of_feed(compilation->job, feed->args.name);
    ls_value *x = feed->outputs[0];
    ls_value *whole = leaf && leaf->role == LS_PARAM && x->type.ndim > 0
                          ? ls_builder_alloc(&compilation->builder, 1, sizeof *whole)
                          : NULL;
    if (!whole)
        return;
    *whole = *x;
    const ls_partition rows = ls_partition_of(compilation, LS_MESH_DP, x->type.shape[0]);
    ls_narrow(x, 0, &rows);
    feed->args.result = x->type;
    weights[x->id] = (weight){x, whole};
}

static bool only_rearranges(const ls_op *op) {
    return ls_op_is(op, "cast") || ls_op_is(op, "reshape") || ls_op_is(op, "transpose");
}

void ls_gather_params(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    weight *weights = compilation->job->parallel.zero == 3
                          ? ls_builder_alloc(builder, builder->program->n_values, sizeof *weights)
                          : NULL;
    for (ls_op *op = builder->program->first; weights && op && ls_builder_ok(builder);
         op = op->next) {
        const bool later = op->site.phase != LS_FORWARD;
        if (ls_op_is(op, "feed"))
            split_param(compilation, weights, op);
        else if (!later && only_rearranges(op) && weights[op->inputs[0]->id].value)
            weights[op->outputs[0]->id] =
                (weight){op->outputs[0], NULL, &weights[op->inputs[0]->id], {op->outputs[0]}};
        ls_emit_before(builder, op);
        for (int i = 0; i < op->n_inputs; i++)
            if (weights[op->inputs[i]->id].value)
                op->inputs[i] = make(compilation, &weights[op->inputs[i]->id], later);
    }
}

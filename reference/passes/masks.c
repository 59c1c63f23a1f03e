/* The masks pass. A ReLU input near zero may round either way, as may a near tie for the top k, and
 * a framework draws its own dropout; each would drown every other error. So a run records its
 * masks, and the judges' runs are made to follow them. */
#include "reference/number/round.h"
#include "reference/passes/pass.h"

/* Turns `op` into masked(x, the recorded mask). */
static void follow_mask(ls_builder *builder, ls_op *op, const char *name, double factor) {
    ls_value **inputs = ls_builder_alloc(builder, 2, sizeof(ls_value *));
    if (!inputs)
        return;
    ls_type type = op->inputs[0]->type;
    type.dtype = LS_U8;
    inputs[0] = op->inputs[0];
    inputs[1] = ls_emit_feed(builder, name, &type);
    op->def = ls_find_op("masked");
    op->args = (ls_args){.attrs.reals = {factor}};
    op->inputs = inputs;
    op->n_inputs = 2;
    op->n_outputs = 1;
}

static bool is_recorded(const ls_compilation *compilation, const char *name) {
    return compilation->recorded && ls_index_find(compilation->recorded, name) >= 0;
}

static void visit_relu(ls_compilation *compilation, ls_op *op) {
    ls_builder *builder = &compilation->builder;
    const char *name = ls_builder_text(builder, LS_TRACE_RELU "%d", op->site.node);
    if (!compilation->recorded && !compilation->job->forward_only) {
        builder->before = op->next;
        ls_emit_fetch(builder, name, op->outputs[0]);
    } else if (is_recorded(compilation, name)) {
        ls_emit_fetch(builder, ls_builder_text(builder, LS_TRACE_RELU_INPUT "%d", op->site.node),
                      op->inputs[0]);
        follow_mask(builder, op, name, 1);
    }
}

static void visit_top_k(ls_compilation *compilation, ls_op *op) {
    ls_builder *builder = &compilation->builder;
    const char *name = ls_builder_text(builder, LS_TRACE_TOP_K "%d", op->site.node);
    ls_value *x = op->inputs[0];
    if (!compilation->recorded) {
        builder->before = op->next;
        ls_emit_fetch(builder, name, op->outputs[0]);
    } else if (is_recorded(compilation, name)) {
        ls_emit_fetch(builder, ls_builder_text(builder, LS_TRACE_TOP_K_INPUT "%d", op->site.node),
                      x);
        /* The top n of n are ones, which ranks split just as they do the op's own result. */
        const ls_args all = {.attrs.ints = {x->type.shape[x->type.ndim - 1]}};
        op->inputs[0] = LS_EMIT(builder, "top_k_mask", &all, x);
        follow_mask(builder, op, name, 1);
    }
}

static void visit_dropout(ls_compilation *compilation, ls_op *op, ls_value **replacements) {
    ls_builder *builder = &compilation->builder;
    op->args.attrs.ints[0] = (int64_t)compilation->job->seed;
    const char *name = ls_builder_text(builder, LS_TRACE_DROPOUT "%d", op->site.node);
    if (!is_recorded(compilation, name))
        return;
    const double p = op->args.attrs.reals[0], factor = p < 1 ? 1 / (1 - p) : 0;
    const bool rounded = compilation->policy->rounds_dropout_factor;
    replacements[op->outputs[2]->id] = op->inputs[1]; /* the random offset passes by */
    follow_mask(builder, op, name, rounded ? ls_round(op->inputs[0]->type.dtype, factor) : factor);
}

void ls_trace_masks(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    const int n_values = builder->program->n_values;
    ls_value **replacements = ls_builder_alloc(builder, n_values, sizeof(ls_value *));
    if (!replacements)
        return;
    LS_EACH_OP(op, builder->program) {
        ls_emit_before(builder, op);
        if (ls_op_is(op, "dropout"))
            visit_dropout(compilation, op, replacements);
        else if (ls_op_is(op, "relu") && op->site.phase == LS_FORWARD)
            visit_relu(compilation, op);
        else if (ls_op_is(op, "top_k_mask"))
            visit_top_k(compilation, op);
    }
    ls_replace_values(builder->program, replacements, n_values);
}

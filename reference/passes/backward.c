/* The backward pass: reverse-mode differentiation. It walks the forward ops from last to first and
 * keeps, for each value, the sum of the gradients from its readers. All readers come later in the
 * program, so that sum is complete when the value's own op is reached. The order of the additions
 * depends on the forward graph alone, so recomputation changes no bit. It leaves a parameter's
 * gradient as local_grad/NAME and an input's as raw_grad/NAME, both still scaled. */
#include "reference/passes/pass.h"

typedef struct {
    ls_compilation *compilation;
    int n_values;         /* in the forward program; the three arrays are by id */
    bool *needed;         /* something that gets a gradient lies behind the value */
    ls_value **gradients; /* the sums so far */
    ls_value **aliases;   /* what stands in for a marker's output once the markers are gone */
} reverse_walk;

static void mark_needed(reverse_walk *walk) {
    const ls_op *custom_result = NULL;
    LS_EACH_OP(op, walk->compilation->builder.program) {
        if (ls_op_is(op, "feed")) {
            const ls_leaf *leaf = ls_leaf_of_feed(walk->compilation->job, op->args.name);
            walk->needed[op->outputs[0]->id] = leaf && ls_leaf_has_gradient(leaf);
        } else if (ls_op_is(op, "custom_result")) {
            custom_result = op;
        } else if (ls_op_is(op, "custom_gradient") && custom_result) {
            walk->needed[custom_result->outputs[0]->id] |= walk->needed[op->inputs[1]->id];
        } else if (op->def->gradient && ls_is_float(op->outputs[0]->type.dtype)) {
            for (int i = 0; i < op->n_inputs; i++)
                walk->needed[op->outputs[0]->id] |= walk->needed[op->inputs[i]->id];
        }
    }
}

static ls_value *without_alias(const reverse_walk *walk, ls_value *x) {
    while (x->id < walk->n_values && walk->aliases[x->id])
        x = walk->aliases[x->id];
    return x;
}

static void add_gradient(reverse_walk *walk, const ls_value *x, ls_value *gradient) {
    ls_builder *builder = &walk->compilation->builder;
    if (!gradient || !walk->needed[x->id] || !ls_builder_ok(builder))
        return;
    if (!ls_same_type(&gradient->type, &x->type))
        ls_builder_fail(builder, LS_INVALID, "the gradient of a %s is a %s",
                        ls_type_text(&x->type).text, ls_type_text(&gradient->type).text);
    ls_value **sum = &walk->gradients[x->id];
    *sum = *sum ? LS_EMIT(builder, "add", NULL, *sum, gradient) : without_alias(walk, gradient);
}

/* A custom backward lies in the graph right after its result. Moves it to the end of the program
 * when it is needed, and drops it otherwise. */
static void visit_custom(reverse_walk *walk, const ls_op *result, ls_value *dy) {
    ls_program *program = walk->compilation->builder.program;
    for (ls_op *op = result->next; op->site.custom == result->site.custom; op = result->next) {
        ls_program_remove(program, op);
        if (!dy)
            continue;
        if (ls_op_is(op, "custom_upstream"))
            walk->aliases[op->outputs[0]->id] = ls_placed_like(dy, op->outputs[0]);
        else if (ls_op_is(op, "custom_gradient"))
            add_gradient(walk, op->inputs[1], op->inputs[0]);
        else
            ls_program_insert(program, op, NULL);
    }
}

/* Fetches the gradient as soon as it is finished, so that its bucket need not wait. */
static void visit_leaf(reverse_walk *walk, const ls_op *feed, ls_value *gradient) {
    const ls_job *job = walk->compilation->job;
    ls_builder *builder = &walk->compilation->builder;
    const ls_leaf *leaf = ls_leaf_of_feed(job, feed->args.name);
    if (gradient->producer->site.phase == LS_BACKWARD)
        builder->before = gradient->producer->next;
    /* A view of its own, since several leaves may receive one value but lie in different places. */
    gradient = LS_EMIT(builder, "reshape", &(ls_args){.result = gradient->type}, gradient);
    ls_placed_like(gradient, feed->outputs[0]);
    if (job->amp.master_grad && ls_is_half(gradient->type.dtype))
        gradient = ls_emit_cast(builder, gradient, LS_F32);

    if (leaf->role == LS_PARAM)
        gradient->partial = LS_BATCH_AXES;
    else if (ls_averages_gradients(job))
        gradient = ls_emit_times(builder, gradient, 1.0 / job->parallel.dp);
    ls_emit_fetch_as(builder, leaf->role == LS_PARAM ? LS_TRACE_LOCAL_GRAD : LS_TRACE_RAW_GRAD,
                     leaf->name, gradient);
}

static void visit(reverse_walk *walk, const ls_op *op) {
    ls_builder *builder = &walk->compilation->builder;
    ls_value *dy = op->n_outputs ? walk->gradients[op->outputs[0]->id] : NULL;
    ls_emit_at_end(walk->compilation, LS_BACKWARD, op);
    if (ls_op_is(op, "custom_result")) {
        visit_custom(walk, op, dy);
    } else if (dy && ls_op_is(op, "feed")) {
        visit_leaf(walk, op, dy);
    } else if (dy) {
        ls_op *memo = NULL;
        for (int i = 0; i < op->n_inputs && ls_builder_ok(builder); i++)
            if (walk->needed[op->inputs[i]->id])
                add_gradient(walk, op->inputs[i], op->def->gradient(builder, op, i, dy, &memo));
    }
}

/* The gradient of the scaled loss with respect to the loss. */
static void seed(reverse_walk *walk, const ls_op *fetch) {
    const ls_job *job = walk->compilation->job;
    ls_builder *builder = &walk->compilation->builder;
    const ls_value *loss = fetch->inputs[0];
    if (!walk->needed[loss->id])
        return;
    ls_emit_at_end(walk->compilation, LS_BACKWARD, loss->producer);
    ls_value *seed = job->amp.scaler.kind == LS_NO_SCALER
                         ? ls_emit_scalar(builder, loss->type.dtype, 1)
                         : ls_emit_feed(builder, LS_TRACE_SCALE, &(ls_type){LS_F32});
    if (ls_averages_gradients(job))
        seed = ls_emit_times(builder, seed, job->parallel.dp);
    seed = ls_emit_cast(builder, seed, loss->type.dtype);
    add_gradient(walk, loss, ls_emit_reshape(builder, seed, &loss->type));
}

void ls_append_backward(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    ls_program *program = builder->program;
    const int n_values = program->n_values;
    reverse_walk walk = {compilation, n_values, ls_builder_alloc(builder, n_values, sizeof(bool)),
                         ls_builder_alloc(builder, n_values, sizeof(ls_value *)),
                         ls_builder_alloc(builder, n_values, sizeof(ls_value *))};
    if (!walk.needed || !walk.gradients || !walk.aliases)
        return;
    const ls_op *last = program->last;
    if (!compilation->job->forward_only) {
        mark_needed(&walk);
        seed(&walk, ls_program_find(program, "fetch", LS_TRACE_LOSS));
    }
    for (const ls_op *op = last; op && ls_builder_ok(builder); op = op->previous)
        if (op->site.phase == LS_FORWARD)
            visit(&walk, op);

    LS_EACH_OP(op, program) {
        if (ls_op_is(op, "share") || ls_op_is(op, "custom_result")) {
            walk.aliases[op->outputs[0]->id] = op->inputs[0];
            ls_program_remove(program, op);
        }
    }
    ls_replace_values(program, walk.aliases, n_values);
}

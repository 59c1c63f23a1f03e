/* The stages pass: gives each op of a pipeline's forward graph its stage. A stage begins with the
 * first op inside one of its blocks, and an op outside every block stays with the ops before it. So
 * stages never fall along the program, and values flow only to later ones.
 *
 * Leaves are not sent from stage to stage. Each stage that reads one feeds it itself, and casts it
 * itself. A parameter that several stages read is thereby tied: each holds a copy, and gets the
 * gradient of its own uses. */
#include "reference/passes/pass.h"

#include <string.h>

/* The stage of the top-level block that encloses a scope, or 0. A block's name may hold dots, so
 * the longest that fits decides. */
static int stage_of(const ls_parallel *parallel, const char *scope) {
    int found = 0;
    size_t longest = 0;
    for (int stage = 0; stage < parallel->n_stages; stage++) {
        for (int i = 0; i < parallel->stages[stage].count; i++) {
            const char *block = parallel->stages[stage].items[i];
            if (ls_is_in_block(scope, block) && strlen(block) > longest) {
                longest = strlen(block);
                found = stage;
            }
        }
    }
    return found;
}

typedef struct {
    bool can_be_copied; /* a leaf, or the cast of one */
    bool is_read;       /* itself, and not by way of a copy */
    ls_value *source;   /* what the cast read in the graph */
    ls_value *copy;     /* in the latest stage that made one */
} value_facts;

/* The value that stands for x in the builder's stage. */
static ls_value *local_copy(ls_builder *builder, value_facts *facts, ls_value *x) {
    value_facts *own = &facts[x->id];
    if (x->producer->site.stage == builder->site.stage || !own->can_be_copied) {
        own->is_read = true;
        return x;
    }
    if (!own->copy || own->copy->producer->site.stage != builder->site.stage) {
        ls_value *input = own->source ? local_copy(builder, facts, own->source) : NULL;
        builder->site.node = x->producer->site.node;
        own->copy = ls_emit_copy(builder, x->producer, &input)->outputs[0];
    }
    return own->copy;
}

static void note_leaf(const ls_job *job, value_facts *facts, const ls_op *op) {
    if (ls_op_is(op, "feed")) {
        /* An input's gradient is traced as one tensor, so such an input is fed once. */
        const ls_leaf *leaf = ls_leaf_of_feed(job, op->args.name);
        facts[op->outputs[0]->id].can_be_copied = leaf && !leaf->grad;
    } else if (ls_op_is(op, "cast") && ls_op_is(op->inputs[0]->producer, "feed")) {
        facts[op->outputs[0]->id].can_be_copied = facts[op->inputs[0]->id].can_be_copied;
        facts[op->outputs[0]->id].source = op->inputs[0];
    }
}

void ls_assign_stages(ls_compilation *compilation) {
    const ls_job *job = compilation->job;
    ls_builder *builder = &compilation->builder;
    ls_program *program = builder->program;
    const int n_values = program->n_values;
    value_facts *facts =
        job->parallel.pp > 1 ? ls_builder_alloc(builder, n_values, sizeof *facts) : NULL;
    if (!facts)
        return;
    int stage = 0;
    ls_op *anchor = program->first; /* nothing may come between the ops of a custom backward */
    for (ls_op *op = program->first; op && ls_builder_ok(builder); op = op->next) {
        if (op->site.phase == LS_FORWARD && !op->site.custom) {
            const int own = stage_of(&job->parallel, op->site.scope);
            stage = own > stage ? own : stage;
            anchor = op;
        }
        op->site.stage = stage;
        note_leaf(job, facts, op);
        ls_emit_before(builder, anchor);
        for (int i = 0; i < op->n_inputs; i++)
            op->inputs[i] = local_copy(builder, facts, op->inputs[i]);
    }
    LS_EACH_OP(op, program) {
        const int id = ls_op_is(op, "feed") ? op->outputs[0]->id : n_values;
        if (id < n_values && facts[id].copy && !facts[id].is_read)
            ls_program_remove(program, op);
    }
}

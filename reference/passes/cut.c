/* The cut pass: from a micro-batch's whole program, forward and backward, to one stage's share. A
 * value that another stage reads is sent there, once. No arithmetic changes, so a pipeline without
 * tied parameters gives the bits of the same micro-batches on one card.
 *
 * Every stage cuts the same program, and so finds the same sends in the same order. A send has the
 * site of the op that made its value, on both sides, and the schedule moves it by that site. */
#include "reference/passes/pass.h"

#include "reference/base/glob.h"

/* The random offset is state, so it must return to the stage that feeds it. */
static void return_offset(ls_program *program) {
    const ls_op *feed = ls_program_find(program, "feed", LS_TRACE_RNG);
    ls_op *fetch = ls_program_find(program, "fetch", LS_TRACE_RNG);
    if (feed && fetch && fetch->site.stage != feed->site.stage) {
        fetch->site.stage = feed->site.stage;
        fetch->site.phase = LS_BACKWARD;
    }
}

typedef struct {
    const ls_value *gradient; /* of any stage */
    const ls_op *feed;        /* of this one */
    bool has_own_gradient;
} param_facts;

/* Notes which stages hold each parameter. A copy whose own uses give no gradient gets zeros, so
 * that it takes part in the sum and in the update. */
static void tie_params(ls_compilation *compilation) {
    const ls_job *job = compilation->job;
    ls_builder *builder = &compilation->builder;
    param_facts *facts = ls_builder_alloc(builder, job->n_leaves, sizeof *facts);
    compilation->holders = ls_builder_alloc(builder, job->n_leaves, sizeof(unsigned));
    if (!facts || !compilation->holders)
        return;
    LS_EACH_OP(op, builder->program) {
        const bool is_own = op->site.stage == compilation->index[LS_MESH_PP];
        const char *fed =
            ls_op_is(op, "feed") ? ls_after_prefix(op->args.name, LS_TRACE_PARAM) : NULL;
        const char *fetched =
            ls_op_is(op, "fetch") ? ls_after_prefix(op->args.name, LS_TRACE_LOCAL_GRAD) : NULL;
        if (fed) {
            const ptrdiff_t leaf = ls_find_leaf(job, fed) - job->leaves;
            compilation->holders[leaf] |= 1U << op->site.stage;
            facts[leaf].feed = is_own ? op : facts[leaf].feed;
        } else if (fetched) {
            param_facts *param = &facts[ls_find_leaf(job, fetched) - job->leaves];
            param->gradient = op->inputs[0];
            param->has_own_gradient |= is_own;
            compilation->update_dtype =
                ls_promote(compilation->update_dtype, param->gradient->type.dtype);
        }
    }
    for (int leaf = 0; leaf < job->n_leaves; leaf++) {
        const param_facts *param = &facts[leaf];
        if (!param->gradient || !param->feed || param->has_own_gradient)
            continue;
        ls_emit_at_end(compilation, LS_BACKWARD, param->feed);
        ls_emit_fetch_as(builder, LS_TRACE_LOCAL_GRAD, job->leaves[leaf].name,
                         ls_emit_zeros_like(builder, param->gradient));
    }
}

/* Emits this stage's side of a send, and returns what arrives. */
static ls_value *emit_send(ls_compilation *compilation, ls_value *x, int to) {
    ls_builder *builder = &compilation->builder;
    const int from = x->producer->site.stage;
    const bool receives = compilation->index[LS_MESH_PP] == to;
    const ls_args pair = {.attrs.ints = {[LS_COLLECTIVE_AXIS] = LS_MESH_PP,
                                         [LS_COLLECTIVE_SIZE] = 2,
                                         [LS_COLLECTIVE_INDEX] = receives,
                                         [LS_COLLECTIVE_AMONG] = 1 << from | 1 << to,
                                         [LS_COLLECTIVE_FIRST] = from}};
    builder->site = x->producer->site;
    ls_value *given = receives ? ls_emit_zeros_like(builder, x) : x;
    return ls_placed_like(LS_EMIT(builder, "send", &pair, given), x);
}

void ls_cut_stage(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    ls_program *program = builder->program;
    const int own = compilation->index[LS_MESH_PP];
    if (compilation->size[LS_MESH_PP] == 1)
        return;
    return_offset(program);
    tie_params(compilation);
    struct {
        unsigned sent_to; /* bits, by stage */
        ls_value *received;
    } *values = ls_builder_alloc(builder, program->n_values, sizeof *values);
    for (ls_op *op = program->first; op && ls_builder_ok(builder); op = op->next) {
        const int stage = op->site.stage;
        builder->before = op;
        for (int i = 0; i < op->n_inputs; i++) {
            ls_value *x = op->inputs[i];
            const int from = x->producer->site.stage;
            if (from == stage || (from != own && stage != own))
                continue;
            if (!(values[x->id].sent_to >> stage & 1))
                values[x->id].received = emit_send(compilation, x, stage);
            values[x->id].sent_to |= 1U << stage;
            op->inputs[i] = values[x->id].received;
        }
        if (stage != own)
            ls_program_remove(program, op);
    }
}

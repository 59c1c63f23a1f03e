/* The recompute pass. Before the first backward op of a region, runs the region's forward ops again
 * and lets its backward ops read the new values, so that the executor frees the old ones early.
 * No backward op moves, and so no gradient sum changes its order. */
#include "reference/passes/pass.h"

static bool is_inside(const ls_names *region, const ls_op *op) {
    for (int i = 0; i < region->count; i++)
        if (ls_is_in_block(op->site.scope, region->items[i]))
            return true;
    return false;
}

/* Where regions nest, the first in the job's list takes the op. Each stage of a pipeline has
 * its share of a region as a region of its own. -1 for none. */
static int region_of(const ls_recompute *recompute, const ls_op *op) {
    for (int region = 0; region < recompute->n_regions; region++)
        if (is_inside(&recompute->regions[region], op))
            return op->site.stage * recompute->n_regions + region;
    return -1;
}

typedef struct {
    ls_compilation *compilation;
    int n_values;       /* before this pass; the two arrays are by id */
    int *regions;       /* of the forward op that made the value; else -1 */
    ls_value **replays; /* the value, made again */
    ls_value *offset;   /* the random offset as of now */
} replay_state;

static ls_value *as_seen_by(const replay_state *replayer, int region, ls_value *x) {
    const bool replayed = x->id < replayer->n_values && replayer->regions[x->id] == region &&
                          replayer->replays[x->id];
    return replayed ? replayer->replays[x->id] : x;
}

static void replay_op(replay_state *replayer, int region, const ls_op *op) {
    ls_builder *builder = &replayer->compilation->builder;
    ls_value **inputs = ls_builder_alloc(builder, op->n_inputs, sizeof(ls_value *));
    if (!inputs)
        return;
    for (int i = 0; i < op->n_inputs; i++)
        inputs[i] = as_seen_by(replayer, region, op->inputs[i]);
    /* The offset that the region started from stays alive as an input of the replay. Without
     * preserve_rng, the replay draws on from wherever the stream has got to. */
    const bool draws_anew =
        ls_op_is(op, "dropout") && !replayer->compilation->job->recompute.preserve_rng;
    if (draws_anew)
        inputs[1] = replayer->offset;

    builder->site = op->site;
    builder->site.phase = LS_RECOMPUTE;
    const ls_op *replay = ls_emit_copy(builder, op, inputs);
    for (int i = 0; i < op->n_outputs; i++)
        replayer->replays[op->outputs[i]->id] = replay->outputs[i];
    if (draws_anew)
        replayer->offset = replay->outputs[2];
}

static void replay_region(replay_state *replayer, int region, ls_op *before) {
    ls_builder *builder = &replayer->compilation->builder;
    builder->before = before;
    for (const ls_op *op = builder->program->first; op->site.phase == LS_FORWARD; op = op->next)
        if (op->n_outputs && replayer->regions[op->outputs[0]->id] == region)
            replay_op(replayer, region, op);
}

void ls_insert_recomputation(ls_compilation *compilation) {
    const ls_recompute *recompute = &compilation->job->recompute;
    ls_builder *builder = &compilation->builder;
    ls_program *program = builder->program;
    if (recompute->n_regions == 0)
        return;
    ls_op *final_offset = ls_program_find(program, "fetch", LS_TRACE_RNG);
    replay_state replayer = {compilation, program->n_values,
                             ls_builder_alloc(builder, program->n_values, sizeof(int)),
                             ls_builder_alloc(builder, program->n_values, sizeof(ls_value *)),
                             final_offset ? final_offset->inputs[0] : NULL};
    bool *replayed = ls_builder_alloc(builder, compilation->size[LS_MESH_PP] * recompute->n_regions,
                                      sizeof *replayed);
    if (!replayer.regions || !replayer.replays || !replayed)
        return;

    LS_EACH_OP(op, program) {
        const int region = op->def->flags & LS_OP_MARKER ? -1 : region_of(recompute, op);
        for (int i = 0; i < op->n_outputs; i++)
            replayer.regions[op->outputs[i]->id] = op->site.phase == LS_FORWARD ? region : -1;
        if (region < 0 || op->site.phase != LS_BACKWARD)
            continue;
        if (!replayed[region])
            replay_region(&replayer, region, op);
        replayed[region] = true;
        for (int i = 0; i < op->n_inputs; i++)
            op->inputs[i] = as_seen_by(&replayer, region, op->inputs[i]);
    }
    if (final_offset && final_offset->inputs[0] != replayer.offset) {
        ls_program_remove(program, final_offset);
        ls_emit_at_end(compilation, LS_BACKWARD, final_offset);
        ls_emit_fetch(builder, LS_TRACE_RNG, replayer.offset);
    }
}

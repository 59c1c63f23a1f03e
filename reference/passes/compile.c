/* Compiles each rank by itself, from a copy of the job's graph. Ranks still meet at their
 * collectives in the same order, because the passes decide on a collective only from what its
 * members have in common. The verifier runs after each pass, so a broken program names its pass. */
#include "reference/base/glob.h"
#include "reference/base/limits.h"
#include "reference/passes/pass.h"

#include <string.h>

typedef struct {
    const char *name;
    void (*run)(ls_compilation *compilation);
} pass;

/* The order is the meaning: the backward pass must see the casts and collectives of the forward
 * graph. Those before `accumulate` run once for each micro-batch. */
static const pass passes[] = {
    {"amp", ls_insert_casts},
    {"stages", ls_assign_stages},
    {"masks", ls_trace_masks},
    {"shard", ls_propagate_placements},
    {"backward", ls_append_backward},
    {"fp8", ls_use_fp8},
    {"recompute", ls_insert_recomputation},
    {"cut", ls_cut_stage},
    {"gather", ls_gather_params},
    {"accumulate", ls_join_micro_batches},
    {"sync", ls_sync_gradients},
    {"amax", ls_renew_histories},
    {"unscale", ls_unscale_gradients},
    {"clip", ls_clip_gradients},
    {"optimizer", ls_append_optimizer},
};

static const ls_policy paddle_policy = {0};

int ls_pass_count(void) {
    return LS_LENGTH(passes);
}

const char *ls_pass_name(int index) {
    return passes[index].name;
}

int ls_pass_index(const char *name) {
    for (int i = 0; i < LS_LENGTH(passes); i++)
        if (strcmp(passes[i].name, name) == 0)
            return i;
    return -1;
}

static bool run_passes(ls_compilation *compilation, int from, int to) {
    ls_builder *builder = &compilation->builder;
    for (int i = from; i < to; i++) {
        passes[i].run(compilation);
        if (!ls_builder_ok(builder))
            return false;
        if (!ls_verify(builder->program, builder->error)) {
            builder->error->status = LS_FAILED;
            return ls_fail_within(builder->error, "the %s pass left a broken program",
                                  passes[i].name);
        }
    }
    return true;
}

static ls_compilation compilation_for(const ls_job *job, int rank) {
    ls_compilation compilation = {.job = job, .policy = &paddle_policy, .update_dtype = LS_F32};
    for (ls_mesh_axis axis = 0; axis < LS_MESH_AXES; axis++) {
        compilation.size[axis] = ls_axis_size(job, axis);
        compilation.index[axis] = axis == LS_MESH_MICRO ? 0 : ls_axis_index(job, axis, rank);
    }
    return compilation;
}

static bool start_micro_batch(ls_compilation *compilation, int micro, ls_arena *arena,
                              ls_error *error) {
    ls_program *program = ls_program_copy(compilation->job->graph, arena, error);
    if (!program)
        return false;
    LS_EACH_OP(op, program)
        op->site.micro = micro;
    compilation->index[LS_MESH_MICRO] = micro;
    ls_builder_start(&compilation->builder, program, error);
    return true;
}

static ls_program *compile_rank(ls_compilation *compilation, int n_passes, ls_arena *arena,
                                ls_error *error) {
    const int joint = ls_pass_index("accumulate"), n_micro = compilation->size[LS_MESH_MICRO];
    compilation->micro_batches = LS_NEW(arena, ls_program *, n_micro);
    bool ok = compilation->micro_batches || ls_out_of_memory(error);
    for (int micro = 0; micro < n_micro && ok; micro++) {
        ok = start_micro_batch(compilation, micro, arena, error) &&
             run_passes(compilation, 0, n_passes < joint ? n_passes : joint);
        compilation->micro_batches[micro] = compilation->builder.program;
        if (ok && (int64_t)compilation->builder.program->n_ops * n_micro > LS_MAX_OPS)
            ok = ls_fail(error, LS_INVALID, "%s: the program passes the limit of %d ops",
                         compilation->job->source, LS_MAX_OPS);
    }
    return ok && run_passes(compilation, joint, n_passes) ? compilation->micro_batches[0] : NULL;
}

/* A program that feeds each piece of the step's state as PREFIX + NAME and fetches it as NAME. */
static ls_program *state_program(const ls_program *step, const char *prefix, ls_error *error) {
    ls_program *program = ls_program_new(step->arena, error);
    if (!program)
        return NULL;
    ls_builder builder;
    ls_builder_start(&builder, program, error);
    const ls_op *previous = NULL;
    LS_EACH_OP(op, step) {
        if (!ls_op_is(op, "fetch"))
            continue;
        if (!ls_quantity_of(op->args.name))
            ls_builder_fail(&builder, LS_INVALID, "a trace has no quantity '%s'", op->args.name);
        if (!ls_is_state(op->args.name))
            continue;
        builder.site = op->site;
        builder.site.phase = LS_UPDATE;
        ls_value *state = op->inputs[0];
        /* Without a master, the weight that was just fetched is this very parameter. */
        const bool is_weight = previous && previous->inputs[0] == state &&
                               ls_after_prefix(op->args.name, LS_TRACE_PARAM);
        if (is_weight && ls_builder_ok(&builder)) {
            ls_op *feed = program->last->previous;
            feed->args.name = ls_builder_text(&builder, "%s%s", prefix, op->args.name);
            ls_emit_fetch(&builder, op->args.name, feed->outputs[0]);
        } else {
            const char *name = ls_builder_text(&builder, "%s%s", prefix, op->args.name);
            ls_value *fed = ls_placed_like(ls_emit_feed(&builder, name, &state->type), state);
            ls_emit_fetch(&builder, op->args.name, fed);
        }
        previous = op;
    }
    return ls_builder_ok(&builder) ? program : NULL;
}

bool ls_compile(const ls_job *job, const ls_compile_options *options, ls_plan *plan,
                ls_arena *arena, ls_error *error) {
    const ls_compile_options given = options ? *options : (ls_compile_options){0};
    const int n_passes = given.last_pass ? ls_pass_index(given.last_pass) + 1 : LS_LENGTH(passes);
    if (n_passes == 0)
        return ls_fail(error, LS_INVALID, "there is no pass '%s'", given.last_pass);
    if (!ls_check_job(job, error))
        return false;

    *plan = (ls_plan){.arena = arena};
    for (int rank = 0; rank < ls_job_ranks(job); rank++) {
        ls_compilation compilation = compilation_for(job, rank);
        compilation.policy = given.policy ? given.policy : &paddle_policy;
        compilation.recorded = given.recorded;
        const ls_program *step = plan->programs[rank] =
            compile_rank(&compilation, n_passes, arena, error);
        if (!step)
            return false;
        plan->starts[rank] = state_program(step, "", error);
        if (plan->starts[rank] && job->restart_after)
            plan->restores[rank] = state_program(step, "saved/", error);
        if (error->status != LS_OK)
            return false;
    }
    return true;
}

ls_program *ls_local_graph(const ls_job *job, int micro, int dp_index, ls_arena *arena,
                           ls_error *error) {
    if (!ls_check_job(job, error))
        return NULL;
    ls_compilation compilation = compilation_for(job, ls_axis_peer(job, LS_MESH_DP, 0, dp_index));
    if (!start_micro_batch(&compilation, micro, arena, error))
        return NULL;
    ls_assign_stages(&compilation);
    ls_split_program(&compilation, LS_MESH_MICRO);
    if (ls_averages_gradients(job))
        ls_split_program(&compilation, LS_MESH_DP);
    return ls_builder_ok(&compilation.builder) ? compilation.builder.program : NULL;
}

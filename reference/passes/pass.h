/* What the passes share. Each rewrites the builder's program in place, for one rank, and leaves
 * any error in the builder. */
#ifndef LS_PASSES_PASS_H
#define LS_PASSES_PASS_H

#include "reference/graph/op.h"
#include "reference/passes/compile.h"

/* A leaf's gradient on its way from the backward pass to the optimizer. */
typedef struct {
    const ls_leaf *leaf;
    ls_value *value;
    ls_op *fetch; /* where the backward pass left it */
    int position; /* of that fetch in the program */
} ls_gradient;

typedef struct {
    const ls_job *job;
    const ls_policy *policy;
    const ls_index *recorded;
    int size[LS_MESH_AXES], index[LS_MESH_AXES];
    ls_builder builder;

    unsigned *holders; /* from `cut` on, in a pipeline: by leaf, the stages that hold it, as bits */
    ls_program **micro_batches; /* from the passes before `accumulate` */
    ls_gradient *gradients;     /* from `sync` on, parameters in the job's order, then inputs */
    int n_gradients, n_params;
    ls_dtype update_dtype; /* from `sync` on: f32, or f64 if any rank has such a gradient */
    ls_value *overflowed;  /* from `unscale` on; NULL without a scaler */
} ls_compilation;

void ls_insert_casts(ls_compilation *compilation);
void ls_assign_stages(ls_compilation *compilation);
void ls_trace_masks(ls_compilation *compilation);
void ls_propagate_placements(ls_compilation *compilation);
void ls_append_backward(ls_compilation *compilation);
void ls_use_fp8(ls_compilation *compilation);
void ls_insert_recomputation(ls_compilation *compilation);
void ls_cut_stage(ls_compilation *compilation);
void ls_gather_params(ls_compilation *compilation);
void ls_join_micro_batches(ls_compilation *compilation);
void ls_sync_gradients(ls_compilation *compilation);
void ls_renew_histories(ls_compilation *compilation);
void ls_unscale_gradients(ls_compilation *compilation);
void ls_clip_gradients(ls_compilation *compilation);
void ls_append_optimizer(ls_compilation *compilation);

/* ls_propagate_placements, along one axis of the mesh. */
void ls_split_program(ls_compilation *compilation, ls_mesh_axis axis);
/* Puts the ops of a stage's micro-batches, once joined, in the order of the pipeline's schedule. */
void ls_order_by_schedule(ls_compilation *compilation);
/* Whether a scope is this block, or lies inside it. */
bool ls_is_in_block(const char *scope, const char *block);
/* The stages that hold a parameter which this rank holds, as bits. */
unsigned ls_holders(const ls_compilation *compilation, const ls_leaf *leaf);

/* New ops go just before `op` and inherit its site. */
void ls_emit_before(ls_builder *builder, ls_op *op);
/* New ops go at the end, in `phase`, with the scope and source of `model` or else of the job. */
void ls_emit_at_end(ls_compilation *compilation, ls_phase phase, const ls_op *model);
/* Fetches x as PREFIX + NAME. */
void ls_emit_fetch_as(ls_builder *builder, const char *prefix, const char *name, ls_value *x);
/* Emits `op` again on other inputs. The outputs are placed as the original's are. */
ls_op *ls_emit_copy(ls_builder *builder, const ls_op *op, ls_value *const *inputs);
/* Makes every op read replacements[id] where that is set. `count` is the array's length. */
void ls_replace_values(ls_program *program, ls_value *const *replacements, int count);

/* The arguments of a collective over one axis of the mesh. */
ls_args ls_group(const ls_compilation *compilation, ls_mesh_axis axis);
/* The sum of x over the ranks of each mesh axis whose bit is set in `axes`. */
ls_value *ls_emit_all_reduce(ls_compilation *compilation, ls_value *x, unsigned axes);
/* Zeros of the type of x, and in its place. */
ls_value *ls_emit_zeros_like(ls_builder *builder, const ls_value *x);
/* x times a number of x's dtype. */
ls_value *ls_emit_times(ls_builder *builder, ls_value *x, double number);
/* The "buckets" and "manual" syncs average, so each rank differentiates dp times its share. */
bool ls_averages_gradients(const ls_job *job);

#endif

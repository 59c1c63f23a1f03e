/* From a job to one program per rank. */
#ifndef LS_PASSES_COMPILE_H
#define LS_PASSES_COMPILE_H

#include "reference/graph/job.h"

/* Where a backend's conventions differ from Paddle's, which a zeroed policy stands for. */
typedef struct {
    /* With own_lists, these replace the op table's AMP classes: `low` ops run in 16 bits, `wide`
     * ops in f32, and all others in the widest type among their inputs. */
    bool own_lists;
    ls_names low, wide;
    ls_names widened;            /* under AMP their results, once rounded, are cast to f32 */
    double clip_epsilon;         /* the clip factor is min(1, limit / (norm + clip_epsilon)) */
    bool scale_has_no_floor;     /* a dynamic scale may shrink below 1 */
    bool rounds_dropout_factor;  /* 1 / (1 - p) is rounded to the tensor's dtype */
    bool masters_after_rounding; /* masters start as the widened 16-bit parameters */
    bool f32_attributes; /* layer_norm's eps and dropout's 1 - p are f32 numbers, even in f64 */
    /* Optimizer state has its weight's type, to which each scalar and operation of an update may
     * round. Only the judges read this: lockstep's own programs keep the state in f32. */
    bool updates_in_weight_type;
    /* A 16-bit cross entropy's gradient comes from a log-softmax that rounds each stage to that
     * type. */
    bool rounds_log_softmax;
} ls_policy;

typedef struct {
    const ls_policy *policy; /* or NULL */
    const char *last_pass;   /* stop after this pass; NULL runs them all */
    /* For judges: the names in a step of a trace. ReLU and dropout take the masks that are among
     * them, and each such ReLU's input is fetched as relu_input/NODE. */
    const ls_index *recorded;
} ls_compile_options;

typedef struct {
    ls_arena *arena;
    ls_program *programs[LS_MAX_RANKS]; /* by rank */
    ls_program *starts[LS_MAX_RANKS];   /* by rank: makes the initial state, as step 0 */
    /* With restart_after: by rank, the program that turns saved/NAME back into the state NAME. */
    ls_program *restores[LS_MAX_RANKS];
} ls_plan;

int ls_pass_count(void);
const char *ls_pass_name(int index);
int ls_pass_index(const char *name); /* -1 if there is none */

/* Checks the job and runs the passes, verifying after each. `options` may be NULL. Before the
 * accumulate pass, a rank's program is that of its first micro-batch. */
bool ls_compile(const ls_job *job, const ls_compile_options *options, ls_plan *plan,
                ls_arena *arena, ls_error *error);

/* The job's graph, still untyped, in the shapes of one micro-batch on one data-parallel rank, for a
 * framework that does the rest itself. The dp axis is split only for the "buckets" and "manual"
 * syncs. It has no collectives: the true loss is the sum of all parts' losses. In a
 * pipeline each op has its stage, and each stage feeds the leaves that it reads. */
ls_program *ls_local_graph(const ls_job *job, int micro, int dp_index, ls_arena *arena,
                           ls_error *error);

#endif

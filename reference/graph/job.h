/* A job: a forward graph and the options that say how to train it. Plain data. */
#ifndef LS_GRAPH_JOB_H
#define LS_GRAPH_JOB_H

#include "reference/base/index.h"
#include "reference/graph/program.h"

typedef enum { LS_NORMAL, LS_UNIFORM, LS_INTEGERS, LS_XAVIER, LS_FILL, LS_LIST } ls_source_kind;

typedef struct {
    ls_source_kind kind;
    double a, b;          /* mean and std; lo and hi; for LS_FILL, a */
    const double *values; /* LS_LIST: one for each element; files are read into this */
} ls_source;

typedef enum { LS_INPUT, LS_PARAM, LS_CONSTANT } ls_role;

/* A tensor that the model declares. The graph feeds it as input/NAME, param/NAME or constant/NAME.
 */
typedef struct {
    const char *name;
    ls_role role;
    ls_type type;
    ls_source source;
    bool fixed;   /* an input that is drawn once */
    bool grad;    /* an input whose gradient is traced */
    int tp_axis;  /* the axis of a parameter or constant that tensor parallelism splits, or -1 */
    bool frozen;  /* a parameter that gets no gradient and no update */
    int group;    /* of the optimizer's groups, from 1; 0 for its own settings */
    bool experts; /* a parameter with an expert at each index of axis 0, which `ep` splits */
} ls_leaf;

typedef struct {
    const char **items;
    int count;
} ls_names;

bool ls_names_contain(const ls_names *names, const char *name);

typedef enum { LS_NO_OPTIMIZER, LS_SGD, LS_MOMENTUM, LS_ADAM, LS_ADAMW } ls_optimizer_kind;

/* Parameters with a rate and a decay of their own. */
typedef struct {
    const double *rates;
    int n_rates;
    double weight_decay;
} ls_param_group;

typedef struct {
    ls_optimizer_kind kind;
    const double *rates; /* the learning rate by number of applied updates; the last one stays */
    int n_rates;
    double momentum, beta1, beta2, eps;
    double weight_decay; /* decoupled in AdamW; added to the gradient in the others */
    const ls_param_group *groups;
    int n_groups;
} ls_optimizer;

typedef enum { LS_NO_CLIP, LS_GLOBAL_NORM, LS_TENSOR_NORM } ls_clip_kind;

typedef struct {
    ls_clip_kind kind;
    double limit;
} ls_clip;

typedef enum { LS_NO_SCALER, LS_STATIC_SCALE, LS_DYNAMIC_SCALE } ls_scaler_kind;

typedef struct {
    ls_scaler_kind kind;
    double init, grow, shrink;
    int grow_after, shrink_after;
} ls_scaler;

typedef enum { LS_NO_AMP, LS_O1, LS_O2 } ls_amp_level;
typedef enum { LS_PROMOTE_EAGER, LS_PROMOTE_STATIC, LS_PROMOTE_ACTIVATIONS } ls_promotion;

typedef enum { LS_NO_FP8, LS_CURRENT_SCALING, LS_DELAYED_SCALING, LS_BLOCK_SCALING } ls_scaling;

typedef struct {
    ls_scaling scaling;
    int history;        /* the steps whose amaxes delayed scaling keeps */
    bool powers_of_two; /* scales are rounded down to them */
    ls_names exclude;   /* scope globs whose linear layers stay in 16 bits */
} ls_fp8;

typedef struct {
    ls_amp_level level;
    ls_dtype dtype;
    ls_scaler scaler;
    ls_promotion promote;
    ls_names white, black; /* op names or scope globs */
    bool cast_params, master_weights, master_grad;
    ls_fp8 fp8;
} ls_amp;

typedef struct {
    bool asked;              /* even if it came to no region, as one segment does */
    const ls_names *regions; /* each a list of block scopes that are recomputed together */
    int n_regions;
    bool preserve_rng;
} ls_recompute;

typedef enum { LS_SYNC_PLACEMENT, LS_SYNC_BUCKETS, LS_SYNC_MANUAL } ls_sync;
typedef enum { LS_1F1B, LS_GPIPE } ls_pipeline_schedule;

#define LS_AXIS_SIZE(axis, option, ...) int option;

typedef struct {
    LS_MESH_ROWS(LS_AXIS_SIZE) /* dp, tp, pp, ep */
    ls_sync sync;
    bool has_reduce_dtype;
    ls_dtype reduce_dtype; /* of every sum of gradients across ranks */
    int64_t bucket_bytes;  /* 0 for Paddle's limits */
    bool uneven;           /* allow axes that the ranks do not divide; the first get one more */
    bool sequence;         /* between tensor-parallel layers, split activations on axis 1 */
    /* Across dp, 1 splits optimizer state and masters, 2 gradients too, 3 parameters too. */
    int zero;
    ls_pipeline_schedule schedule;
    const ls_names
        *stages; /* with pp above 1: the top-level blocks of each, in the model's order */
    int n_stages;
} ls_parallel;

typedef struct {
    int count;
    const int64_t *sizes; /* rows in each micro-batch; NULL for equal parts */
} ls_accumulate;

/* Makes the first element of a parameter's gradient infinite, before the dp reduction, on one rank
 * and on those of its tensor-parallel peers that hold a copy. In a pipeline, the rank stands for
 * its peers in the stages that hold the parameter. */
typedef struct {
    int step, rank;
    const char *param;
} ls_overflow;

struct ls_job {
    /* Fetches `loss`, or `out` when the job is forward only, and value/NAME. With dropout it feeds
     * and fetches `rng`, an i64 scalar that each dropout takes and hands on. */
    const ls_program *graph;
    const ls_leaf *leaves;
    int n_leaves;
    ls_index leaf_places; /* of all the leaves, for speed; or empty */
    const char *source;   /* FILE:LINE of the call that runs the job */

    bool forward_only;
    int steps;
    uint64_t seed;
    ls_optimizer optimizer;
    ls_clip clip;
    ls_amp amp;
    ls_recompute recompute;
    ls_parallel parallel;
    ls_accumulate accumulate;
    const ls_overflow *overflows;
    int n_overflows;
    int restart_after; /* save all state after this step, forget it, and load it again; 0 never */
};

/* One step, one rank, and no option set. */
ls_job ls_default_job(void);
/* Refuses, as LS_INVALID, options that are out of range or do not fit each other or the graph. */
bool ls_check_job(const ls_job *job, ls_error *error);

/* In the order of their enums, then NULL. An optimizer's name is also that of its op. */
extern const char *const ls_role_names[], *const ls_optimizer_names[], *const ls_sync_names[];

static inline const char *ls_role_name(ls_role role) {
    return ls_role_names[role];
}

/* What an optimizer keeps for each parameter, as state/PARAM/NAME, in the order of its op's
 * inputs. The list ends with a NULL name. */
enum { LS_MAX_STATE_SLOTS = 4 };
typedef struct {
    const char *name;
    bool scalar; /* else it has the parameter's shape */
} ls_state_slot;
const ls_state_slot *ls_optimizer_state(ls_optimizer_kind kind);

/* The job's optimizer, with the rates and decay of a group (0 for its own). */
ls_optimizer ls_group_optimizer(const ls_job *job, int group);

/* A parameter that is not frozen, or an input whose gradient is traced. */
bool ls_leaf_has_gradient(const ls_leaf *leaf);
/* Leaves have distinct names, whatever their roles. NULL when there is none. */
const ls_leaf *ls_find_leaf(const ls_job *job, const char *name);
/* The leaf that a feed's name stands for, or NULL. */
const ls_leaf *ls_leaf_of_feed(const ls_job *job, const char *feed);

/* The same mathematics on one rank, in one batch, with no recompute, restart or forced overflow. */
ls_job ls_plain_job(const ls_job *job);
/* The same plan with every floating tensor in f64, and no AMP or scaler. */
bool ls_widen_job(const ls_job *job, ls_job *wide, ls_arena *arena, ls_error *error);

/* The leaf's global tensor at `step` (from 1), rounded to `dtype`. */
bool ls_draw(const ls_job *job, const ls_leaf *leaf, int step, ls_dtype dtype, ls_tensor *tensor,
             ls_arena *arena, ls_error *error);

#endif

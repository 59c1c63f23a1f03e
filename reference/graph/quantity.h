/* The quantities that a trace can hold. A tensor's name is one of these, followed after a slash by
 * the name of its leaf or value, or the number of its node. */
#ifndef LS_GRAPH_QUANTITY_H
#define LS_GRAPH_QUANTITY_H

#include <stdbool.h>

/* Each has a row in quantity.c: the compiler of jobs refuses to fetch a name that has none. */
#define LS_TRACE_LOSS "loss"
#define LS_TRACE_OUT "out"
#define LS_TRACE_VALUE "value/"
#define LS_TRACE_RELU "relu/"
#define LS_TRACE_RELU_INPUT "relu_input/"
#define LS_TRACE_TOP_K "top_k/"
#define LS_TRACE_TOP_K_INPUT "top_k_input/"
#define LS_TRACE_DROPOUT "dropout/"
#define LS_TRACE_FP8 "fp8/" /* NODE/x, NODE/w and NODE/dy: a linear layer's 16-bit operands */
#define LS_TRACE_LOCAL_GRAD "local_grad/"
#define LS_TRACE_RAW_GRAD "raw_grad/"
#define LS_TRACE_GRAD "grad/"
#define LS_TRACE_CLIPPED_GRAD "clipped_grad/"
#define LS_TRACE_SKIPPED "skipped"
#define LS_TRACE_LR "lr"
#define LS_TRACE_PARAM "param/"
#define LS_TRACE_WEIGHT "weight/"
#define LS_TRACE_STATE "state/"
#define LS_TRACE_UPDATES "updates"
#define LS_TRACE_SCALE "scale"
#define LS_TRACE_GOOD_STEPS "scaler/good"
#define LS_TRACE_BAD_STEPS "scaler/bad"
#define LS_TRACE_AMAX "amax/" /* NODE: [history, 3], of x, w and dy, the latest step first */
#define LS_TRACE_RNG "rng"

/* The parts of a step, in the order in which an error travels through them. */
typedef enum {
    LS_STAGE_FORWARD,
    LS_STAGE_GRADIENTS,
    LS_STAGE_CLIP,
    LS_STAGE_UPDATE,
    LS_STAGES
} ls_stage;

enum {
    LS_IS_STATE = 1 << 0,     /* handed to the next step's feed of its name; step 0 has it too */
    LS_IS_MASK = 1 << 1,      /* only which elements are zero counts */
    LS_IS_LOCAL = 1 << 2,     /* the ranks' copies differ, and make up no global tensor */
    LS_IS_OWNED = 1 << 3,     /* with ZeRO, one rank may keep all of it */
    LS_IS_OPTIONAL = 1 << 4,  /* a framework may have no such thing */
    LS_IS_ANY_DTYPE = 1 << 5, /* a framework may give it in another type */
};

typedef struct {
    const char *glob;
    ls_stage stage;
    unsigned flags;
} ls_quantity;

/* The first row that matches, or NULL. */
const ls_quantity *ls_quantity_of(const char *name);
/* Whether the name has a row with any of these flags. */
bool ls_quantity_is(const char *name, unsigned flags);
/* ls_quantity_is(name, LS_IS_STATE), in the form that ls_step_select takes. */
bool ls_is_state(const char *name);

#endif

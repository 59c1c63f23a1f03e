/* What a program knows of an op: its entry in the op table. The entries, and the functions below
 * that look them up, are in reference/ops, one file for each family. */
#ifndef LS_GRAPH_OP_H
#define LS_GRAPH_OP_H

#include "reference/graph/program.h"

enum {
    LS_OP_PUBLIC = 1 << 0,     /* may appear in a job's graph */
    LS_OP_MARKER = 1 << 1,     /* structure only: never counted, never sent to a device */
    LS_OP_VIEW = 1 << 2,       /* the output shares the first input's memory */
    LS_OP_COLLECTIVE = 1 << 3, /* runs through ls_device.collective */
    LS_OP_OPTIMIZER = 1 << 4,
    LS_OP_EXACT = 1 << 5,     /* every device must give the correctly rounded result */
    LS_OP_ANY_DTYPE = 1 << 6, /* also takes i64 and u8 */
    LS_OP_FEATURE = 1 << 7,   /* sent only to a device that names it in ls_extension.features */
    LS_OP_SCATTERS = 1 << 8,  /* a collective that gives each member a result of its own */
};

/* The attributes of every collective, and of `share`. The group is the whole mesh axis, unless
 * AMONG has the bits of some indices along it. Member 0 is then the one at FIRST, or next after. */
enum {
    LS_COLLECTIVE_AXIS,
    LS_COLLECTIVE_SIZE,
    LS_COLLECTIVE_INDEX,
    LS_COLLECTIVE_AMONG,
    LS_COLLECTIVE_FIRST,
};

/* Lists the members of a collective that `rank` runs, in order, and returns their number. */
int ls_list_members(const ls_job *job, const ls_op *op, int rank, int ranks[LS_MAX_RANKS]);

/* An op's place in Paddle's AMP lists. */
typedef enum {
    LS_AMP_NONE, /* never cast */
    LS_AMP_WHITE,
    LS_AMP_GRAY,
    LS_AMP_UNLISTED,
    LS_AMP_BLACK_AT_O1,
    LS_AMP_BLACK,
} ls_amp_class;

typedef struct {
    int n_inputs;
    const ls_type *inputs;
    const ls_args *args;
} ls_signature;

typedef struct ls_outputs {
    int count;
    ls_type types[LS_MAX_OUTPUTS];
} ls_outputs;

/* An op's sharding rule, written like an einsum. Axes with one label can be split together, each
 * rank running the op on its parts; an axis labelled 0 must be whole. Splitting a label that an
 * output lacks makes that output, if it is floating, a summand of the true one. */
typedef struct {
    int of[LS_MAX_DIMS];
} ls_labels;

typedef struct ls_kernel ls_kernel;
typedef struct ls_sampler ls_sampler;

struct ls_op_def {
    const char *name;
    const char *signature; /* for the manual: "x, gain, bias -> y" */
    const char *meaning;   /* for the manual: the formula, shapes and rounding points */
    const char *ints[LS_INT_ATTRS], *reals[LS_REAL_ATTRS]; /* names of the attributes */
    int min_inputs, max_inputs;
    unsigned flags;

    ls_amp_class amp;
    unsigned wide_inputs; /* bits: inputs that stay f32 when the op runs in 16 bits */
    unsigned linear;      /* bits: inputs in which, each by itself, the op is linear */
    bool additive;        /* linear in all of its inputs together, as add and concat are */

    /* Refuses whatever the kernels could not run, with a message for the author of a case. */
    bool (*infer)(const ls_signature *signature, ls_outputs *outputs, ls_error *error);
    /* Emits the gradient of input number `input`, of that input's type, given `dy` for the first
     * output. NULL, as the rule or from it, means that no gradient flows there. Gradients that come
     * from one op are asked for in rising order, and `memo`, at first NULL, is kept between them.
     */
    ls_value *(*gradient)(ls_builder *builder, const ls_op *op, int input, ls_value *dy,
                          ls_op **memo);
    /* Labels start as 0. Without a rule, every tensor must be whole. */
    void (*label)(const ls_signature *signature, const ls_outputs *types, ls_labels *inputs,
                  ls_labels *outputs);
    /* Optional: sets the attributes that say where the first input lies in its global tensor. */
    void (*locate)(ls_op *op);
    /* Optional, for an op that needs more than a sum when a label that its output lacks is split:
     * emits the extra ops and adds inputs to `op`. `group` holds a collective's attributes. */
    void (*contract)(ls_builder *builder, ls_op *op, const ls_args *group);

    /* The exact values, and the error allowed to a device. See kernel.h. */
    bool (*kernel)(ls_kernel *kernel, ls_error *error);
    /* Offers calls that exercise the op. See sample.h. */
    void (*sample)(ls_sampler *sampler);
};

int ls_op_count(void);
const ls_op_def *ls_op_at(int index);
const ls_op_def *ls_find_op(const char *name); /* or NULL */

/* def->infer, after checking the number of inputs, and before checking the outputs' sizes. With
 * `untyped`, floating inputs are first promoted to one dtype. */
bool ls_infer(const ls_op_def *def, const ls_signature *signature, bool untyped,
              ls_outputs *outputs, ls_error *error);

#endif

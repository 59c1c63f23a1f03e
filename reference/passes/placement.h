/* How values lie along one axis of the mesh, and the ops that change that.
 *
 * Two conventions give the backward pass its collectives. Along tp, a replicated value's gradient
 * is whole on every rank, so the value passes through `share` before split work uses it. Along dp,
 * ep and micro-batches, that gradient is a summand, and is summed once, when it reaches a
 * parameter.
 */
#ifndef LS_PASSES_PLACEMENT_H
#define LS_PASSES_PLACEMENT_H

#include "reference/passes/partition.h"

typedef enum { LS_REPLICATED, LS_SPLIT, LS_PARTIAL } ls_placement_kind;

typedef struct {
    ls_value *value; /* what this member holds */
    int id;          /* of the unsplit value that it stands for */
    ls_placement_kind kind;
    int axis; /* with LS_SPLIT */
    ls_partition partition;
} ls_placed;

typedef struct {
    ls_placed own;        /* as its op made it */
    ls_placed summed;     /* a partial value, after its collective */
    ls_placed moved;      /* a split value, after its latest all_to_all */
    ls_value *replicated; /* these three are made at most once */
    ls_value *shared;
    const ls_value *whole; /* in the unsplit program */
    bool trainable;        /* depends on something that gets a gradient */
    bool from_inputs;      /* depends on an input */
} ls_placement;

typedef struct {
    ls_compilation *compilation;
    ls_mesh_axis mesh;
    /* The members cannot talk to each other before the gradients are summed. */
    bool isolated;
    const ls_program *unsplit;
    ls_placement *values; /* by id in `unsplit` */
} ls_splitter;

/* Makes x, which was whole, this member's part. */
void ls_place_split(ls_splitter *splitter, ls_value *x, int axis, const ls_partition *partition);

/* Each emits what it must, at the builder's place, to bring x into the form that it names. */
ls_placed ls_make_complete(ls_splitter *splitter, ls_placed x); /* anything but partial */
ls_placed ls_make_replicated(ls_splitter *splitter, ls_placed x);
ls_placed ls_make_shared(ls_splitter *splitter, ls_placed x); /* replicated, for split work */
ls_placed ls_make_split(ls_splitter *splitter, ls_placed x, int axis,
                        const ls_partition *partition);
ls_placed ls_make_partial(ls_splitter *splitter, ls_placed x);

#endif

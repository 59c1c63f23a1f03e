/* The ways in which a job is split: into micro-batches, and along each axis of ranks. */
#ifndef LS_GRAPH_MESH_H
#define LS_GRAPH_MESH_H

#include <lockstep/device.h>

/* The axes of ranks. A row gives the enumerator; the option of `parallel` that sets its size; the
 * word before "parallelism"; its depth, from 1, in a rank's number, where the deepest counts
 * fastest; and whether it splits the batch. If it does, each rank has a summand of the gradient
 * of a parameter that it holds whole. Traces store an axis as its number, so rows are only ever
 * added at the end. */
#define LS_MESH_ROWS(ROW)                                                                          \
    ROW(LS_MESH_DP, dp, "data", 2, true)                                                           \
    ROW(LS_MESH_TP, tp, "tensor", 4, false)                                                        \
    ROW(LS_MESH_PP, pp, "pipeline", 1, false)                                                      \
    ROW(LS_MESH_EP, ep, "expert", 3, true)

typedef enum { LS_MESH_MICRO, LS_MESH_ROWS(LS_ENUMERATOR) LS_MESH_AXES } ls_mesh_axis;
#define LS_FIRST_RANK_AXIS LS_MESH_DP

/* The axes that split the batch, as bits. */
#define LS_BATCH_BIT(axis, option, kind, depth, splits_batch) | splits_batch << axis
enum { LS_BATCH_AXES = 1 << LS_MESH_MICRO LS_MESH_ROWS(LS_BATCH_BIT) };

typedef struct {
    const char *name, *kind; /* "dp" and "data" */
    int depth;
} ls_axis_traits;

extern const ls_axis_traits ls_axes[LS_MESH_AXES];

static inline bool ls_splits_batch(ls_mesh_axis axis) {
    return LS_BATCH_AXES >> axis & 1;
}

typedef struct ls_job ls_job;

int ls_axis_size(const ls_job *job, ls_mesh_axis axis);
int ls_job_ranks(const ls_job *job);
/* A rank's index along an axis of ranks. */
int ls_axis_index(const ls_job *job, ls_mesh_axis axis, int rank);
/* The rank that has `index` along that axis, and the indices of `rank` along the others. */
int ls_axis_peer(const ls_job *job, ls_mesh_axis axis, int rank, int index);
/* The ranks, as bits, whose index along the axis is one of `indices`, also as bits. */
unsigned ls_ranks_at(const ls_job *job, ls_mesh_axis axis, unsigned indices);

#endif

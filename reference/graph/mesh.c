#include "reference/graph/job.h"

#define TRAITS(axis, option, kind, depth, splits_batch) {#option, kind, depth},
#define SIZE(axis, option, ...) job->parallel.option,

const ls_axis_traits ls_axes[] = {{"micro"}, LS_MESH_ROWS(TRAITS)};

int ls_axis_size(const ls_job *job, ls_mesh_axis axis) {
    return (const int[]){job->accumulate.count, LS_MESH_ROWS(SIZE)}[axis];
}

/* The number of ranks that share their indices on all axes down to this depth. */
static int ranks_below(const ls_job *job, int depth) {
    int count = 1;
    for (ls_mesh_axis axis = LS_FIRST_RANK_AXIS; axis < LS_MESH_AXES; axis++)
        if (ls_axes[axis].depth > depth)
            count *= ls_axis_size(job, axis);
    return count;
}

int ls_job_ranks(const ls_job *job) {
    return ranks_below(job, 0);
}

int ls_axis_index(const ls_job *job, ls_mesh_axis axis, int rank) {
    return rank / ranks_below(job, ls_axes[axis].depth) % ls_axis_size(job, axis);
}

int ls_axis_peer(const ls_job *job, ls_mesh_axis axis, int rank, int index) {
    return rank + (index - ls_axis_index(job, axis, rank)) * ranks_below(job, ls_axes[axis].depth);
}

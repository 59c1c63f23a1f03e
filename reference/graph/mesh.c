#include "reference/graph/job.h"
#include "reference/graph/op.h"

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

unsigned ls_ranks_at(const ls_job *job, ls_mesh_axis axis, unsigned indices) {
    unsigned ranks = 0;
    for (int rank = 0; rank < ls_job_ranks(job); rank++)
        ranks |= (indices >> ls_axis_index(job, axis, rank) & 1) << rank;
    return ranks;
}

int ls_list_members(const ls_job *job, const ls_op *op, int rank, int ranks[LS_MAX_RANKS]) {
    const int64_t *ints = op->args.attrs.ints;
    const ls_mesh_axis axis = (ls_mesh_axis)ints[LS_COLLECTIVE_AXIS];
    const int size = ls_axis_size(job, axis);
    int count = 0;
    for (int turn = 0; turn < size; turn++) {
        const int index = (int)(((uint64_t)ints[LS_COLLECTIVE_FIRST] + turn) % size);
        if (!ints[LS_COLLECTIVE_AMONG] || ints[LS_COLLECTIVE_AMONG] >> index & 1)
            ranks[count++] = ls_axis_peer(job, axis, rank, index);
    }
    return count;
}

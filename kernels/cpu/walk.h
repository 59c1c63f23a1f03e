/* Visiting a dense tensor in runs, beside two strided views of other memory. This serves
 * broadcasting, transposition and the numbering of a shard's elements. */
#ifndef LS_CPU_WALK_H
#define LS_CPU_WALK_H

#include <lockstep/device.h>

typedef struct {
    int64_t of[LS_MAX_DIMS]; /* in elements, for each axis of the dense tensor */
} ls_strides;

typedef struct {
    int ndim; /* at least 1, after axes that can be walked as one have been merged */
    int64_t shape[LS_MAX_DIMS];
    ls_strides strides[2];
    int64_t runs_per_row, n_runs;
} ls_walk;

/* Element i of the run is element first + i of the dense tensor, and start + i * step of a view. */
typedef struct {
    int64_t first, count;
    int64_t start[2], step[2];
} ls_walk_run;

/* The strides that broadcast `type` to `ndim` axes. */
ls_strides ls_broadcast_strides(const ls_type *type, int ndim);
ls_walk ls_new_walk(const ls_type *dense, const ls_strides *a, const ls_strides *b);
ls_walk_run ls_walk_at(const ls_walk *walk, int64_t index);

#endif

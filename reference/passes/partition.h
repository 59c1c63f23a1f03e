/* Splitting a tensor's axis among the members of one mesh axis, and joining it again. Devices have
 * collectives for equal parts only, so uneven parts are padded to the longest on the way. */
#ifndef LS_PASSES_PARTITION_H
#define LS_PASSES_PARTITION_H

#include "reference/passes/pass.h"

/* An axis is cut into `cells` equal cells, and each member takes a run of them. Reshapes change an
 * axis's length but keep these proportions. */
typedef struct {
    ls_mesh_axis mesh;
    int parts, index;
    int64_t cells;
    const int64_t *sizes; /* cells per member; NULL when the first members take any that remain */
} ls_partition;

/* The partition of an axis of `length` that is as even as can be. */
ls_partition ls_partition_of(const ls_compilation *compilation, ls_mesh_axis mesh, int64_t length);
/* Whether every member's part of an axis of `length` is a whole number of elements. */
bool ls_partition_fits(const ls_partition *partition, int64_t length);
/* Where a member's part starts; member `parts` gives the length. */
int64_t ls_part_start(const ls_partition *partition, int member, int64_t length);
/* Turns the shape and region of x, which was whole on `axis`, into those of this member's part. */
void ls_narrow(ls_value *x, int axis, const ls_partition *partition);

ls_value *ls_emit_own_part(ls_builder *builder, ls_value *x, int axis,
                           const ls_partition *partition);
/* This member's part of the sum of all members' x. */
ls_value *ls_emit_reduce_scatter(ls_compilation *compilation, ls_value *x, int axis,
                                 const ls_partition *partition);
/* The value that x is a part of. It has the shape and place of `whole`. */
ls_value *ls_emit_all_gather(ls_compilation *compilation, ls_value *x, int axis,
                             const ls_partition *partition, const ls_value *whole);

typedef struct {
    int axis;
    const ls_partition *partition;
} ls_split;

/* From this member's part of `whole` along one axis, to its part along another. */
ls_value *ls_emit_all_to_all(ls_compilation *compilation, ls_value *x, ls_split from, ls_split to,
                             const ls_value *whole);

#endif

/* Drawing a leaf a part at a time. job.h has ls_draw, which draws all of it. */
#ifndef LS_GRAPH_DRAW_H
#define LS_GRAPH_DRAW_H

#include "reference/graph/job.h"

/* Elements [first, first + count) of the leaf at `step`, rounded to `dtype`. `first` is even. */
void ls_draw_range(const ls_job *job, const ls_leaf *leaf, int step, ls_dtype dtype, int64_t first,
                   int64_t count, void *to);

#endif

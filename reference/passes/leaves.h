/* Where the shard pass starts from: how each axis of the mesh splits a model's leaves. */
#ifndef LS_PASSES_LEAVES_H
#define LS_PASSES_LEAVES_H

#include "reference/passes/placement.h"

/* Narrows a feed to this member's part, if it is a leaf that the splitter's axis splits. */
void ls_split_feed(ls_splitter *splitter, ls_op *op);

#endif

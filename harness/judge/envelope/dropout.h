/* A framework draws its own dropout masks, and the references follow them. So the masks themselves
 * must be shown to be ones that dropout could have drawn. */
#ifndef LS_JUDGE_ENVELOPE_DROPOUT_H
#define LS_JUDGE_ENVELOPE_DROPOUT_H

#include "harness/judge/trace_check.h"

/* At the check's step: each mask drops about p of its elements, and is independent of the last
 * step's, as its parts on different ranks or in different micro-batches are of each other. */
void ls_check_dropout_masks(ls_trace_check *check);

#endif

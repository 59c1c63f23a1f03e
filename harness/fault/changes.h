/* What a fault really changed, measured against the same run without it. A zeroed ls_changes is
 * an empty one. Functions fail only for lack of memory. */
#ifndef LS_FAULT_CHANGES_H
#define LS_FAULT_CHANGES_H

#include "reference/run/trace.h"

#include <jansson.h>

typedef struct {
    ls_arena arena;
    ls_index ops;     /* whose outputs it changed */
    ls_index tensors; /* as "STEP NAME" */
} ls_changes;

bool ls_note_changed_op(ls_changes *changes, const char *op);
/* Notes where the traces first differ: in the earliest such step, the tensors of the earliest stage
 * among forward pass, gradients, clip and update. */
bool ls_note_changed_run(ls_changes *changes, const ls_trace *sound, const ls_trace *faulty);

bool ls_changed_anything(const ls_changes *changes);
/* Whether a report's failure names an op that was noted, or a step and tensor. */
bool ls_names_a_change(const ls_changes *changes, const json_t *failure);

#endif

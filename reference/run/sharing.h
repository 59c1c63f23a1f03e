/* Storing a piece's bytes only if the trace does not hold them already. */
#ifndef LS_RUN_SHARING_H
#define LS_RUN_SHARING_H

#include "reference/run/trace.h"

/* The reader's bytes: the data of a piece of `step` or of `before`, which may be NULL, or else a
 * copy in the arena. NULL on failure. */
void *ls_store_once(ls_reader *reader, size_t bytes, const ls_step *step, const ls_step *before,
                    ls_arena *arena, ls_error *error);

#endif

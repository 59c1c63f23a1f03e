/* Building lists of strings. */
#ifndef LS_RUNNER_NAMES_H
#define LS_RUNNER_NAMES_H

#include "reference/graph/job.h"

/* The list must have been grown from empty by this function alone. False when memory is exhausted,
 * which a NULL `name` is taken to mean. */
bool ls_names_add(ls_arena *arena, ls_names *names, const char *name);
/* NULL only when memory is exhausted. */
char *ls_names_join(ls_arena *arena, const ls_names *names, const char *separator);

#endif

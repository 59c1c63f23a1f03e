/* Finding the op at which two runs that should be identical part. */
#ifndef LS_ASSERT_DIVERGENCE_H
#define LS_ASSERT_DIVERGENCE_H

#include "harness/assert/view.h"

/* `failure` says that a tensor differs between the views. This runs both jobs again, watched, and
 * puts the earliest op whose output differs in front of its message, with the op's site and saved
 * tensors. The failure is left alone if no such op is found, or the ops cannot be watched here. */
void ls_find_divergence(const ls_view *a, const ls_view *b, ls_failure *failure);

#endif

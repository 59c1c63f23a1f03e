/* Blaming a miscomputed output, with a hint where a known pattern fits. */
#ifndef LS_AUDIT_HINT_H
#define LS_AUDIT_HINT_H

#include "harness/audit/blame.h"

/* As ls_blame. The search for a hint may run more matmuls on the device. */
bool ls_blame_output(ls_op_check *check, const ls_op_call *seen, const ls_finding *site,
                     const char *problem);

#endif

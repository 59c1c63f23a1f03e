/* Turning a wrong element of one op into a failure, with saved evidence. */
#ifndef LS_AUDIT_BLAME_H
#define LS_AUDIT_BLAME_H

#include "harness/audit/op_call.h"

typedef struct {
    const char *side; /* "input" or "output" */
    int number;
    const ls_tensor *got, *want; /* NULL when no element can be named */
    int64_t index;
    double bound;
} ls_finding;

/* Sets the check's failure, unless it has one, to "OP of TYPES `problem`", and saves the tensors of
 * `seen`, which are in host memory. */
bool ls_blame(ls_op_check *check, const ls_op_call *seen, const ls_finding *site,
              const char *problem);
/* Its two halves. The first replaces the failure, and reads only the call's types. */
void ls_blame_call(ls_op_check *check, const ls_op_call *call, const char *problem);
void ls_save_call(ls_op_check *check, const ls_op_call *seen, const ls_tensor *want);

#endif

/* The audit: is an op's output right, given the inputs that the device had? */
#ifndef LS_AUDIT_AUDIT_H
#define LS_AUDIT_AUDIT_H

#include "harness/audit/op_call.h"

/* `seen` is in host memory, with the tensors of every member. */
bool ls_audit(ls_op_check *check, const ls_op_call *seen);

#endif

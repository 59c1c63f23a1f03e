/* The audit: is an op's output right, given the inputs that the device had? */
#ifndef LS_AUDIT_AUDIT_H
#define LS_AUDIT_AUDIT_H

#include "harness/audit/op_call.h"

/* `seen` is in host memory, with the tensors of every member. */
bool ls_audit(ls_op_check *check, const ls_op_call *seen);

/* Follows ls_audit, and the probe if there is one. Where bounds were too wide to tell, this sets an
 * inconclusive failure in `check`; or, if a probe has passed on the same shapes, says so in the
 * audit's note. */
bool ls_report_inconclusive(ls_op_check *check, const ls_op_call *seen, bool probed,
                            ls_verdict *verdict);

#endif

/* Running one op on a device so that its inputs, its outputs and any stray write can be seen. */
#ifndef LS_AUDIT_OBSERVE_H
#define LS_AUDIT_OBSERVE_H

#include "harness/audit/op_call.h"

/* Runs a call that is in device memory, on poisoned outputs. `seen` gets host copies of the inputs
 * as they were before, and of the outputs. An op that changes an input fails. */
bool ls_observe(ls_op_check *check, const ls_op_call *call, ls_op_call *seen);
/* The same for a call whose inputs are in host memory; its outputs give only their types. Each
 * tensor lies between two guard regions on the device, and an op that writes to one fails. */
bool ls_try_call(ls_op_check *check, const ls_op_call *call, ls_op_call *seen);

#endif

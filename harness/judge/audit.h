/* The audit: is an op's output right, given the inputs that the device had? */
#ifndef LS_JUDGE_AUDIT_H
#define LS_JUDGE_AUDIT_H

#include "harness/judge/work.h"

/* `seen` is in host memory, with the tensors of every member. */
bool ls_audit(ls_bench *bench, const ls_work *seen);

#endif

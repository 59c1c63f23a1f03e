/* One op or one collective, in a form that the judges of single ops can treat alike. */
#ifndef LS_AUDIT_OP_CALL_H
#define LS_AUDIT_OP_CALL_H

#include "harness/verdict/verdict.h"
#include "reference/ops/evaluate.h"

/* Every byte of an output before its op runs: a NaN in each floating type, and no mask's value. */
enum { LS_POISON = 0xff };

/* A collective has an input and an output for each member. */
typedef struct {
    const ls_op_def *def;
    ls_attrs attrs;
    int n_inputs, n_outputs;
    const ls_tensor *inputs, *outputs;
    int ranks[LS_MAX_RANKS]; /* of the members; an op has one */
    unsigned absent;         /* bits: members that another process runs */
} ls_op_call;

/* Where calls are examined. A function that takes a check returns false only when it could not do
 * its job; what it finds wrong goes into `failure`, with the step and the op's site left open. */
typedef struct {
    ls_device *device;
    const char *evidence; /* a folder for a failing op's tensors, or NULL */
    ls_judge judge;
    const char *assertion; /* if set, failures bear this name and not the judge's */
    ls_error *error;
    ls_arena arena; /* for host copies; the owner frees it between ops */
    ls_failure failure;
    double share; /* the largest part of a bound that the audit has seen used */
    int64_t
        n_inconclusive; /* results of the last audited call whose bounds were too wide to tell */
} ls_op_check;

ls_op_call ls_op_call_of(const ls_op_def *def, int rank, const ls_call *device_call);
ls_op_call ls_op_call_of_collective(const ls_op_def *def, const ls_collective *collective);

static inline bool ls_is_collective(const ls_op_call *call) {
    return call->def->flags & LS_OP_COLLECTIVE;
}

/* These two take the number of an input or of an output. */
static inline int ls_rank_of(const ls_op_call *call, int tensor) {
    return call->ranks[ls_is_collective(call) ? tensor : 0];
}

static inline bool ls_is_absent(const ls_op_call *call, int tensor) {
    return ls_is_collective(call) && call->absent >> tensor & 1;
}

/* For a call in device memory. */
bool ls_run_call(ls_device *device, const ls_op_call *call, ls_error *error);
/* For a call in host memory. */
bool ls_evaluate_call(const ls_op_call *call, ls_evaluation *evaluation, ls_error *error);

/* Zeroed host tensors of the same types, in the arena. NULL on failure. */
ls_tensor *ls_tensors_like(const ls_tensor *tensors, int count, ls_arena *arena, ls_error *error);
/* Starts to copy the call's inputs or its outputs, `from`, into host tensors. */
bool ls_download_tensors(ls_device *device, const ls_op_call *call, const ls_tensor *to,
                         const ls_tensor *from, int count, ls_error *error);
/* Waits for the device even when `ok` is false, since downloads may be pending; keeps the error. */
bool ls_settle(ls_device *device, bool ok, ls_error *error);

bool ls_is_matmul(const ls_op_call *call);

/* A matmul's operand, seen as the lines along which it is summed. */
typedef struct {
    int64_t count, length, stride;
} ls_lines;

ls_lines ls_operand_lines(const ls_op_call *matmul, int operand);

static inline int64_t ls_line_start(const ls_lines *lines, int64_t line) {
    return line / lines->stride * lines->length * lines->stride + line % lines->stride;
}

#endif

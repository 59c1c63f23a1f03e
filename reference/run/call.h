/* One op or one collective, in a form that treats them alike. */
#ifndef LS_RUN_CALL_H
#define LS_RUN_CALL_H

#include "reference/graph/op.h"
#include "reference/ops/evaluate.h"

/* A collective has an input and an output for each member. */
typedef struct {
    const ls_op_def *def;
    ls_attrs attrs;
    int n_inputs, n_outputs;
    const ls_tensor *inputs, *outputs;
    int ranks[LS_MAX_RANKS]; /* of the members; an op has one */
    unsigned absent;         /* bits: members that another process runs */
} ls_op_call;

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

#endif

/* One op or one collective, in a form that the judges of single ops can treat alike. */
#ifndef LS_JUDGE_WORK_H
#define LS_JUDGE_WORK_H

#include "harness/judge/verdict.h"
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
} ls_work;

/* Where work is examined. A function that takes a bench returns false only when it could not do its
 * job; what it finds wrong goes into `failure`, with the step and the op's site left open. */
typedef struct {
    ls_device *device;
    const char *evidence; /* a folder for a failing op's tensors, or NULL */
    ls_judge judge;
    const char *assertion; /* if set, failures bear this name and not the judge's */
    ls_error *error;
    ls_arena arena; /* for host copies; the owner frees it between ops */
    ls_failure failure;
    double share; /* the largest part of a bound that the audit has seen used */
} ls_bench;

ls_work ls_work_of_call(const ls_op_def *def, int rank, const ls_call *call);
ls_work ls_work_of_collective(const ls_op_def *def, const ls_collective *collective);

static inline bool ls_is_collective(const ls_work *work) {
    return work->def->flags & LS_OP_COLLECTIVE;
}

/* These two take the number of an input or of an output. */
static inline int ls_rank_of(const ls_work *work, int tensor) {
    return work->ranks[ls_is_collective(work) ? tensor : 0];
}

static inline bool ls_is_absent(const ls_work *work, int tensor) {
    return ls_is_collective(work) && work->absent >> tensor & 1;
}

/* For work in device memory. */
bool ls_run_work(ls_device *device, const ls_work *work, ls_error *error);
/* For work in host memory. */
bool ls_evaluate_work(const ls_work *work, ls_evaluation *evaluation, ls_error *error);

/* Zeroed host tensors of the same types, in the arena. NULL on failure. */
ls_tensor *ls_tensors_like(const ls_tensor *tensors, int count, ls_arena *arena, ls_error *error);
/* Starts to copy the work's inputs or its outputs, `from`, into host tensors. */
bool ls_download_tensors(ls_device *device, const ls_work *work, const ls_tensor *to,
                         const ls_tensor *from, int count, ls_error *error);
/* Waits for the device even when `ok` is false, since downloads may be pending; keeps the error. */
bool ls_settle(ls_device *device, bool ok, ls_error *error);

/* Runs work that is in device memory, on poisoned outputs. `seen` gets host copies of the inputs as
 * they were before, and of the outputs. An op that changes an input fails. */
bool ls_observe(ls_bench *bench, const ls_work *work, ls_work *seen);
/* The same for work whose inputs are in host memory; its outputs give only their types. Each tensor
 * lies between two guard regions on the device, and an op that writes to one fails. */
bool ls_try_work(ls_bench *bench, const ls_work *work, ls_work *seen);

#endif

/* Running a job on a device in this process: compile it, and execute the plan. */
#ifndef LS_DEVICE_TARGET_H
#define LS_DEVICE_TARGET_H

#include "harness/format/checkpoint.h"
#include "harness/verdict/verdict.h"
#include "reference/run/executor.h"

/* Changes what a device does, out of the judges' sight. Every member may be NULL. */
typedef struct ls_hook ls_hook;
struct ls_hook {
    /* Called once a run, on the fresh plan. New ops go into the plan's arena. */
    bool (*rewrite)(ls_hook *hook, const ls_job *job, ls_plan *plan, ls_error *error);
    /* Called once a run, on its finished trace. */
    bool (*amend)(ls_hook *hook, const ls_job *job, ls_trace *trace, ls_error *error);
    /* Called when the hook is set. Returns a device, which the hook owns, to use in its place. */
    ls_device *(*wrap)(ls_hook *hook, ls_device *device, ls_error *error);
    /* Tells the op for which the device's next calls stand; NULL when that op is over. */
    void (*locate)(ls_hook *hook, const ls_point *point);
};

/* The other ranks, for a process that runs only one. */
typedef struct ls_peers ls_peers;
struct ls_peers {
    int rank;
    /* all[size][bytes] = each listed rank's `mine`, in host memory. Every listed rank calls it.
     * The bytes are only moved, and not through the device under test. */
    bool (*gather)(ls_peers *peers, const int *ranks, int size, const void *mine, void *all,
                   size_t bytes, ls_error *error);
};

/* Fills in the absent members' part of `tensors`: a collective's inputs or outputs, on the host. */
bool ls_gather_members(ls_peers *peers, const ls_op_call *call, const ls_tensor *tensors,
                       ls_error *error);

/* Has the reference compute a call that lies in the device's memory. `peers` may be NULL. */
bool ls_run_on_host(ls_device *device, ls_peers *peers, const ls_op_call *call, ls_error *error);

typedef struct {
    ls_device *device; /* the hook's wrapper, if it made one */
    const ls_policy *policy;
    ls_hook *hook;   /* or NULL */
    ls_peers *peers; /* NULL when every rank runs in this process */
} ls_target;

/* A type that the first version of the device interface lacked is LS_UNSUPPORTED, unless the device
 * names it as a feature. */
bool ls_check_dtype_support(const ls_device *device, ls_dtype dtype, ls_error *error);

/* `watcher` may be NULL. The plan, and so each ls_point's op, is freed before this returns. */
ls_trace *ls_run_watched(const ls_target *target, const ls_job *job, ls_watcher *watcher,
                         ls_error *error);

/* Tells the hook of each op, and passes the op on to the real watcher or the device. */
typedef struct {
    ls_watcher watcher;
    ls_hook *hook;
    ls_watcher *next;
} ls_locator;

/* A job that is ready to be executed, for a caller that goes a step at a time. It points into
 * itself, so it must not move. The hook's `amend` is not called. */
typedef struct {
    ls_execution execution;
    ls_plan plan;
    ls_locator locator;
    ls_checkpoint checkpoint;
    ls_arena arena;
} ls_prepared_run;

/* Close the run even when this fails. */
bool ls_prepare_run(ls_prepared_run *run, const ls_target *target, const ls_job *job,
                    ls_watcher *watcher, ls_error *error);
void ls_close_prepared_run(ls_prepared_run *run);

/* Fills in a failure's op, phase, scope and source. */
void ls_failure_at_op(ls_failure *failure, const ls_op *op);

#endif

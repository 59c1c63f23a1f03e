/* Running a plan on a device, step by step. */
#ifndef LS_RUN_EXECUTOR_H
#define LS_RUN_EXECUTOR_H

#include "reference/passes/compile.h"
#include "reference/run/call.h"
#include "reference/run/trace.h"

/* Which op of which step a call stands for. */
typedef struct {
    int step, rank;
    int position; /* in the rank's program, from 0 */
    const ls_op *op;
} ls_point;

/* Stands between the executor and the device, and makes the device's calls itself. For a
 * collective, the point is that of its first member in this process. */
typedef struct ls_watcher ls_watcher;
struct ls_watcher {
    bool (*run)(ls_watcher *watcher, ls_device *device, const ls_point *point,
                const ls_op_call *call, ls_error *error);
};

/* Where a job with restart_after keeps its state. `save` gets one step's pieces of state for the
 * ranks in this process; `load` returns them as step 0 of a new trace. */
typedef struct ls_storage ls_storage;
struct ls_storage {
    bool (*save)(ls_storage *storage, const ls_step *state, ls_error *error);
    ls_trace *(*load)(ls_storage *storage, ls_error *error);
};

typedef struct {
    const ls_job *job;
    const ls_plan *plan;
    ls_device *device;
    const ls_policy *policy; /* or NULL */
    ls_watcher *watcher;     /* or NULL */
    ls_storage *storage;     /* needed with restart_after */
    /* Run only this rank, while other processes run the others. */
    bool one_rank;
    int rank;
    /* For judges: run just step `step`, from the state in `from`, taking masks from `masks`. It
     * becomes step 1 of the trace. State that `from` lacks comes from `or_from`, or else starts as
     * the job's does. */
    int step;
    const ls_step *from, *or_from, *masks;
    /* For judges: take param/NAME from weight/NAME, the master, where `from` has one. */
    bool from_masters;
    /* Only these fetches go to the trace; NULL for all. A step that is saved keeps them all. */
    bool (*wanted)(const char *name);
    /* If set, the last step runs this plan, which may leave out the update. */
    const ls_plan *last_plan;
} ls_execution;

/* Returns a new trace, or NULL. The device holds nothing of the run afterwards. */
ls_trace *ls_execute(const ls_execution *execution, ls_error *error);

/* The same a step at a time, for a caller that does not keep every step. */
typedef struct ls_executor ls_executor;
/* `execution` must outlive the executor. NULL on failure. */
ls_executor *ls_new_executor(const ls_execution *execution, ls_error *error);
/* Runs the next step, the first being step 0, and puts its fetches into step `into` of the trace.
 * That may be NULL unless the step is the job's restart_after. The last step leaves the device
 * empty. */
bool ls_execute_step(ls_executor *executor, ls_trace *trace, int into, ls_error *error);
/* The most that the rank's live tensors have taken so far. */
int64_t ls_executor_peak(const ls_executor *executor, int rank);
/* What the live tensors of all ranks in this process take now. */
int64_t ls_executor_live(const ls_executor *executor);
void ls_executor_free(ls_executor *executor);

#endif

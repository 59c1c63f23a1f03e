/* Running a plan on a device, step by step. */
#ifndef LS_RUN_EXECUTOR_H
#define LS_RUN_EXECUTOR_H

#include "reference/passes/compile.h"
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
    bool (*run)(ls_watcher *watcher, ls_device *device, const ls_point *point, const ls_call *call,
                ls_error *error);
    bool (*collective)(ls_watcher *watcher, ls_device *device, const ls_point *point,
                       const ls_collective *collective, ls_error *error);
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
} ls_execution;

/* Returns a new trace, or NULL. The device holds nothing of the run afterwards. */
ls_trace *ls_execute(const ls_execution *execution, ls_error *error);

#endif

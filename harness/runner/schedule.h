/* Which task runs next in which lane, and on what kind of worker.
 *
 * Ordinary cases run side by side, each on one thread. Heavy ones follow, one at a time on each
 * device, with all the cores. So a case's threads, on which the bits of BLAS and of a framework
 * depend, follow neither from --jobs nor from what else was chosen. On a GPU only judges use the
 * cores, and the workers share them. */
#ifndef LS_RUNNER_SCHEDULE_H
#define LS_RUNNER_SCHEDULE_H

#include "harness/runner/agenda.h"
#include "harness/runner/pool.h"

typedef enum { LS_ORDINARY_TASKS, LS_HEAVY_TASKS, LS_ALL_IN_ROUNDS } ls_run_stage;

/* The tasks of one device. */
typedef struct {
    const char *device;
    int *tasks, count;
    int64_t started;
    bool tested; /* some result was neither unsupported nor a mistake */
} ls_task_queue;

typedef struct {
    const ls_run_settings *settings;
    const ls_case_task *tasks;
    ls_run_stage stage;
    bool gpu;
    ls_task_queue *queues;
    int n_queues, lanes, cores;
    double timeout; /* in rounds, one for all tasks, so that workers are kept */
} ls_schedule;

/* For the tasks without a mistake that belong to the stage. False when memory is exhausted. */
bool ls_make_schedule(ls_arena *arena, const ls_run_settings *settings, const json_t *greeting,
                      const ls_case_task *tasks, int count, ls_run_stage stage,
                      ls_schedule *schedule);

/* Fills in the order's number, which is the task's index, its seed and its worker. In rounds, each
 * has the next seed, and they go on until `time_is_up`; but the first is always finished, and is
 * the last if it tested nothing. */
bool ls_next_task(ls_schedule *schedule, int lane, bool time_is_up, ls_order *order);
/* Says that a task was neither unsupported nor a mistake. */
void ls_note_tested(ls_schedule *schedule, int task);

#endif

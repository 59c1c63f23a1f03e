#include "harness/runner/schedule.h"

#include "harness/report/record.h"
#include "harness/runner/machine.h"

#include <math.h>
#include <string.h>

enum {
    MOST_COSTLY_WORKERS = 4, /* by default, where each holds a GPU context or a framework */
    LARGE_TIMEOUT = 900,
};

static ls_task_queue *queue_of(const ls_schedule *schedule, const char *device) {
    for (ls_task_queue *queue = schedule->queues; queue != schedule->queues + schedule->n_queues;
         queue++)
        if (queue->device && device ? strcmp(queue->device, device) == 0 : queue->device == device)
            return queue;
    return NULL;
}

static bool enqueue(ls_arena *arena, ls_schedule *schedule, int task) {
    const char *device = schedule->tasks[task].device;
    ls_task_queue *queue = queue_of(schedule, device);
    if (!queue) {
        schedule->queues =
            ls_arena_grow(arena, schedule->queues, schedule->n_queues, sizeof *queue);
        if (!schedule->queues)
            return false;
        queue = &schedule->queues[schedule->n_queues++];
        *queue = (ls_task_queue){device};
    }
    queue->tasks = ls_arena_grow(arena, queue->tasks, queue->count, sizeof *queue->tasks);
    if (queue->tasks)
        queue->tasks[queue->count++] = task;
    return queue->tasks;
}

/* 0 for that of the settings. */
static double timeout_of(const ls_schedule *schedule, const ls_case_task *task) {
    const double own = json_number_value(json_object_get(task->listing, "timeout"));
    const bool large =
        ls_is_tagged(task->listing, "large") && !(schedule->settings->worker.timeout > 0);
    return own > 0 ? own : large ? LARGE_TIMEOUT : 0;
}

/* Without a GPU the large kernel cases shrink, and get more done side by side than on threads. */
static bool runs_alone(const ls_schedule *schedule, const json_t *listing) {
    return ls_is_heavy(listing) && (schedule->gpu || !ls_is_tagged(listing, "kernels"));
}

static int count_lanes(const ls_schedule *schedule, bool heavy, bool light_backend) {
    const ls_run_settings *settings = schedule->settings;
    if (schedule->n_queues > 1 || heavy)
        return (int)fmin(schedule->n_queues, settings->jobs ? (int)settings->jobs : LS_MAX_JOBS);
    const int most = ls_most_workers(settings);
    return settings->jobs || light_backend ? most : (int)fmin(most, MOST_COSTLY_WORKERS);
}

bool ls_make_schedule(ls_arena *arena, const ls_run_settings *settings, const json_t *greeting,
                      const ls_case_task *tasks, int count, ls_run_stage stage,
                      ls_schedule *schedule) {
    *schedule =
        (ls_schedule){settings, tasks, stage, ls_ran_on_gpu(greeting), .cores = ls_core_count()};
    bool heavy = false;
    for (int i = 0; i < count; i++) {
        const bool is_heavy = runs_alone(schedule, tasks[i].listing);
        if (tasks[i].mistake ||
            (stage != LS_ALL_IN_ROUNDS && is_heavy != (stage == LS_HEAVY_TASKS)))
            continue;
        const double timeout = timeout_of(schedule, &tasks[i]);
        schedule->timeout =
            fmax(schedule->timeout, timeout > 0 ? timeout : ls_timeout_seconds(&settings->worker));
        heavy |= is_heavy;
        if (!enqueue(arena, schedule, i))
            return false;
    }
    schedule->lanes =
        schedule->n_queues ? count_lanes(schedule, heavy, ls_flag_at(greeting, "light")) : 0;
    return true;
}

static int threads_for(const ls_schedule *schedule, const ls_case_task *task) {
    /* Every rank that a launcher starts here inherits the number of threads. */
    const int cores = schedule->cores / (schedule->settings->worker.launcher ? LS_MAX_RANKS : 1);
    return ls_worker_threads(schedule->gpu                         ? cores / schedule->lanes
                             : runs_alone(schedule, task->listing) ? cores / schedule->n_queues
                                                                   : 1);
}

bool ls_next_task(ls_schedule *schedule, int lane, bool time_is_up, ls_order *order) {
    const bool in_rounds = schedule->stage == LS_ALL_IN_ROUNDS;
    for (int i = lane % schedule->n_queues; i < schedule->n_queues; i += schedule->lanes) {
        ls_task_queue *queue = &schedule->queues[i];
        if (queue->started >= queue->count && (!in_rounds || time_is_up || !queue->tested))
            continue;
        order->number = queue->tasks[queue->started % queue->count];
        const ls_case_task *task = &schedule->tasks[order->number];
        order->request.seed = (uint64_t)(task->seed + queue->started++ / queue->count);
        const double timeout = in_rounds ? schedule->timeout : timeout_of(schedule, task);
        order->worker = (ls_worker_kind){
            .device = task->device,
            .timeout = timeout == ls_timeout_seconds(&schedule->settings->worker) ? 0 : timeout,
            .threads = threads_for(schedule, task),
            .alone = schedule->lanes == 1,
        };
        return true;
    }
    return false;
}

void ls_note_tested(ls_schedule *schedule, int task) {
    queue_of(schedule, schedule->tasks[task].device)->tested = true;
}

/* Each rank runs until it stands at a collective; a collective runs once all its members in this
 * process stand at it. The device is awaited at the end of a step, and for large fetches. */
#include "reference/graph/op.h"
#include "reference/run/dry_device.h"
#include "reference/run/rank.h"

#include <stdlib.h>

struct ls_executor {
    const ls_execution *execution;
    int first, beyond; /* the ranks in this process */
    int step;          /* the next to run */
    ls_rank ranks[LS_MAX_RANKS];
    ls_schedule *steps[LS_MAX_RANKS];
    ls_feeder feeder;
    ls_arena arena;
};

static bool is_here(const ls_executor *executor, int rank) {
    return rank >= executor->first && rank < executor->beyond;
}

static bool has_same_group(const ls_op *a, const ls_op *b) {
    const int64_t *ours = a->args.attrs.ints, *theirs = b->args.attrs.ints;
    return ours[LS_COLLECTIVE_AXIS] == theirs[LS_COLLECTIVE_AXIS] &&
           ours[LS_COLLECTIVE_AMONG] == theirs[LS_COLLECTIVE_AMONG] &&
           ours[LS_COLLECTIVE_FIRST] == theirs[LS_COLLECTIVE_FIRST];
}

/* The collective that `rank` stands at, still without data. */
static ls_collective group_of(const ls_executor *executor, const ls_rank *rank) {
    const ls_job *job = executor->execution->job;
    const ls_op *op = rank->at.op;
    ls_collective group = {.op = op->def->name};
    group.size = ls_list_members(job, op, rank->rank, group.ranks);
    for (int member = 0; member < group.size; member++) {
        group.inputs[member].type = op->inputs[0]->type;
        group.outputs[member].type = op->outputs[0]->type;
    }
    return group;
}

static bool has_gathered(const ls_executor *executor, const ls_collective *group, const ls_op *op) {
    for (int member = 0; member < group->size; member++) {
        if (!is_here(executor, group->ranks[member]))
            continue;
        const ls_op *other = executor->ranks[group->ranks[member]].at.op;
        if (!other || other->def != op->def || !has_same_group(other, op) ||
            !ls_same_type(&other->inputs[0]->type, &op->inputs[0]->type))
            return false;
    }
    return true;
}

static bool run_collective(ls_executor *executor, const ls_point *point, ls_collective *group,
                           ls_error *error) {
    const ls_device *device = executor->execution->device;
    if (!device->collective)
        return ls_fail(error, LS_UNSUPPORTED, "%s has no collectives", device->name);
    for (int member = 0; member < group->size; member++) {
        ls_op_call call;
        if (!is_here(executor, group->ranks[member]))
            continue;
        if (!ls_rank_prepare(&executor->ranks[group->ranks[member]], &call, error))
            return false;
        group->inputs[member] = call.inputs[0];
        group->outputs[member] = call.outputs[0];
    }
    const ls_op_call whole = ls_op_call_of_collective(point->op->def, group);
    if (!ls_run_at(executor->execution, point, &whole, error))
        return false;
    for (int member = 0; member < group->size; member++)
        if (is_here(executor, group->ranks[member]))
            ls_rank_retire(&executor->ranks[group->ranks[member]]);
    return true;
}

/* Runs the first collective whose members have all arrived. `done` says that none was left. */
static bool run_ready_collective(ls_executor *executor, bool *done, ls_error *error) {
    const ls_rank *waiting = NULL;
    for (int number = executor->first; number < executor->beyond; number++) {
        const ls_rank *rank = &executor->ranks[number];
        if (!rank->at.op)
            continue;
        ls_collective group = group_of(executor, rank);
        if (has_gathered(executor, &group, rank->at.op))
            return run_collective(executor, &rank->at, &group, error) ||
                   ls_fail_at(&rank->at, error);
        waiting = waiting ? waiting : rank;
    }
    *done = true;
    if (waiting)
        ls_error_set(error, LS_FAILED, "the other ranks never reach this collective");
    return !waiting || ls_fail_at(&waiting->at, error);
}

/* Runs one program on every rank. */
static bool run_programs(ls_executor *executor, ls_schedule *const *schedules, int step,
                         ls_fetcher fetcher, ls_error *error) {
    fetcher.device = executor->execution->device;
    for (int rank = executor->first; rank < executor->beyond; rank++)
        ls_rank_begin(&executor->ranks[rank], schedules[rank], step);
    bool ok = true, done = false;
    while (ok && !done) {
        for (int rank = executor->first; rank < executor->beyond && ok; rank++)
            ok = ls_rank_advance(&executor->ranks[rank], &executor->feeder, &fetcher, error);
        ok = ok && run_ready_collective(executor, &done, error);
    }
    ls_feeder_reset(&executor->feeder, step);
    const bool finished = ls_finish_fetches(&fetcher, ok, error);
    return ok && (finished || ls_fail_within(error, "at the end of step %d", step));
}

static bool schedule_all(ls_executor *executor, ls_program *const *programs,
                         ls_schedule **schedules, ls_error *error) {
    for (int rank = executor->first; rank < executor->beyond; rank++) {
        schedules[rank] =
            ls_schedule_new(&executor->ranks[rank], programs[rank], &executor->arena, error);
        if (!schedules[rank])
            return false;
    }
    return true;
}

static bool run_once(ls_executor *executor, ls_program *const *programs, int step,
                     ls_fetcher fetcher, ls_error *error) {
    ls_schedule *schedules[LS_MAX_RANKS];
    return schedule_all(executor, programs, schedules, error) &&
           run_programs(executor, schedules, step, fetcher, error);
}

static void release_ranks(ls_executor *executor) {
    for (int rank = executor->first; rank < executor->beyond; rank++)
        ls_rank_release(&executor->ranks[rank]);
}

static bool restart(ls_executor *executor, int step, const ls_step *fetched, ls_error *error) {
    ls_storage *storage = executor->execution->storage;
    ls_step state;
    if (!storage)
        return ls_fail(error, LS_UNSUPPORTED, "there is nowhere to save a checkpoint");
    if (!ls_step_select(*fetched, ls_is_state, &state, &executor->arena, error) ||
        !storage->save(storage, &state, error))
        return false;
    release_ranks(executor);

    ls_trace *loaded = storage->load(storage, error);
    if (!loaded)
        return false;
    executor->feeder.saved = &loaded->steps[0];
    const bool ok =
        run_once(executor, executor->execution->plan->restores, step, (ls_fetcher){0}, error);
    ls_trace_free(loaded);
    return ok;
}

bool ls_execute_step(ls_executor *executor, ls_trace *trace, int into, ls_error *error) {
    const ls_execution *execution = executor->execution;
    const int step = executor->step++;
    const bool dry = ls_is_dry_device(execution->device);
    const bool last = execution->step || step == execution->job->steps;
    const bool saved = !last && !dry && step > 0 && step == execution->job->restart_after;
    const ls_fetcher fetcher = {
        .trace = dry ? NULL : trace, .step = into, .wanted = saved ? NULL : execution->wanted};
    ls_feeder_reset(&executor->feeder, step);
    bool ok = false;
    if (step == 0)
        ok = run_once(executor, execution->plan->starts, step, fetcher, error);
    else if (last && execution->last_plan)
        ok = run_once(executor, execution->last_plan->programs, step, fetcher, error);
    else
        ok = run_programs(executor, executor->steps, step, fetcher, error);
    if (last)
        release_ranks(executor);
    return ok && (!saved || restart(executor, step, &trace->steps[into], error));
}

ls_executor *ls_new_executor(const ls_execution *execution, ls_error *error) {
    ls_executor *executor = malloc(sizeof *executor);
    if (!executor)
        return ls_no_memory(error);
    *executor = (ls_executor){.execution = execution,
                              .first = execution->one_rank ? execution->rank : 0,
                              .beyond = execution->one_rank ? execution->rank + 1
                                                            : ls_job_ranks(execution->job),
                              .step = execution->step,
                              .feeder.execution = execution};
    bool ok = true;
    for (int rank = executor->first; rank < executor->beyond && ok; rank++)
        ok = ls_rank_init(&executor->ranks[rank], execution, rank, &executor->arena, error);
    if (ok && schedule_all(executor, execution->plan->programs, executor->steps, error))
        return executor;
    ls_executor_free(executor);
    return NULL;
}

int64_t ls_executor_peak(const ls_executor *executor, int rank) {
    return is_here(executor, rank) ? executor->ranks[rank].peak_bytes : -1;
}

int64_t ls_executor_live(const ls_executor *executor) {
    int64_t bytes = 0;
    for (int rank = executor->first; rank < executor->beyond; rank++)
        bytes += executor->ranks[rank].live_bytes;
    return bytes;
}

void ls_executor_free(ls_executor *executor) {
    if (!executor)
        return;
    release_ranks(executor);
    ls_arena_free(&executor->arena);
    free(executor);
}

static bool run_steps(ls_executor *executor, ls_trace *trace, ls_error *error) {
    const ls_execution *execution = executor->execution;
    if (execution->step)
        return ls_execute_step(executor, trace, 1, error);
    ls_op_counts op_counts = {0};
    bool ok = ls_count_plan_ops(execution->job, execution->plan->programs, &op_counts,
                                &trace->arena, error);
    for (int step = 0; ok && step <= trace->n_steps; step++) {
        ok = ls_execute_step(executor, trace, step, error);
        trace->steps[step].op_counts = step > 0 ? op_counts : (ls_op_counts){0};
    }
    return ok;
}

ls_trace *ls_execute(const ls_execution *execution, ls_error *error) {
    const int n_ranks = ls_job_ranks(execution->job);
    ls_trace *trace = ls_trace_new(execution->step ? 1 : execution->job->steps, n_ranks, error);
    ls_executor *executor = trace ? ls_new_executor(execution, error) : NULL;
    const bool ok = executor && run_steps(executor, trace, error);
    for (int rank = 0; ok && rank < n_ranks; rank++)
        trace->peak_bytes[rank] = ls_executor_peak(executor, rank);
    ls_executor_free(executor);
    if (!ok)
        ls_trace_free(trace);
    return ok ? trace : NULL;
}

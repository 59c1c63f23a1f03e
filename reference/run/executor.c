/* Each rank runs until it stands at a collective; a collective runs once all its members in this
 * process stand at it. The device is awaited only at the end of a step. */
#include "reference/graph/op.h"
#include "reference/run/rank.h"

typedef struct {
    const ls_execution *execution;
    int first, beyond; /* the ranks in this process */
    ls_rank ranks[LS_MAX_RANKS];
    ls_schedule *steps[LS_MAX_RANKS];
    ls_feeder feeder;
    ls_trace *trace;
    ls_arena arena;
} executor_state;

static bool is_here(const executor_state *executor, int rank) {
    return rank >= executor->first && rank < executor->beyond;
}

static ls_mesh_axis mesh_axis(const ls_op *op) {
    return (ls_mesh_axis)op->args.attrs.ints[LS_COLLECTIVE_AXIS];
}

/* The collective that `rank` stands at, still without data. */
static ls_collective group_of(const executor_state *executor, const ls_rank *rank) {
    const ls_job *job = executor->execution->job;
    const ls_op *op = rank->at.op;
    ls_collective group = {.op = op->def->name, .size = ls_axis_size(job, mesh_axis(op))};
    for (int member = 0; member < group.size; member++) {
        group.ranks[member] = ls_axis_peer(job, mesh_axis(op), rank->rank, member);
        group.inputs[member].type = op->inputs[0]->type;
        group.outputs[member].type = op->outputs[0]->type;
    }
    return group;
}

static bool has_gathered(const executor_state *executor, const ls_collective *group,
                         const ls_op *op) {
    for (int member = 0; member < group->size; member++) {
        if (!is_here(executor, group->ranks[member]))
            continue;
        const ls_op *other = executor->ranks[group->ranks[member]].at.op;
        if (!other || other->def != op->def || mesh_axis(other) != mesh_axis(op) ||
            !ls_same_type(&other->inputs[0]->type, &op->inputs[0]->type))
            return false;
    }
    return true;
}

static bool run_collective(executor_state *executor, const ls_point *point, ls_collective *group,
                           ls_error *error) {
    ls_device *device = executor->execution->device;
    ls_watcher *watcher = executor->execution->watcher;
    if (!device->collective)
        return ls_fail(error, LS_UNSUPPORTED, "%s has no collectives", device->name);
    for (int member = 0; member < group->size; member++) {
        ls_call call;
        if (!is_here(executor, group->ranks[member]))
            continue;
        if (!ls_rank_prepare(&executor->ranks[group->ranks[member]], &call, error))
            return false;
        group->inputs[member] = call.inputs[0];
        group->outputs[member] = call.outputs[0];
    }
    if (watcher ? !watcher->collective(watcher, device, point, group, error)
                : !device->collective(device, group, error))
        return false;
    for (int member = 0; member < group->size; member++)
        if (is_here(executor, group->ranks[member]))
            ls_rank_retire(&executor->ranks[group->ranks[member]]);
    return true;
}

/* Runs the first collective whose members have all arrived. `done` says that none was left. */
static bool run_ready_collective(executor_state *executor, bool *done, ls_error *error) {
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

/* Runs one program on every rank. Its fetches go to step `into` of the trace, unless that is -1. */
static bool run_programs(executor_state *executor, ls_schedule *const *schedules, int step,
                         int into, ls_error *error) {
    for (int rank = executor->first; rank < executor->beyond; rank++)
        ls_rank_begin(&executor->ranks[rank], schedules[rank], step);
    bool ok = true, done = false;
    while (ok && !done) {
        for (int rank = executor->first; rank < executor->beyond && ok; rank++)
            ok = ls_rank_advance(&executor->ranks[rank], &executor->feeder,
                                 into < 0 ? NULL : executor->trace, into, error);
        ok = ok && run_ready_collective(executor, &done, error);
    }
    ls_device *device = executor->execution->device;
    ls_error later; /* after a failure, downloads must still end before the trace is freed */
    const bool finished = device->finish(device, ok ? error : &later);
    return ok && (finished || ls_fail_within(error, "at the end of step %d", step));
}

static bool schedule_all(executor_state *executor, ls_program *const *programs,
                         ls_schedule **schedules, ls_error *error) {
    for (int rank = executor->first; rank < executor->beyond; rank++) {
        schedules[rank] =
            ls_schedule_new(&executor->ranks[rank], programs[rank], &executor->arena, error);
        if (!schedules[rank])
            return false;
    }
    return true;
}

static bool run_once(executor_state *executor, ls_program *const *programs, int step, int into,
                     ls_error *error) {
    ls_schedule *schedules[LS_MAX_RANKS];
    return schedule_all(executor, programs, schedules, error) &&
           run_programs(executor, schedules, step, into, error);
}

static bool restart(executor_state *executor, int step, ls_error *error) {
    ls_storage *storage = executor->execution->storage;
    ls_step state;
    if (!storage)
        return ls_fail(error, LS_UNSUPPORTED, "there is nowhere to save a checkpoint");
    if (!ls_step_select(executor->trace->steps[step], ls_is_state, &state, &executor->arena,
                        error) ||
        !storage->save(storage, &state, error))
        return false;
    for (int rank = executor->first; rank < executor->beyond; rank++)
        ls_rank_release(&executor->ranks[rank]);

    ls_trace *loaded = storage->load(storage, error);
    if (!loaded)
        return false;
    executor->feeder.saved = &loaded->steps[0];
    const bool ok = run_once(executor, executor->execution->plan->restores, step, -1, error);
    ls_trace_free(loaded);
    return ok;
}

static bool run_steps(executor_state *executor, ls_error *error) {
    const ls_execution *execution = executor->execution;
    ls_trace *trace = executor->trace;
    ls_op_counts op_counts = {0};
    if (execution->step) {
        ls_feeder_reset(&executor->feeder, execution->step);
        return run_programs(executor, executor->steps, execution->step, 1, error);
    }
    if (!ls_count_ops(execution->plan->programs[0], &op_counts, &trace->arena, error) ||
        !run_once(executor, execution->plan->starts, 0, 0, error))
        return false;
    for (int step = 1; step <= trace->n_steps; step++) {
        ls_feeder_reset(&executor->feeder, step);
        if (!run_programs(executor, executor->steps, step, step, error))
            return false;
        trace->steps[step].op_counts = op_counts;
        if (step == execution->job->restart_after && !restart(executor, step, error))
            return false;
    }
    return true;
}

ls_trace *ls_execute(const ls_execution *execution, ls_error *error) {
    const int n_ranks = ls_job_ranks(execution->job);
    executor_state executor = {
        .execution = execution,
        .first = execution->one_rank ? execution->rank : 0,
        .beyond = execution->one_rank ? execution->rank + 1 : n_ranks,
        .feeder.execution = execution,
        .trace = ls_trace_new(execution->step ? 1 : execution->job->steps, n_ranks, error)};
    bool ok = executor.trace;
    for (int rank = executor.first; rank < executor.beyond && ok; rank++)
        ok = ls_rank_init(&executor.ranks[rank], execution, rank, &executor.arena, error);
    ok = ok && schedule_all(&executor, execution->plan->programs, executor.steps, error) &&
         run_steps(&executor, error);

    for (int rank = executor.first; rank < executor.beyond; rank++) {
        if (ok)
            executor.trace->peak_bytes[rank] = executor.ranks[rank].peak_bytes;
        ls_rank_release(&executor.ranks[rank]);
    }
    ls_feeder_reset(&executor.feeder, 0);
    ls_arena_free(&executor.arena);
    if (!ok)
        ls_trace_free(executor.trace);
    return ok ? executor.trace : NULL;
}

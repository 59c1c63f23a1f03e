/* The order of a pipeline stage's work. A task is the forward or the backward pass of one
 * micro-batch on one stage. A stage first runs some forward tasks, and then one backward and one
 * forward in turn: under GPipe all come first, and under 1F1B only as many as fill the pipeline.
 *
 * The tasks are played through in ticks. In each, a stage runs its next task if what that needs was
 * made in an earlier tick, and then the tick's sends follow, in the order of their senders. A send
 * blocks both sides. But all stages take their sends from this one order, so the earliest send that
 * is still open always has both of its members waiting, and the pipeline cannot deadlock. */
#include "reference/passes/pass.h"

#include <stdlib.h>

typedef struct {
    int stages, micro_batches;
    int *ticks; /* [stage][micro-batch][backward]; from 1, and 0 until the task has run */
} timetable;

static int *tick_of(const timetable *table, int stage, int micro, bool backward) {
    return &table->ticks[(stage * table->micro_batches + micro) * 2 + backward];
}

/* Runs a stage's next task at `now`, if it is ready. `done` counts its tasks of each direction. */
static void try_task(const timetable *table, ls_pipeline_schedule schedule, int stage, int done[2],
                     int now) {
    const int in_flight = schedule == LS_GPIPE ? table->micro_batches : table->stages - stage;
    const bool backward = done[0] == table->micro_batches || done[0] - done[1] == in_flight;
    const int micro = done[backward], source = backward ? stage + 1 : stage - 1;
    if (micro == table->micro_batches)
        return;
    if (source >= 0 && source < table->stages) {
        const int made = *tick_of(table, source, micro, backward);
        if (made == 0 || made == now)
            return;
    }
    *tick_of(table, stage, micro, backward) = now;
    done[backward]++;
}

static void play(const timetable *table, ls_pipeline_schedule schedule) {
    int done[LS_MAX_RANKS][2] = {0};
    for (int now = 1; done[0][1] < table->micro_batches; now++)
        for (int stage = 0; stage < table->stages; stage++)
            try_task(table, schedule, stage, done[stage], now);
}

typedef struct {
    int time, position;
    ls_op *op;
} timed_op;

static int by_time(const void *left, const void *right) {
    const timed_op *a = left, *b = right;
    return a->time != b->time ? a->time - b->time : a->position - b->position;
}

void ls_order_by_schedule(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    ls_program *program = builder->program;
    const int stages = compilation->size[LS_MESH_PP], count = program->n_ops;
    const int micro_batches = compilation->size[LS_MESH_MICRO];
    const timetable table = {stages, micro_batches,
                             ls_builder_alloc(builder, 2 * stages * micro_batches, sizeof(int))};
    timed_op *ops = ls_builder_alloc(builder, count, sizeof *ops);
    if (!table.ticks || !ops)
        return;
    play(&table, compilation->job->parallel.schedule);
    for (int position = 0; position < count; position++) {
        ls_op *op = program->first;
        const ls_site *site = &op->site;
        const int tick = *tick_of(&table, site->stage, site->micro, site->phase != LS_FORWARD);
        const bool transfers =
            ls_op_is(op, "send") || site->stage != compilation->index[LS_MESH_PP];
        ops[position] =
            (timed_op){tick * (stages + 1) + transfers * (1 + site->stage), position, op};
        ls_program_remove(program, op);
    }
    qsort(ops, (size_t)count, sizeof *ops, by_time);
    for (int position = 0; position < count; position++)
        ls_program_insert(program, ops[position].op, NULL);
}

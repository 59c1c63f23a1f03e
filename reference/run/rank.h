/* One rank's progress through a program, and the device memory that it holds. */
#ifndef LS_RUN_RANK_H
#define LS_RUN_RANK_H

#include "reference/run/feeder.h"
#include "reference/run/fetcher.h"

typedef struct ls_buffer ls_buffer;

/* A piece of state between one step's fetch and the next step's last feed. */
typedef struct {
    const char *name;
    ls_buffer *current, *next;
} ls_slot;

/* What is worked out once for a program. */
typedef struct {
    const ls_program *program;
    int *last_use;       /* by value: the position of the last op that needs it */
    int *slot;           /* by position: the slot that a feed or fetch uses, or -1 */
    bool *empties;       /* by position: no later feed needs that slot */
    ls_buffer **buffers; /* by value */
    ls_tensor *tensors;  /* room for the inputs and outputs of any op */
} ls_schedule;

typedef struct {
    const ls_execution *execution;
    int rank;
    ls_slot *slots;
    int n_slots;
    ls_index slot_places;
    int64_t live_bytes, peak_bytes;

    ls_schedule *schedule;
    ls_point at; /* the next op; NULL at the end */
} ls_rank;

/* Gives the rank a slot for each piece of state that its step program feeds. */
bool ls_rank_init(ls_rank *rank, const ls_execution *execution, int number, ls_arena *arena,
                  ls_error *error);
ls_schedule *ls_schedule_new(const ls_rank *rank, const ls_program *program, ls_arena *arena,
                             ls_error *error);

/* Starts a program, with the state that the one before it fetched. */
void ls_rank_begin(ls_rank *rank, ls_schedule *schedule, int step);
/* Runs up to the next collective, or to the end. */
bool ls_rank_advance(ls_rank *rank, ls_feeder *feeder, ls_fetcher *fetcher, ls_error *error);
/* For the op that the rank stands at: allocates its outputs and lists its tensors; moves past it.
 */
bool ls_rank_prepare(ls_rank *rank, ls_op_call *call, ls_error *error);
void ls_rank_retire(ls_rank *rank);
/* Releases all device memory, state included. */
void ls_rank_release(ls_rank *rank);

/* Gives a call to the watcher, or without one to the device. */
bool ls_run_at(const ls_execution *execution, const ls_point *point, const ls_op_call *call,
               ls_error *error);
/* Adds the place of an op to an error, and returns false. */
bool ls_fail_at(const ls_point *point, ls_error *error);

#endif

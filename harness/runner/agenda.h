/* Which cases to run: the files' cases, listed by workers and narrowed by the user's flags. */
#ifndef LS_RUNNER_AGENDA_H
#define LS_RUNNER_AGENDA_H

#include "harness/runner/discover.h"
#include "harness/runner/fault_list.h"
#include "harness/runner/query.h"

/* One result to be. */
typedef struct {
    const ls_found_file *file;
    const char *id;
    /* Why the file has no usable cases, or NULL. With a mistake, `id` is the file's label and
     * `listing` is NULL. Mistakes are always chosen, since they may hide a case that is wanted. */
    const char *mistake;
    json_t *listing; /* the case's entry in ls_list_cases, at `index` */
    int index;
    const json_t *content; /* a hash of the file, as it was when it was listed */
    int64_t seed;
    const char *device;          /* the only one to use, or NULL */
    const ls_found_fault *fault; /* to plant, or NULL */
} ls_case_task;

/* The tasks are in the order of files, then of their cases. Callers may reorder or drop them. */
typedef struct {
    ls_case_task *tasks;
    int count;
    const ls_case_task *listed; /* every case and mistake of the files, chosen or not */
    int n_listed;
    int slow_left_out, heavy_left_out; /* the second counts large and burn cases */
    int shard_index, shard_count;      /* 0 without a shard */
    uint64_t selection;                /* a hash of the ids that were chosen, in all shards */
    ls_arena arena;
    json_t *listings;
} ls_agenda;

/* Gives one task per case, with seed 0. Free the agenda even after a failure. */
bool ls_make_agenda(const ls_case_query *query, const ls_run_settings *settings, ls_agenda *agenda,
                    ls_error *error);
/* Repeats each case for `repeat` seeds from `seed`, and then all that for each of `devices`. */
bool ls_spread_agenda(ls_agenda *agenda, int64_t seed, int64_t repeat, const ls_names *devices,
                      ls_error *error);
/* The tasks must have been grown from none by this function alone. */
bool ls_add_task(ls_agenda *agenda, const ls_case_task *task, ls_error *error);
bool ls_has_mistake(const ls_agenda *agenda); /* in one of its files */
void ls_free_agenda(ls_agenda *agenda);

/* Says on stderr that no case was chosen, and why. */
void ls_explain_empty_agenda(const ls_agenda *agenda);
void ls_show_left_out(const ls_agenda *agenda);

#endif

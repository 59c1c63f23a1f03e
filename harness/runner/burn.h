/* The results of a run that goes on in rounds, in memory that does not grow with their number.
 *
 * Every result is counted. Of each task, the first round is kept whole, and so is the first result
 * of each status: an error always shows on its own case and card, however many came before it.
 * Further errors are kept until their card has LS_ERRORS_KEPT. */
#ifndef LS_RUNNER_BURN_H
#define LS_RUNNER_BURN_H

#include "reference/base/arena.h"

#include <jansson.h>

enum { LS_ERRORS_KEPT = 32 };

typedef struct {
    int64_t rounds; /* that every task has finished */
    int64_t runs, errors, errors_kept;
    double flops; /* of matmuls that were checked in every element */
} ls_burn_totals;

typedef struct ls_burn ls_burn;

/* It lies in the arena, and must also be freed. NULL when memory is exhausted. */
ls_burn *ls_new_burn(ls_arena *arena, int n_tasks, int n_cards);
void ls_free_burn(ls_burn *burn);

/* Counts a result, and sets *kept if it holds on to it. False when memory is exhausted. */
bool ls_count_round(ls_burn *burn, int task, int card, int64_t round, json_t *result, bool failed,
                    bool *kept);
ls_burn_totals ls_sum_burn(const ls_burn *burn);
/* A record's `burn`. */
json_t *ls_burn_json(const ls_burn *burn, double seconds);
/* Appends the task's kept results to `cases`, as ls_json_plus does. The first has the totals of the
 * task, as `burn`. */
json_t *ls_add_kept_results(json_t *cases, const ls_burn *burn, int task);

#endif

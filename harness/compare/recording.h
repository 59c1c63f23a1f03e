/* One step of one run, as python/lockstep/compare recorded it, with its ranks joined. */
#ifndef LS_COMPARE_RECORDING_H
#define LS_COMPARE_RECORDING_H

#include "harness/base/json.h"
#include "reference/base/index.h"

/* A tensor of up to LS_WHOLE elements is its own summary. That of a larger one is a linear sketch,
 * which keeps norms and inner products, and then a sample of its elements: see pieces.py. */
enum { LS_WHOLE = 16384, LS_SKETCH = 1021, LS_SAMPLE = 251 };
enum { LS_AT_EXIT = 0 }; /* in place of a step's number */

typedef struct {
    const char *name;    /* KIND/NAME; the kinds are weight, grad, update and buffer */
    const char *held_in; /* the run's own type for it, such as "bf16" */
    ls_type type;        /* its whole shape */
    bool trained;        /* an optimizer has it */
    int length;          /* of a copy */
    int n_copies;        /* one for each set of ranks that holds all of it */
    double *copies;
    const int *ranks; /* for each copy, the first rank that has a part in it */
} ls_summary;

typedef struct {
    ls_arena arena;
    json_t *ranks; /* each one's facts; NULL if the run has no such step */
    ls_summary *summaries;
    int count;
    ls_index index;
} ls_recorded_step;

void ls_free_recorded_step(ls_recorded_step *step);
#define ls_auto_step ls_recorded_step __attribute__((cleanup(ls_free_recorded_step)))

/* Frees what `step` held. A step that some rank did not finish counts as absent. */
bool ls_read_step(const char *folder, const char *run, int number, ls_recorded_step *step,
                  ls_error *error);
bool ls_has_step(const char *folder, const char *run, int number);

/* NULL when absent. */
const ls_summary *ls_find_summary(const ls_recorded_step *step, const char *kind, const char *name);
/* Rank 0's. */
const json_t *ls_facts(const ls_recorded_step *step);
/* NaN when absent. */
double ls_real_at(const json_t *object, const char *key);
/* The mean over the ranks that have one; NaN if none has. */
double ls_recorded_loss(const ls_recorded_step *step);

#endif

/* What the parts of `compare` share: the two commands, their runs, and what has been found. */
#ifndef LS_COMPARE_COMPARISON_H
#define LS_COMPARE_COMPARISON_H

#include "harness/compare/compare.h"
#include "harness/compare/gap.h"

#include <limits.h>

/* python/lockstep/compare/plan.py says what each is. */
typedef enum { LS_WIDE_RUN, LS_OWN_RUN, LS_EAGER_RUN, LS_NOISY_RUN } ls_run_kind;

typedef struct {
    char text[24];
} ls_run_name;

/* One command. */
typedef struct {
    char letter;
    char precision[8]; /* the coarsest type that it computes in */
    double unit;       /* the relative error of one operation in that type */
    int ranks, passes; /* backward passes in its first step */
    bool compiled, ran_eagerly;
    int noisy_runs;
    double error;       /* of its own gradients, all together, at the worst step */
    ls_verdict verdict; /* for the report: its judges' shares, and its steps */
} ls_side;

typedef struct {
    const ls_compare_plan *plan;
    char folder[PATH_MAX]; /* which holds one for each run */
    ls_side sides[2];
    bool dropout_off;
    bool has_dropout;  /* the wide runs drew masks */
    bool masks_differ; /* so the finding stands only if dropout cannot be turned off */
    int steps;         /* that were compared in f64 */
    int own_steps;     /* of those, how many the other runs can start as the leader did */
    double gap;        /* the largest relative one in f64 */
    json_t *facts;     /* of A's first step */
    json_t *layers;    /* by parameter: the figures of its worst step */
    json_t *notes;     /* sentences */
    ls_compare_finding finding;
    ls_failure failure;
    bool out_of_memory;
} ls_comparison_state;

/* Such as "A-wide". Only noisy runs have numbers. */
ls_run_name ls_name_run(const ls_side *side, ls_run_kind kind, int number);
bool ls_read_run(const ls_comparison_state *state, const ls_side *side, ls_run_kind kind,
                 int number, int step, ls_recorded_step *recorded, ls_error *error);

/* Sets the finding, and a failure whose message starts with the finding's own words. */
void ls_set_finding(ls_comparison_state *state, ls_compare_finding finding, const char *judge,
                    int step, const char *format, ...) LS_PRINTF(5, 6);
/* These append a sentence to a failure's message, and set its hint. */
void ls_explain(ls_failure *failure, const char *format, ...) LS_PRINTF(2, 3);
void ls_hint(ls_failure *failure, const char *format, ...) LS_PRINTF(2, 3);
/* Adds a sentence about what was left out, once. */
void ls_add_note(ls_comparison_state *state, const char *format, ...) LS_PRINTF(2, 3);
/* Keeps each gradient's relative gap and its bound under `key`, where they are the worst so far. */
void ls_keep_figures(ls_comparison_state *state, const char *key, const ls_gaps *gradients);

#endif

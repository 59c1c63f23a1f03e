/* One command's runs at one step, while its own run is being judged. */
#ifndef LS_COMPARE_OWN_RUN_H
#define LS_COMPARE_OWN_RUN_H

#include "harness/compare/comparison.h"

enum { LS_MOST_NOISY_RUNS = 6 };

/* Zero it, and set the side. */
typedef struct {
    ls_side *side;
    ls_recorded_step wide, own, eager, noisy[LS_MOST_NOISY_RUNS];
    ls_gaps gradients, buffers, updates; /* of the own run, against the wide one */
    ls_gap all;                          /* its gradients as one */
    bool strayed; /* by now it has drawn other random numbers than the wide run */
    bool skipped; /* its scaler skipped this step, and the wide run's did not */
    bool has_skipped;
} ls_own_run;

/* Steps must be read in order. */
bool ls_read_own_step(const ls_comparison_state *state, ls_own_run *run, int number,
                      ls_error *error);
void ls_free_own_run(ls_own_run *run);
bool ls_has_values(const ls_own_run *run);
/* The gap between two steps in the tensors that `gaps` names, all together. */
double ls_gap_between(const ls_recorded_step *want, const ls_recorded_step *got,
                      const ls_gaps *gaps);
/* The relative error of one operation in a type that the recorder names. */
double ls_unit_of(const char *type);

#endif

/* Judging each command's own run, in its own types and with compile on. */
#ifndef LS_COMPARE_NARROW_H
#define LS_COMPARE_NARROW_H

#include "harness/compare/own_run.h"

typedef struct {
    ls_compare_finding finding;
    ls_failure failure; /* the earliest */
    bool wants_noise;   /* more noisy runs could explain it */
    bool wants_eager;   /* a run without compile would tell whether the compiler narrowed a type */
    bool blames_masks;  /* other dropout masks than the wide run's could explain it */
    int judged;         /* steps */
} ls_narrow_finding;

/* Judges by the runs that there are, and may be called again once there are more. */
bool ls_judge_own_runs(ls_comparison_state *state, ls_narrow_finding found[2], ls_error *error);

#endif

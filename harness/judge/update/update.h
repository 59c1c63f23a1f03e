/* The parts of the update judge. Each stage is judged from the run's own stage before it. */
#ifndef LS_JUDGE_UPDATE_UPDATE_H
#define LS_JUDGE_UPDATE_UPDATE_H

#include "harness/judge/trace_check.h"

typedef struct {
    ls_trace_check *check;
    const ls_program *program; /* of the plain job, to name ops */
    int updates;               /* applied before this step */
    int good, bad;             /* the scaler's counters before this step */
    bool skipped;              /* this step */
} ls_updating;

/* What one traced tensor should hold. Both arrays start as zeros. */
typedef struct {
    ls_values got;
    double *want, *slack;
} ls_expected;

/* False when the run lacks the tensor, which is then a failure, or when memory ran out. */
bool ls_expect(ls_updating *updating, const char *name, const ls_type *shape,
               ls_expected *expected);
/* Holds each element to its slack, plus its own rounding when it is stored in 16 bits. `rule`
 * finishes the sentence "NAME is not ...". */
void ls_check_expected(ls_updating *updating, const ls_expected *expected, const char *rule);
void ls_check_scalar(ls_updating *updating, const char *name, double want, double slack,
                     const char *rule);
/* The tensor must be, bit for bit, `want` rounded to the tensor's dtype. */
void ls_check_copy(ls_updating *updating, const char *name, const ls_values *want,
                   const char *rule);

void ls_check_unscale(ls_updating *updating); /* sets `skipped` */
void ls_check_clip(ls_updating *updating);
void ls_check_optimizer(ls_updating *updating);

#endif

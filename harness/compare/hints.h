/* Known patterns in a gap between two wide runs. The hints are set only where one fits.
 */
#ifndef LS_COMPARE_HINTS_H
#define LS_COMPARE_HINTS_H

#include "harness/compare/comparison.h"
#include "harness/compare/locate.h"

typedef struct {
    const ls_recorded_step *a, *b;
    const ls_recorded_step *earlier; /* A's step before, which is empty at step 1 */
    const ls_gaps *gaps;             /* of one kind */
    const ls_gap *named;
} ls_departure;

/* B's over A's, where B's is a multiple of A's but for a sliver of their gap; otherwise NaN. */
double ls_factor_of(const ls_gap *gap);
bool ls_is_near(double factor, double other);

/* Whether the ranks of one command disagree about the named tensor. That becomes the judge. */
bool ls_hint_replicas(const ls_gap *named, ls_failure *failure);
void ls_hint_gradient(const ls_departure *found, ls_beginning where, ls_failure *failure);
void ls_hint_update(const ls_departure *found, ls_failure *failure);
void ls_hint_buffer(const ls_departure *found, ls_failure *failure);
/* For gradients that are `factor` times as large in B. */
void ls_hint_factor(const ls_recorded_step *a, const ls_recorded_step *b, const char *subject,
                    double factor, ls_failure *failure);

#endif

/* Whether two wide runs were given the same things. This only explains a gap that was found. */
#ifndef LS_COMPARE_INPUTS_H
#define LS_COMPARE_INPUTS_H

#include "harness/compare/recording.h"

typedef enum {
    LS_SAME_INPUTS,
    LS_OTHER_RATES,    /* of dropout */
    LS_OTHER_MASKS,    /* or other random numbers inside the model */
    LS_OTHER_SAMPLES,  /* each has some that the other lacks */
    LS_FEWER_SAMPLES,  /* one has only some of the other's */
    LS_OTHER_ARGUMENT, /* the same samples, with other labels or the like */
} ls_input_change;

typedef struct {
    ls_input_change change;
    char text[256]; /* what differs, as a clause */
} ls_input_difference;

/* The first of those that holds. */
ls_input_difference ls_compare_inputs(const ls_recorded_step *a, const ls_recorded_step *b);
bool ls_draws_dropout(const ls_recorded_step *step);

/* The parameters that `step` trains and `other` lacks, or has in another shape: their number, and
 * the name of the first. */
int ls_count_unmatched(const ls_recorded_step *step, const ls_recorded_step *other,
                       const char **first);

#endif

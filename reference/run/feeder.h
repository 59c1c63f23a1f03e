/* The data behind a program's feeds, other than state that a step hands to the next. */
#ifndef LS_RUN_FEEDER_H
#define LS_RUN_FEEDER_H

#include "reference/run/executor.h"

typedef struct {
    const ls_execution *execution;
    int step;
    const ls_step *saved; /* what saved/NAME reads, while state is being restored */
    /* Global tensors are made once for all ranks and micro-batches, and live until `reset`. */
    ls_arena arena;
    ls_tensor *made;
    ls_index places; /* in `made` */
} ls_feeder;

/* The rank's part of the feed's tensor, in the feed's dtype. It lives until `reset`. */
bool ls_feed(ls_feeder *feeder, const ls_op *feed, int rank, ls_tensor *part, ls_error *error);
/* Frees what was made, and moves on to `step`. */
void ls_feeder_reset(ls_feeder *feeder, int step);

#endif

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

/* A rank's part of a feed's tensor, in the feed's dtype. Its elements are made as they are read. */
typedef struct {
    ls_type type;
    ls_region region;
    ls_tensor global;    /* in its own dtype; without data when `leaf` is set */
    const ls_leaf *leaf; /* a parameter, drawn in place */
    const ls_job *job;
} ls_fed;

/* `fed` lives until `reset`. */
bool ls_feed(ls_feeder *feeder, const ls_op *feed, int rank, ls_fed *fed, ls_error *error);
/* Elements [first, first + count), from an even `first`. Those that do not lie ready are made in
 * `buffer`, which may be NULL if ls_lies_ready. */
const void *ls_read_fed(const ls_fed *fed, int64_t first, int64_t count, void *buffer);
bool ls_lies_ready(const ls_fed *fed);
/* Frees what was made, and moves on to `step`. */
void ls_feeder_reset(ls_feeder *feeder, int step);

#endif

/* A small job that uses most options, and its trace, for the tests of formats and adapters. */
#ifndef LS_FORMAT_TESTS_SAMPLE_JOB_H
#define LS_FORMAT_TESTS_SAMPLE_JOB_H

#include "reference/run/executor.h"

/* mean(relu(x · w) * 0.1) in the block "layer", for 2 steps of 2 micro-batches on 2 ranks. */
ls_job ls_sample_job(ls_arena *arena);
/* The job on the reference device. */
ls_trace *ls_sample_trace(const ls_job *job);

#endif

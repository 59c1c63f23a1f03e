/* Part of the envelope judge. An f32 gradient that micro-batches or ranks have added up in 16 bits
 * is still within the envelope of a 16-bit run, but it holds only 16-bit numbers. */
#ifndef LS_JUDGE_ENVELOPE_NARROWNESS_H
#define LS_JUDGE_ENVELOPE_NARROWNESS_H

#include "harness/judge/trace_check.h"

bool ls_was_narrowed(const ls_job *job, const ls_values *got, const ls_values *reference);
void ls_reject_narrowed(ls_trace_check *check, const ls_values *got, const double *want,
                        const ls_program *program);

#endif

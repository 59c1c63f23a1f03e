/* An f32 gradient that micro-batches or ranks have added up in 16 bits is still within the envelope
 * of a 16-bit run, but it holds only 16-bit numbers. This says nothing of a gradient that is mere
 * rounding noise, whose few bits any type may hold. */
#ifndef LS_JUDGE_ENVELOPE_NARROWNESS_H
#define LS_JUDGE_ENVELOPE_NARROWNESS_H

#include "harness/judge/envelope/tensor_error.h"

bool ls_was_narrowed(const ls_job *job, const ls_tensor *got, const ls_tensor *reference);
void ls_reject_narrowed(ls_trace_check *check, const ls_tensor_error *item,
                        const ls_program *program);

#endif

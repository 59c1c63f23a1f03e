/* Making the f64 step of an FP8 job follow the run's operands. passes/fp8.c says why. */
#ifndef LS_JUDGE_ENVELOPE_FP8_H
#define LS_JUDGE_ENVELOPE_FP8_H

#include "harness/judge/trace_check.h"

/* A new trace whose step 0 has the masks of the run's `step`, and the f64 numbers that its FP8
 * operands stand for. */
ls_trace *ls_round_operands(const ls_trace_check *check, int step);
/* Makes the plain job's program fetch each dy as large as the job's own plan has it. */
bool ls_scale_fetched_gradients(const ls_job *job, ls_program *program, ls_error *error);
/* Whether it names the gradient of an FP8 layer's result. */
bool ls_is_fp8_gradient(const char *name);

#endif

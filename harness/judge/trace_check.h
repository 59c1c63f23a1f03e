/* What the judges of a trace share. Each records what it finds in the verdict, and returns false
 * only when it could not do its work. */
#ifndef LS_JUDGE_TRACE_CHECK_H
#define LS_JUDGE_TRACE_CHECK_H

#include "harness/judge/judge.h"

/* Two f64 computations of one thing agree to this share of its norm; the worst seen is 2.5e-14. */
#define LS_F64_AGREEMENT 1e-10
/* A run may be this many times as far from the truth as the worst of its references. */
#define LS_ENVELOPE_FACTOR 3

/* Makes a trace's steps as a judge reaches them. Only that step and the one before it are kept. */
typedef struct ls_step_source ls_step_source;
struct ls_step_source {
    bool (*reach)(ls_step_source *source, int step, ls_error *error);
};

typedef struct {
    const ls_job *job;
    const ls_trace *trace;
    ls_backend *backend;
    ls_verdict *verdict;
    ls_judge judge;
    bool ends_only; /* judge only the first and last step */
    ls_error *error;

    int step;
    ls_arena arena;         /* freed after each step */
    ls_step_source *source; /* NULL when the trace is whole */
} ls_trace_check;

#define LS_NO_FUNCTION(judge, name, traits)
#define LS_JUDGE_FUNCTION(judge, name, traits) bool ls_judge_##name(ls_trace_check *check);
LS_JUDGE_ROWS(LS_NO_FUNCTION, LS_JUDGE_FUNCTION)

bool ls_is_f64_job(const ls_job *job);
/* Where the twin judge runs a step at a time, or NULL if it takes a whole trace; and what it then
 * keeps of a step. */
const ls_target *ls_twin_target(const ls_backend *backend);
bool ls_twin_reads(const char *name);
/* Returns the trace if it has the job's steps and ranks, by which judges index it; else frees it.
 */
ls_trace *ls_trace_of_job(ls_trace *trace, const ls_job *job, ls_error *error);

/* Moves on to the next step worth judging: none after an error, or after a failure that the
 * check's judge could not precede. Start with `step` one before the first. */
bool ls_next_step(ls_trace_check *check);

/* A global tensor of the trace, which is put together in `arena` if ranks hold it in parts. False
 * on an error, and if it is missing or lacks `shape`, which may be NULL: those two are failures. */
bool ls_find_traced(ls_trace_check *check, int step, const char *name, const ls_type *shape,
                    ls_arena *arena, ls_tensor *tensor);
/* Records a failure that names an element of a traced tensor, with the element's rank, and with the
 * op that makes the tensor in `program`. */
void ls_reject_traced(ls_trace_check *check, ls_failure *failure, const char *name,
                      const ls_program *program);
/* The same, after ls_failure_in_tensor. */
void ls_reject_tensor(ls_trace_check *check, ls_failure *failure, const char *name,
                      const ls_tensor *got, const ls_tensor *want, int64_t index, double bound,
                      const ls_program *program);

/* Text in the check's arena. Never NULL: a lack of memory is left in the check's error. */
const char *ls_check_text(ls_trace_check *check, const char *format, ...) LS_PRINTF(2, 3);

#endif

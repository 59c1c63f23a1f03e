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

/* A global tensor as doubles. */
typedef struct {
    const char *name;
    ls_type type;
    int64_t count;
    const double *x; /* NULL when it could not be had */
} ls_values;

/* Over the elements that are finite on both sides. */
typedef struct {
    double error, norm; /* L2, of got - want and of want */
    int64_t mismatch;   /* the first element that is finite, or infinite, on one side only; or -1 */
    bool finite;        /* there were no others */
} ls_distance;

ls_distance ls_measure(const double *got, const double *want, int64_t count);
/* The mismatch if there is one, else the element with the largest error. */
int64_t ls_worst_element(const double *got, const double *want, int64_t count);

/* Sets `error` when the step lacks the tensor. `name` must outlive the result. */
ls_values ls_read_values(const ls_step *step, const char *name, ls_arena *arena, ls_error *error);
/* From the trace being judged. A missing tensor, or one without `shape` if given, is a failure. */
ls_values ls_read_traced(ls_trace_check *check, int step, const char *name, const ls_type *shape);
/* Text in the check's arena. Never NULL: a lack of memory is left in the check's error. */
const char *ls_check_text(ls_trace_check *check, const char *format, ...) LS_PRINTF(2, 3);

/* Records `failure` at one element of a traced tensor, with its rank, and with the op that makes
 * the tensor in `program`. */
void ls_reject_element(ls_trace_check *check, ls_failure *failure, const ls_values *got,
                       const double *want, int64_t index, double bound, const ls_program *program);

#endif

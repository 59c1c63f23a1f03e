/* Running a job on a backend and holding the result against the reference. */
#ifndef LS_JUDGE_JUDGE_H
#define LS_JUDGE_JUDGE_H

#include "harness/backend/backend.h"

typedef struct {
    bool slow;            /* the costly judges take only the first and last step */
    unsigned skipped;     /* bits, by ls_judge: judges that the user turned off */
    const char *evidence; /* a folder, made when first needed, for what a failure saves; or NULL */
    int64_t memory_bytes; /* the most that the user lets a job take on the host; 0 for no limit */
} ls_judging;

/* A judged run. The job and the backend must outlive it. */
typedef struct {
    const ls_job *job;
    ls_backend *backend;
    ls_judging judging;
    ls_trace *trace;
    ls_verdict verdict;
} ls_run;

/* A run that the judges reject is still returned, with verdict.failure.failed set. NULL means that
 * there is no run: the job is LS_INVALID or LS_UNSUPPORTED, or the backend LS_FAILED, as does a
 * job for which there is not the memory. */
ls_run *ls_run_job(ls_backend *backend, const ls_job *job, const ls_judging *judging,
                   ls_error *error);
void ls_run_free(ls_run *run);

/* Ways in which a run can pass while showing nothing. A case may waive each. */
enum { LS_ALLOW_NONFINITE = 1, LS_ALLOW_ZERO = 2, LS_ALLOW_UNUSED = 4 };
/* Fails if the run is empty in a way that `allowed` does not waive. */
ls_failure ls_check_nonempty(const ls_run *run, unsigned allowed);

#endif

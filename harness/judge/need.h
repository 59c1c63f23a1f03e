/* How much memory a judged job will take, worked out before it takes any. */
#ifndef LS_JUDGE_NEED_H
#define LS_JUDGE_NEED_H

#include "harness/judge/judge.h"

/* In bytes, at the peak. */
typedef struct {
    double host;      /* with the device's, if that has no cards */
    double card;      /* on the fullest; 0 without cards */
    ls_judge on_host; /* the judge that takes the most; LS_JUDGES for the run itself */
    ls_judge on_card;
} ls_need;

bool ls_estimate_need(const ls_backend *backend, const ls_job *job, const ls_judging *judging,
                      ls_need *need, ls_error *error);
/* From the size of its graph alone: the job cannot need as much as 256 MiB. */
bool ls_is_small_job(const ls_job *job);
/* Refuses, as LS_FAILED, a job that needs more than the host or a card has. */
bool ls_check_need(const ls_backend *backend, const ls_job *job, const ls_judging *judging,
                   ls_error *error);

#endif

/* Polling against the clock: neither CUDA nor NCCL has a wait with a time-out. */
#ifndef LS_CUDA_DEADLINE_H
#define LS_CUDA_DEADLINE_H

#include <sched.h>
#include <stdbool.h>
#include <time.h>

typedef struct {
    double start, seconds;
} ls_cuda_deadline;

static inline double ls_cuda_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* A limit that is not positive means none. */
static inline ls_cuda_deadline ls_cuda_deadline_in(double seconds) {
    return (ls_cuda_deadline){ls_cuda_now(), seconds};
}

/* Pauses between two polls; false once the time is up. Most waits are far shorter than a sleep. */
static inline bool ls_cuda_pause(const ls_cuda_deadline *deadline) {
    const double waited = ls_cuda_now() - deadline->start;
    if (waited < 2e-3)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    return deadline->seconds <= 0 || waited < deadline->seconds;
}

#endif

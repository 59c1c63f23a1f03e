/* What each rank is doing. Ranks print this on stderr, which every launcher forwards, so that it
 * arrives whichever of them has died or hangs. */
#ifndef LS_RANKS_STATUS_H
#define LS_RANKS_STATUS_H

#include <lockstep/device.h>

#include <pthread.h>
#include <stdatomic.h>

#define LS_STATUS_MARKER "lockstep-rank "
#define LS_BEAT_SECONDS 0.25

enum { LS_STATUS_LINE = 2048 }; /* below PIPE_BUF, so that a line is written in one piece */

/* A line is the marker, the rank, one of these letters, a number and a text. */
typedef enum {
    LS_NEWS_ALIVE = 'a',      /* its process id and host; repeated every beat */
    LS_NEWS_WORKING = 'w',    /* it has begun an order */
    LS_NEWS_ENTERED = 'e',    /* the count of collectives in this order, and what this one is */
    LS_NEWS_WAITING = 'x',    /* it exchanges data for the audit or for the device's set-up */
    LS_NEWS_LEFT = 'l',       /* the collective or exchange has returned */
    LS_NEWS_DONE = 'd',       /* the order's ls_status, and its error message */
    LS_NEWS_TERMINATED = 't', /* it got SIGTERM, and is about to exit */
} ls_news;

/* A rank's side. */

void ls_announce(int rank, ls_news news, long number, const char *text);

typedef struct {
    int rank;
    pthread_t thread;
    atomic_bool stopping;
} ls_heartbeat;

/* Blocks SIGTERM, for the heartbeat to take. Call it before any library starts a thread. */
void ls_reserve_sigterm(void);
bool ls_start_heartbeat(ls_heartbeat *heartbeat, int rank, ls_error *error);
void ls_stop_heartbeat(ls_heartbeat *heartbeat);

#endif

/* A rank's parent process, which tells the program how the rank fares. */
#ifndef LS_RANKS_KEEPER_H
#define LS_RANKS_KEEPER_H

#include "harness/backend/tail.h"

/* What a rank is doing. It writes this into memory that it shares with its keeper. */
typedef struct {
    long order;   /* the number of the latest that it began */
    long events;  /* grows with every change of the others */
    bool done;    /* with that order */
    bool waiting; /* for data from other ranks */
    bool in_collective;
    long collectives; /* entered in this order */
    char last_collective[120];
    ls_error failure; /* LS_OK unless it is done, and could not carry the order out */
} ls_progress;

typedef enum {
    LS_RANK_RUNS,
    LS_RANK_STOPPED, /* by a signal, for now */
    LS_RANK_EXITED,
    LS_RANK_KILLED,
    LS_RANK_CANCELLED, /* its keeper got SIGTERM, as from a launcher that gives up */
    LS_RANK_LOST,      /* its keeper went without a word; only the program says this */
} ls_fate;

/* A keeper sends one of these for each byte that it receives, and one when the rank has ended. */
typedef struct {
    ls_fate fate;
    int code; /* the exit status or the signal */
    long process;
    char host[72];
    ls_progress progress;
    ls_tail output; /* its stdout and stderr */
} ls_rank_report;

/* Forks, and returns in the child, which is to be the rank. The calling process stays behind as its
 * keeper, and exits when the program closes `socket`. No thread may have been started. */
ls_progress *ls_fork_kept_rank(int socket, ls_error *error);

#endif

/* The user's launcher as a process: starting it, reading what it prints, and ending it. */
#ifndef LS_RANKS_LAUNCHER_H
#define LS_RANKS_LAUNCHER_H

#include "harness/backend/tail.h"

#include <sys/types.h>

/* A zeroed one is none. */
typedef struct {
    pid_t process; /* leads a process group */
    /* Its stdout and stderr. Every process of the launch on this machine holds that pipe, itself or
     * through its parent, so -1 means that all have ended. */
    int output;
    ls_tail printed;
    bool aborted;
} ls_launcher;

/* `command` is "local", or a shell command in which {ranks} stands for their number. */
bool ls_start_launcher(ls_launcher *launcher, const char *command, int n_ranks, const char *address,
                       ls_error *error);
/* Tells it to end its ranks, and does not wait. */
void ls_abort_launcher(ls_launcher *launcher);
/* Waits a while for it to end, and then ends it. */
void ls_end_launcher(ls_launcher *launcher);

#endif

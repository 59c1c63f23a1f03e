/* A running launcher, with the ranks under it. A zeroed ls_launch is none. */
#ifndef LS_RANKS_LAUNCH_H
#define LS_RANKS_LAUNCH_H

#include "harness/backend/ranks/frame.h"
#include "harness/backend/ranks/roster.h"

#include <sys/types.h>

typedef struct {
    pid_t process;             /* leads a process group */
    int input, output, errors; /* its stdin, stdout and stderr; each is -1 once closed */
    int shortcut[2]; /* both ends of the pipe that rank 0 may answer on instead of stdout */
    ls_buffer unsent;
    ls_inbox inbox, shortcut_inbox;
    ls_roster roster;
    double patience; /* with a rank that has fallen silent, in seconds */
    bool aborted;
} ls_launch;

/* `launcher` is "local", or a shell command in which {ranks} stands for their number. */
bool ls_start_launch(ls_launch *launch, const char *launcher, int n_ranks, double patience,
                     ls_error *error);
/* The frame is for ranks [0, n_ranks). It is sent while answers are awaited, so must last. */
void ls_post_order(ls_launch *launch, ls_buffer frame, int n_ranks);
/* The next message, valid until the next call. `deadline` is on ls_clock_seconds. After a failure
 * the launch can only be ended. */
bool ls_await_answer(ls_launch *launch, double deadline, ls_buffer *message, ls_error *error);
/* Tells the launcher to end its ranks, and does not wait. */
void ls_abort_launch(ls_launch *launch);
/* Dismisses the ranks and waits for them; ends them if they do not go. */
void ls_end_launch(ls_launch *launch);

#endif

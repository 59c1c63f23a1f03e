/* Running a user's command unchanged, with one of the Python package's agents inside each of its
 * processes that imports torch. One command runs at a time. */
#ifndef LS_SCRIPT_LAUNCH_H
#define LS_SCRIPT_LAUNCH_H

#include "reference/base/error.h"

#include <limits.h>
#include <signal.h>
#include <sys/types.h>

enum { LS_PASSED_SIGNALS = 6 };

typedef struct {
    const char *const *argv; /* ends with NULL; argv[0] is looked up in PATH */
    const char *agent;       /* "watch" or "compare" */
    const char *folder;      /* an absolute path, where the agent writes */
    int64_t steps;           /* after which the agent ends the command; 0 for no limit */
    /* A file for all that the command prints; it then has no input. NULL inherits the streams. */
    const char *output;
    const char *const *variables; /* more NAME=VALUE for its environment, up to a NULL; or NULL */
} ls_launch_plan;

typedef struct {
    pid_t process; /* 0 once it has ended */
    int status;    /* then, as waitpid gives it */
    int signal;    /* and the last signal that was passed on to it, or 0 */
    struct sigaction before[LS_PASSED_SIGNALS];
} ls_launch;

/* A new folder under $TMPDIR that only this user can read. Its path is absolute. */
bool ls_make_private_folder(char folder[PATH_MAX], ls_error *error);

/* Returns at once. Until the command has ended, the signals that other processes send here go to
 * it, and to this process's handlers, but do not end this process. */
bool ls_launch_start(ls_launch *launch, const ls_launch_plan *plan, ls_error *error);
/* Whether it has ended. Does not wait. */
bool ls_launch_poll(ls_launch *launch);
void ls_launch_wait(ls_launch *launch);
/* For a command that has ended. The error says how: "exited with status 1". */
bool ls_launch_succeeded(const ls_launch *launch, ls_error *error);

/* Fails as LS_UNSUPPORTED, with the agent's own words, if it declined to start in some process. */
bool ls_agent_accepted(const char *folder, ls_error *error);

#endif

/* The process behind an adapter: started once, spoken to in lines, and never left behind. */
#ifndef LS_BACKEND_ADAPTER_PROCESS_H
#define LS_BACKEND_ADAPTER_PROCESS_H

#include "harness/backend/tail.h"
#include "reference/base/error.h"

#include <jansson.h>
#include <limits.h>
#include <sys/types.h>

/* A zeroed one is stopped. */
typedef struct {
    bool running;
    char folder[PATH_MAX]; /* scratch space, removed when the process is stopped */
    /* The guard leads the process group. It waits for `lifeline` to close, so that it removes the
     * folder and ends the group even when lockstep is killed. */
    pid_t guard, adapter;
    int lifeline;
    int channel; /* the adapter's stdin and stdout */
    int log;     /* a pipe from its stderr */
    ls_tail printed;
} ls_adapter_process;

/* `argv` ends with NULL. */
bool ls_adapter_start(ls_adapter_process *process, const char *const *argv, ls_error *error);
/* Sends a line, unless it is NULL, and returns the JSON object on the next line that comes back. If
 * none comes in time, the process is stopped, and the error says why, with the end of its stderr.
 */
json_t *ls_adapter_ask(ls_adapter_process *process, const char *line, double seconds,
                       ls_error *error);
/* Appends the end of what the adapter wrote to stderr since the last line was sent. */
void ls_adapter_add_stderr(const ls_adapter_process *process, ls_error *error);
/* Ends the adapter and all that it started. */
void ls_adapter_stop(ls_adapter_process *process);

#endif

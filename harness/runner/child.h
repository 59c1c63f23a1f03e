/* The runner's hold on one worker process. A zeroed ls_child has no process. */
#ifndef LS_RUNNER_CHILD_H
#define LS_RUNNER_CHILD_H

#include "harness/runner/names.h"
#include "harness/runner/protocol.h"

#include <jansson.h>
#include <sys/types.h>

enum { LS_OUTPUT_KEPT = 16 * 1024 };

typedef struct {
    pid_t pid;
    int socket, printing; /* the second is its stdout and stderr; each is -1 once at its end */
    char *received;
    size_t n_received, capacity;
    /* The end of what it has printed since ls_child_forget_output, with NUL bytes as spaces. */
    char output[LS_OUTPUT_KEPT + 1];
    size_t n_output;
} ls_child;

/* Starts this program again, in a session of its own, to compute on `threads` threads. The
 * arguments follow the program's name. `alone` says that no other worker runs beside it. */
bool ls_child_start(ls_child *child, const ls_names *arguments, int threads, bool alone,
                    ls_error *error);
/* A worker that has died is found by the next ls_child_has_ended. */
void ls_child_send(ls_child *child, const ls_request *request);
/* Reads what has arrived, without waiting. Sets *reply to a new value, or to NULL if none is whole
 * yet. */
bool ls_child_receive(ls_child *child, json_t **reply, ls_error *error);
void ls_child_forget_output(ls_child *child);
bool ls_child_has_ended(const ls_child *child);

/* Tells the worker to close its backend and exit. */
void ls_child_dismiss(ls_child *child);
/* Waits up to `patience` seconds for the worker to exit, then ends it and everything that it
 * started. The output stays. False, saying how it ended, unless it exited with status 0. */
bool ls_child_end(ls_child *child, double patience, ls_error *error);

#endif

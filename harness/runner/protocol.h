/* What passes between the runner and a worker, which is this same program, over one socket.
 *
 * The worker sends a line of JSON when it has started, and one for each request:
 *   greeting      {"backend": description, "light": bool, "plantable": bool}, or {} with no backend
 *   LS_ASK_LIST   {"cases": ls_list_cases, "content": a hash of the file}
 *   LS_ASK_FAULT  {"fault": ls_read_fault}
 *   LS_ASK_RUN    {"id": of the case, "content", "result": ls_run_case, "backend": description}
 *   LS_ASK_SENSORS {"cards": ls_read_sensors}, for the UUIDs in `label`
 *   any of them   {"error": message, "status": ls_status}
 *
 * A light backend computes in the worker's own process, on its cores. A plantable one has its
 * device there. The worker exits when the runner stops writing. If the runner dies, so does the
 * worker's session. */
#ifndef LS_RUNNER_PROTOCOL_H
#define LS_RUNNER_PROTOCOL_H

#include <limits.h>
#include <stdint.h>

#define LS_CASE_WORKER "case-worker" /* the command */
enum { LS_WORKER_SOCKET = 3 };

typedef enum {
    LS_ASK_GREETING /* never sent */,
    LS_ASK_LIST,
    LS_ASK_FAULT,
    LS_ASK_RUN,
    LS_ASK_SENSORS,
} ls_request_kind;

/* Plain bytes, since a path need not be UTF-8. */
typedef struct {
    ls_request_kind kind;
    int index; /* in the file's list */
    uint64_t seed;
    char path[PATH_MAX], label[PATH_MAX];
    char evidence[PATH_MAX], fault[PATH_MAX]; /* each may be empty */
} ls_request;

#endif

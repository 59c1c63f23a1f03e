/* Running a user's command, and judging the calls that it makes as they come. */
#ifndef LS_WATCH_WATCH_H
#define LS_WATCH_WATCH_H

#include "harness/script/launch.h"

#include <jansson.h>

/* All but `launch.argv` may be zero. */
typedef struct {
    ls_launch_plan launch; /* its agent and folder are ignored */
    const char *evidence;  /* a folder for each failure's call and script */
    const char *record;    /* a file for the calls that were judged */
    int (*stopped)(void);  /* once the command has ended, cuts the judging short if it is not 0 */
    /* Takes over the results so far: at the start, at each new failure, and now and then. */
    void (*on_draft)(void *context, json_t *results);
    void (*on_end)(void *context); /* of the command */
    void *context;
} ls_watch_plan;

/* New members for a report: `cases`, `calls`, `complete`, and `backend`, whose note says
 * what was not seen. A command that fails by itself adds a case whose status is `error`. NULL if it
 * could not be started. */
json_t *ls_watch(const ls_watch_plan *plan, ls_error *error);

#endif

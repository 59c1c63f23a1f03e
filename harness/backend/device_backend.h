/* A backend over a device in this process: it compiles each job and executes the plan. */
#ifndef LS_BACKEND_DEVICE_BACKEND_H
#define LS_BACKEND_DEVICE_BACKEND_H

#include "harness/backend/backend.h"
#include "reference/run/executor.h"

/* Changes what a backend does, out of the judges' sight. Every member may be NULL. */
typedef struct ls_hook ls_hook;
struct ls_hook {
    /* Called once a run, on the fresh plan. New ops go into the plan's arena. */
    bool (*rewrite)(ls_hook *hook, const ls_job *job, ls_plan *plan, ls_error *error);
    /* Called once a run, on its finished trace. */
    bool (*amend)(ls_hook *hook, const ls_job *job, ls_trace *trace, ls_error *error);
    /* Called when the hook is set. Returns a device, which the hook owns, to use in its place. */
    ls_device *(*wrap)(ls_hook *hook, ls_device *device, ls_error *error);
    /* Tells the op for which the device's next calls stand; NULL when that op is over. */
    void (*locate)(ls_hook *hook, const ls_point *point);
};

/* The other ranks, for a process that runs only one. */
typedef struct ls_peers ls_peers;
struct ls_peers {
    int rank;
    /* all[size][bytes] = each listed rank's `mine`, in host memory. Every listed rank calls it.
     * The bytes are only moved, and not through the device under test. */
    bool (*gather)(ls_peers *peers, const int *ranks, int size, const void *mine, void *all,
                   size_t bytes, ls_error *error);
};

/* Opens the device that the configuration names. */
ls_backend *ls_open_device_backend(const ls_backend_config *config, ls_error *error);
/* Takes the device over, even on failure. With `peers`, jobs run that one rank alone. */
ls_backend *ls_new_device_backend(ls_device *device, ls_peers *peers, ls_error *error);

/* Whether the backend was made here. */
bool ls_takes_hooks(const ls_backend *backend);
/* `hook` must outlive its use; NULL removes it. LS_UNSUPPORTED for any other kind of backend. */
bool ls_set_hook(ls_backend *backend, ls_hook *hook, ls_error *error);

/* The rest take only a backend that was made here. */

/* Has the description say so, if `auto` was asked for and found no GPU. */
void ls_note_fallback(ls_backend *backend, const char *asked_for);
/* `watcher` may be NULL. The plan, and so each ls_point's op, is freed before this returns. */
ls_trace *ls_run_watched(ls_backend *backend, const ls_job *job, ls_watcher *watcher,
                         ls_error *error);
/* NULL when every rank runs in this process. */
ls_peers *ls_backend_peers(const ls_backend *backend);

/* The `liberties` of a report's backend. */
json_t *ls_liberties_json(const ls_liberties *liberties);

#endif

/* A backend turns a job into a trace: on a device, in worker processes, or in a framework. */
#ifndef LS_BACKEND_BACKEND_H
#define LS_BACKEND_BACKEND_H

#include "harness/audit/inspect.h"
#include "reference/passes/compile.h"

typedef struct {
    const char *name; /* as given to --backend */
    const ls_property *options;
    int n_options;
    const char *launcher; /* or NULL */
    double timeout_seconds;
    bool borrows; /* in jobs, the ops that the device lacks run on the CPU */
} ls_backend_config;

/* Embedded as the first member of each kind of backend. */
typedef struct ls_backend ls_backend;
struct ls_backend {
    ls_policy policy;
    ls_liberties liberties;
    /* The device in this process, for work below the level of jobs; NULL when there is none. */
    ls_device *device;

    /* The `backend` object of a report, as of now. If the backend borrows, its `ops` tell where
     * those of this case have run, as in borrower.h. */
    json_t *(*describe)(ls_backend *backend);
    /* Optional. A case begins: the timeout counts from now, for all its jobs together. */
    void (*begin_case)(ls_backend *backend);
    /* Runs the job unwatched. The caller frees the trace. */
    ls_trace *(*run)(ls_backend *backend, const ls_job *job, ls_error *error);
    /* Takes the place of `run`, and adds to the verdict. With replay it runs the job twice, and
     * returns the trace that was not audited. NULL when the backend's ops cannot be watched. */
    ls_trace *(*inspect)(ls_backend *backend, const ls_job *job, const ls_inspection *inspection,
                         ls_verdict *verdict, ls_error *error);
    /* Optional. Saves, under `folder`, what it takes to rerun the job without lockstep's help, and
     * names the place in `failure`. */
    void (*keep)(ls_backend *backend, const ls_job *job, const char *folder, ls_failure *failure);
    void (*close)(ls_backend *backend);
};

/* An unknown name or option is LS_INVALID; a backend that cannot work here is LS_UNAVAILABLE. */
ls_backend *ls_open_backend(const ls_backend_config *config, ls_error *error);

#endif

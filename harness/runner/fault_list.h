/* Finding faults, and having workers read them. */
#ifndef LS_RUNNER_FAULT_LIST_H
#define LS_RUNNER_FAULT_LIST_H

#include "harness/runner/settings.h"

typedef struct {
    const char *id; /* the file's name, without .lua */
    const char *path;
    const char *name;    /* for --fault: the id of a bundled fault, else the path */
    json_t *description; /* {title, source, tags: []} */
} ls_found_fault;

typedef struct {
    ls_found_fault *items;
    int count;
    ls_arena arena;
    json_t *descriptions;
} ls_found_faults;

/* Each name is a bundled fault's id, a file or a folder; no name means all the bundled faults. In a
 * folder, a file that declares no fault is taken for a module. Free the list even after a failure.
 */
bool ls_find_faults(const ls_names *names, const ls_run_settings *settings, ls_found_faults *faults,
                    ls_error *error);
void ls_free_faults(ls_found_faults *faults);

#endif

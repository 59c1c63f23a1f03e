/* What a process leaves behind when a device's kernel crashes in it. */
#ifndef LS_BACKEND_CRASH_H
#define LS_BACKEND_CRASH_H

#include "harness/backend/backend.h"

/* Holds the `failure` object of a report. */
#define LS_CRASH_FILE "crash.json"

/* From now on, a crash prints the device's call on stderr before the signal takes its course. Call
 * it once, before libraries are loaded, so that those which handle a signal themselves keep it. */
bool ls_catch_crashes(ls_error *error);
/* Follows the calls of the backend's device, if that is in this process. At most once. */
void ls_follow_calls(const ls_backend *backend);

/* Where a crash leaves LS_CRASH_FILE and the call's inputs; "" for nowhere. */
void ls_set_crash_folder(const char *folder);
const char *ls_crash_folder(void);

#endif

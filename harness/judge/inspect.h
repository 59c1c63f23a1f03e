/* A run under the audit, probe and replay judges. */
#ifndef LS_JUDGE_INSPECT_H
#define LS_JUDGE_INSPECT_H

#include "harness/backend/backend.h"

/* ls_backend.inspect, for a backend over a device in this process. */
ls_trace *ls_inspect(ls_backend *backend, const ls_job *job, const ls_inspection *inspection,
                     ls_verdict *verdict, ls_error *error);

#endif

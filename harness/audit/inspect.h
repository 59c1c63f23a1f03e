/* A run under the audit, probe and replay judges. */
#ifndef LS_AUDIT_INSPECT_H
#define LS_AUDIT_INSPECT_H

#include "harness/device/target.h"
#include "harness/verdict/verdict.h"

/* A run in which every op is watched. */
typedef struct {
    bool audit, probe, replay;
    bool ends_only;       /* audit only the first and last step */
    const char *evidence; /* a folder for a failing op's tensors, or NULL */
} ls_inspection;

/* Runs the job and adds to the verdict. With replay it runs the job twice, and returns the trace
 * that was not audited. */
ls_trace *ls_inspect(const ls_target *target, const ls_job *job, const ls_inspection *inspection,
                     ls_verdict *verdict, ls_error *error);

#endif

/* Judging files of recorded calls, in the format lockstep-calls/1. */
#ifndef LS_WATCH_AUDITOR_H
#define LS_WATCH_AUDITOR_H

#include "harness/watch/lowerer.h"

#include <stdio.h>

/* Set the first three; the rest starts zeroed. */
typedef struct {
    const char *evidence; /* a folder for each failure's call and script; or NULL */
    FILE *each;           /* gets one line of JSON for each call; or NULL */
    int (*stopped)(void); /* ends the work early when it is not 0; or NULL */

    ls_lowerer lowerer;
    json_t *tally;
    json_t *about; /* of the first file, and of any that a GPU made */
    int failures;  /* the cases that have one */
} ls_auditor;

bool ls_audit_file(ls_auditor *auditor, const char *path, ls_error *error);
void ls_free_auditor(ls_auditor *auditor);

/* New members for a report: `cases`, `calls` and `backend`. */
json_t *ls_audit_results(const json_t *tally, const json_t *about);

#endif

/* A failure names its evidence by a path within the report's folder, evidence/run-TIME-N/CASE/...,
 * so that the folder can be moved. */
#ifndef LS_REPORT_EVIDENCE_H
#define LS_REPORT_EVIDENCE_H

#include <jansson.h>
#include <stdbool.h>

/* The part of a path that lies within the report's folder, or NULL if it is not one of evidence. */
const char *ls_within_report(const char *path);

/* Puts `to` in the place of `from` in a failure's `saved` and in its message, which may name the
 * same files. False only when memory is exhausted. */
bool ls_rename_evidence(json_t *failure, const char *from, const char *to);

#endif

/* The result record, and everything that is made from it. docs/reports.md describes the record;
 * results/report.schema.json is its schema. */
#ifndef LS_REPORT_REPORT_H
#define LS_REPORT_REPORT_H

#include "reference/base/error.h"

#include <jansson.h>
#include <stdio.h>

/* Sets the record's "summary" from its cases. False only when memory is exhausted. */
bool ls_summarize(json_t *record, ls_error *error);

/* Writes report.json, junit.xml, summary.md and index.html into `folder`, which is made if need
 * be. All are written in full under temporary names before any is renamed, so a kill or a full disk
 * never tears a file. The caller holds the folder's lock. */
bool ls_write_report(const json_t *record, const char *folder, ls_error *error);
/* Writes one more JSON file, such as faults.json, in the same way. */
bool ls_write_json_file(const json_t *json, const char *folder, const char *name, ls_error *error);

/* Reads a report.json, or the one in a folder, checks it, holds it against its request and
 * recomputes its summary. A file that is missing or malformed is LS_INVALID. The caller owns the
 * result. */
json_t *ls_read_report(const char *path, ls_error *error);
/* The same in two steps, for a file that may hold something else. */
json_t *ls_read_json(const char *path, ls_error *error);
bool ls_accept_report(json_t *record, const char *path, ls_error *error);
/* Holds a record against the schema. The error names the first place that breaks it. */
bool ls_check_report(const json_t *record, ls_error *error);

/* Whether an entry of "cases" counts against the run: fail, error and timeout do. When
 * `strict`, so do an xpass, and an unsupported case that no expectation allows. */
bool ls_result_failed(const json_t *result, bool strict);
/* The exit status that the record calls for, first that applies: 2 a mistake in a case file;
 * 1 a case or a card failed, a planted fault escaped, or the run is incomplete; 3 nothing ran on
 * some backend; 0. */
int ls_report_status(const json_t *record);

/* Explains an entry of "cases" that did not pass, in lines indented by two spaces: the cause,
 * where it lies, the evidence and the command that reruns it. The id and status are not printed.
 * `folder` is the report's, or NULL for text that will lie in it. */
void ls_print_failure(FILE *out, const json_t *result, const char *folder);
/* Prints foreign text on one line. Control characters and invalid UTF-8 become escapes. */
void ls_print_text(FILE *out, const char *text);
/* The same between two texts of our own, on standard output. */
void ls_say(const char *before, const char *text, const char *after);
/* Shows what a process printed, each line behind a bar. */
void ls_print_output(FILE *out, const char *output);

#endif

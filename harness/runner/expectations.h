/* Known failures of a backend. docs/expectations.md describes the files. */
#ifndef LS_RUNNER_EXPECTATIONS_H
#define LS_RUNNER_EXPECTATIONS_H

#include "harness/runner/names.h"

#include <jansson.h>

/* Checks the text of one file, and appends its expectations to the array `all`. Each gets
 * the file's `backends`. */
bool ls_parse_expectations(const char *text, size_t length, json_t *all, ls_error *error);
bool ls_read_expectations(const char *path, json_t *all, ls_error *error);
/* A new array of the expectations in the bundled files and in `files`. */
json_t *ls_load_expectations(const ls_names *files, ls_error *error);

/* `it` is one expectation. */
const char *ls_expected_status(const json_t *it);
/* Whether it matches any failure or error of its judge, and so could hide a second bug. */
bool ls_is_loose(const json_t *it);

/* Makes a result an xfail, an xpass or an allowed gap, with the reason, where an expectation says
 * so. `backend` is the report's object. False only when memory is exhausted. */
bool ls_apply_expectations(const json_t *all, const json_t *backend, json_t *result);

/* Compares the leading dotted numbers, so that 2.10 follows 2.9, and 2.5.0+cpu equals 2.5. */
int ls_compare_versions(const char *a, const char *b);

#endif

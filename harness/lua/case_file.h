/* Loading a Lua file of cases, and running one of them. */
#ifndef LS_LUA_CASE_FILE_H
#define LS_LUA_CASE_FILE_H

#include "harness/judge/judge.h"

typedef struct ls_case_file ls_case_file;

/* `label` is the file's part of its cases' ids; `library` is the bundled cases/ folder. A mistake
 * in the file is LS_INVALID, with a message that starts with FILE:LINE. */
ls_case_file *ls_load_case_file(const char *path, const char *label, const char *library,
                                ls_error *error);
void ls_close_case_file(ls_case_file *file);

/* A new array with one object for each case and point of its matrix, in a fixed order:
 * {id, name, source, tags: [], matrix: {key: text}, timeout: seconds or null}. */
json_t *ls_list_cases(const ls_case_file *file);

/* Appends to an array what a failure's `judge` may be, besides the name of a judge. */
bool ls_add_assertion_names(json_t *names, ls_error *error);

typedef struct {
    ls_backend *backend;
    uint64_t seed;
    ls_judging judging; /* `slow` is set from the case's tags */
    /* When set, each job that the case runs or compiles is shown to this first. */
    void (*on_job)(void *context, const ls_job *job);
    void *context;
} ls_case_context;

/* Runs the case at `index` of that list. Returns a new object with the fields of a case's result
 * that do not come from the runner: status, digest, assertions, runs, failure, reason, mistake.
 * NULL if there is no such case, or no memory. */
json_t *ls_run_case(ls_case_file *file, int index, const ls_case_context *context);

#endif

/* Whether two training commands differ by rounding or by a bug. docs/compare.md gives the method.
 */
#ifndef LS_COMPARE_COMPARE_H
#define LS_COMPARE_COMPARE_H

#include "harness/verdict/verdict.h"

enum { LS_DEFAULT_COMPARED_STEPS = 100 };

typedef enum {
    LS_FOUND_ROUNDING,
    LS_FOUND_BUG,
    LS_FOUND_UNLIKE, /* the commands start from other weights, data or masks */
    LS_FOUND_INCONCLUSIVE,
    LS_FOUND_NOTHING, /* no step was recorded, or a command cannot run in f64 */
    LS_FOUND_ERROR,   /* a command fails by itself */
} ls_compare_finding;

/* All but the commands may be zero. */
typedef struct {
    const char *const *commands[2];  /* A and B; each ends with NULL */
    const char *const *variables[2]; /* as in ls_launch_plan */
    int steps;
    const char *evidence; /* a folder, for what the runs printed */
    int (*stopped)(void); /* no further run starts once this is not 0 */
    void (*on_run)(char letter, const char *how);
} ls_compare_plan;

typedef struct {
    ls_compare_finding finding;
    ls_failure failure; /* its message gives the finding and the figures, whichever it is */
    json_t *runs;       /* for a case in a report: A's and B's, which has the `comparison` */
    json_t *backend;    /* for a report; its note says what was left out */
} ls_compare_result;

/* Runs each command at least twice, one run at a time. The caller owns the result's JSON. */
bool ls_compare_commands(const ls_compare_plan *plan, ls_compare_result *result, ls_error *error);

#endif

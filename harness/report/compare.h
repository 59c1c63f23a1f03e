/* Working with several records at once. All of them must have passed ls_check_report. */
#ifndef LS_REPORT_COMPARE_H
#define LS_REPORT_COMPARE_H

#include "harness/report/record.h"

/* A new record with the cases of every report in the array. The shards of one run are joined under
 * one label; other reports stand side by side. A missing shard makes the result incomplete.
 * Reports that contradict each other are LS_INVALID. */
json_t *ls_merge_reports(const json_t *reports, ls_error *error);

typedef enum {
    LS_CHANGED_ENVIRONMENT,
    LS_NEW_FAILURES,
    LS_CHANGED_FAILURES, /* it failed before, or was expected to, but in another way */
    LS_LOST_COVERAGE,
    LS_SHRINKING_MARGINS,
    LS_CHANGED_BITS,
    LS_UNCOMPARED_BITS, /* of cases that ran with another seed */
    LS_NO_BASELINE,     /* of interest only where bits were to be compared */
    LS_STILL_FAILING,
    LS_FIXED,
    LS_GAINED_COVERAGE,
    LS_CHANGE_KINDS,
} ls_change_kind;

/* Whether the share of a bound that is in use grew markedly. */
bool ls_margin_shrank(double before, double after);

/* A new array that holds, for each ls_change_kind, an array of sentences with foreign text in them.
 * NULL when out of memory. */
json_t *ls_diff_reports(const json_t *old, const json_t *new);

#endif

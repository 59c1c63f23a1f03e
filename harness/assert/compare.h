/* The assertions that set two runs, or views of them, side by side. */
#ifndef LS_ASSERT_COMPARE_H
#define LS_ASSERT_COMPARE_H

#include "harness/assert/view.h"

/* The views' steps are paired in order. Every assertion fails if a side lacks a selected name, or
 * if a glob covers nothing finite and non-zero on either side, unless `allowed` waives that. All
 * but `equivalent` also fail if shapes or numbers of steps differ. */
typedef struct {
    ls_view a, b;
    ls_names globs;
    unsigned allowed;  /* LS_ALLOW_ bits */
    bool each_glob;    /* differs: under each glob, not just under one */
    double rtol, atol; /* close */
} ls_comparison;

/* Each sets `failure`, at the earliest step, if the assertion does not hold. False means that there
 * is no answer. */

/* LS_UNSUPPORTED if either run executed an op that its backend declares unrepeatable. */
bool ls_compare_identical(const ls_comparison *comparison, ls_failure *failure, ls_error *error);
bool ls_compare_differs(const ls_comparison *comparison, ls_failure *failure, ls_error *error);
/* |a - b| <= atol + rtol * |b|. NaN fails; equal infinities pass. */
bool ls_compare_close(const ls_comparison *comparison, ls_failure *failure, ls_error *error);
/* ls_check_equivalent, which always takes the global tensors, whatever the views' ranks. */
bool ls_compare_equivalent(const ls_comparison *comparison, ls_failure *failure, ls_error *error);

#endif

/* Whether two jobs are the same training, rounding aside. */
#ifndef LS_ASSERT_EQUIVALENT_H
#define LS_ASSERT_EQUIVALENT_H

#include "harness/judge/judge.h"

/* The steps and tensors that an assertion covers. */
typedef struct {
    int step;       /* 0 for all */
    ls_names globs; /* `*` matches any text, slashes included */
} ls_selection;

/* t:equivalent, for runs that have passed their judges. Sets `failure` if they are not. */
bool ls_check_equivalent(const ls_run *a, const ls_run *b, const ls_selection *selection,
                         ls_failure *failure, ls_error *error);

#endif

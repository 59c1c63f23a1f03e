/* Turning a wrong element of one op into a failure, with a hint and saved evidence. */
#ifndef LS_JUDGE_BLAME_H
#define LS_JUDGE_BLAME_H

#include "harness/judge/work.h"

typedef struct {
    const char *side; /* "input" or "output" */
    int number;
    const ls_tensor *got, *want; /* NULL when no element can be named */
    int64_t index;
    double bound;
} ls_finding;

/* Sets the bench's failure, unless it has one, to "OP of TYPES `problem`", and saves the tensors of
 * `seen`, which are in host memory. */
bool ls_blame(ls_bench *bench, const ls_work *seen, const ls_finding *site, const char *problem);
/* The same for an output that was miscomputed; this adds a hint where a known pattern fits. */
bool ls_blame_output(ls_bench *bench, const ls_work *seen, const ls_finding *site,
                     const char *problem);

/* NULL when no pattern fits. It may run more matmuls on the device. */
const char *ls_find_hint(const ls_bench *bench, const ls_work *seen, const ls_finding *site);

#endif

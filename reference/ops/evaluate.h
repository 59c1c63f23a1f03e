/* Running an op's exact kernel on tensors in host memory. One kernel serves three purposes. */
#ifndef LS_OPS_EVALUATE_H
#define LS_OPS_EVALUATE_H

#include "reference/graph/op.h"

typedef enum {
    /* Writes the outputs rounded to nearest: the reference. */
    LS_NEAREST,
    /* Writes outputs that a correct device could have given: adds noise of the size of the op's
     * usual arithmetic error, then rounds stochastically. Both are hashed from the exact value's
     * bits, the op, `variant` and at times its place, so ranks agree. Given the liberty,
     * every fourth variant flushes subnormals. */
    LS_PERTURBED,
    /* Reads the outputs, which a device wrote, and holds each element against the op's bound. */
    LS_AUDIT,
} ls_mode;

typedef struct {
    int member; /* of a collective; else 0 */
    int output;
    int64_t index;
    double got, want, bound;
} ls_element;

typedef struct {
    ls_mode mode;
    const ls_liberties *liberties; /* of the device in question; unused by LS_NEAREST */
    uint64_t variant;
    /* LS_PERTURBED: also err near zero, where errors are not relative. The noise then includes
     * terms that underflow. In even variants a result that is smaller than its noise is exactly
     * zero, and in odd ones a tiny result grows by up to the smallest normal number. */
    bool errs_near_zero;
    bool rounds_log_softmax; /* as in ls_policy */
    /* LS_AUDIT, or NULL: by element of the first output, the least and the greatest number of its
     * dtype that a correct device could give. Only for ordinary numbers: no overflow, no NaN. */
    double *least, *greatest;

    /* Results accumulate over calls; zero them to start afresh. */
    double peak;  /* the largest size written, before rounding, over its dtype's largest number */
    double share; /* LS_AUDIT: the largest error over its bound; above 1 is a failure */
    int64_t n_wrong;  /* LS_AUDIT: elements outside their bounds */
    ls_element first; /* LS_AUDIT: of those, the first in the first call that had any */
    /* LS_AUDIT: results of ordinary size whose bound is over half of what such a result comes to
     * when nothing cancels, and which no test of a product's slope covers. */
    int64_t n_inconclusive;
    double slope_share; /* LS_AUDIT: as `share`, for the slopes of long matrix products */
    bool may_overflow;  /* LS_PERTURBED: an intermediate may, though no result shows its size */
} ls_evaluation;

/* Results depend on no thread count. */
bool ls_evaluate(const ls_call *call, ls_evaluation *evaluation, ls_error *error);
/* Every member must have its input. Outputs with NULL data are left out. */
bool ls_evaluate_collective(const ls_collective *collective, ls_evaluation *evaluation,
                            ls_error *error);

#endif

/* What the envelope knows of one step: for each tensor, the run's error and the bound on it. */
#ifndef LS_JUDGE_ENVELOPE_TENSOR_ERROR_H
#define LS_JUDGE_ENVELOPE_TENSOR_ERROR_H

#include "harness/judge/envelope/distance.h"
#include "harness/judge/envelope/references.h"

typedef struct {
    const char *name;
    ls_tensor got, want; /* the run's, and the f64 step's */
    ls_tensor center;    /* from which the references' errors are measured */
    bool is_gradient;
    ls_l2_distance distance;
    double floor, bound;
    double nearest;    /* the error of reference 0 */
    int in_range;      /* how many references were finite just where the f64 step is */
    bool left_range;   /* some reference was not */
    bool has_no_bound; /* a correct run may give any number */
    bool narrowed;     /* it was summed in 16 bits, although reference 0 was not */
} ls_tensor_error;

typedef struct {
    ls_tensor_error *items;
    int count;
    int n_astray; /* references whose gradients together are off by over half their norm */
} ls_step_errors;

static inline bool ls_is_within_bound(const ls_tensor_error *item) {
    return !item->distance.mismatched && item->distance.error <= item->bound;
}

/* A bound above half the norm that it guards would pass nearly anything. */
static inline bool ls_is_sharp(double bound, double norm) {
    return bound <= norm / 2;
}

/* How far the item's tensor in a step of the references lies from its center. */
bool ls_measure_reference(const ls_tensor_error *item, const ls_trace *reference,
                          ls_l2_distance *distance, ls_error *error);
/* Records how much a step's errors prove: its share, its ratio and whether it is conclusive. */
void ls_record_conclusion(ls_trace_check *check, ls_references *references,
                          const ls_step_errors *errors);
/* Fails the run for an item that is outside its bound. `program` says which op makes it. */
void ls_reject_tensor_error(ls_trace_check *check, const ls_tensor_error *item,
                            const ls_program *program);

#endif

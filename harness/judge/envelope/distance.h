/* The L2 distance between two tensors of one shape and any types, read a tile at a time. */
#ifndef LS_JUDGE_ENVELOPE_DISTANCE_H
#define LS_JUDGE_ENVELOPE_DISTANCE_H

#include "reference/graph/tensor.h"

/* Over the elements that are finite on both sides. */
typedef struct {
    double error, norm; /* of got - want, and of want */
    bool finite;        /* there were no others */
    bool mismatched;    /* some element is finite on one side only, or has opposite infinities */
    int64_t worst;      /* the first such element, or else the one with the largest error */
} ls_l2_distance;

ls_l2_distance ls_distance_between(const ls_tensor *got, const ls_tensor *want);

#endif

/* Probes: a matmul or collective on numbers whose sums are exact in any order, so that there is one
 * right result. */
#ifndef LS_AUDIT_PROBE_H
#define LS_AUDIT_PROBE_H

#include "harness/audit/op_call.h"

static inline bool ls_can_probe(const ls_op_call *call) {
    return ls_is_matmul(call) || ls_is_scaled_matmul(call) || ls_is_collective(call);
}

/* Takes from `model`, a matmul or a collective, everything but its data. Every process that runs a
 * member must call this, with the same seed. */
bool ls_probe(ls_op_check *check, const ls_op_call *model, uint64_t seed);

/* Fills inverse scales with 2^exponent, and those of blocks at random with twice that. */
void ls_fill_inverses(const ls_tensor *inverses, int exponent, uint64_t seed);

/* Fills two f64 tensors, of the shapes of the matmul's operands, with a probe's numbers. Returns
 * whether turns 0 and 1 differ in kind, so that a whole probe takes both. */
bool ls_fill_probe(const ls_liberties *liberties, const ls_op_call *matmul, const ls_tensor wide[2],
                   uint64_t seed, int turn);

#endif

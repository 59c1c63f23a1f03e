/* The order in which a device may add, in every reduction but matmul. A running f32 sum of millions
 * of terms stalls, and a bound that allowed for that would allow anything. So a sum is held to the
 * error of chains of at most LS_LONGEST_CHAIN terms, added one after another, whose results are
 * joined in a balanced tree. Only the error is judged: any other order passes if it is as accurate.
 */
#ifndef LS_OPS_CHAIN_H
#define LS_OPS_CHAIN_H

#include <math.h>

enum { LS_LONGEST_CHAIN = 4096 };

/* The most additions that a term passes through, in such a sum of `count` terms. */
static inline double ls_sum_depth(double count) {
    if (count <= LS_LONGEST_CHAIN)
        return count > 0 ? count - 1 : 0;
    return fmin(count - 1, LS_LONGEST_CHAIN + ceil(log2(count)));
}

#endif

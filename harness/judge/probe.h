/* Probes: a matmul or collective on numbers whose sums are exact in any order, so that there is one
 * right result. */
#ifndef LS_JUDGE_PROBE_H
#define LS_JUDGE_PROBE_H

#include "harness/judge/work.h"

bool ls_is_matmul(const ls_work *work);

static inline bool ls_can_probe(const ls_work *work) {
    return ls_is_matmul(work) || ls_is_collective(work);
}

/* Takes from `model`, a matmul or a collective, everything but its data. Every process that runs a
 * member must call this, with the same seed. */
bool ls_probe(ls_bench *bench, const ls_work *model, uint64_t seed);

/* A matmul's operand, seen as the lines along which it is summed. */
typedef struct {
    int64_t count, length, stride;
} ls_lines;

ls_lines ls_operand_lines(const ls_work *matmul, int operand);

static inline int64_t ls_line_start(const ls_lines *lines, int64_t line) {
    return line / lines->stride * lines->length * lines->stride + line % lines->stride;
}

#endif

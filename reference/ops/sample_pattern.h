/* Special values in the places where training puts them. Scattered at random, they almost never
 * fill the first block of a row, as a mask does, or lift a whole row. */
#ifndef LS_OPS_SAMPLE_PATTERN_H
#define LS_OPS_SAMPLE_PATTERN_H

#include "reference/ops/sample.h"

/* Successive rows get a pattern in different ways, so a tensor needs this many to hold them all. */
enum { LS_PATTERN_ROWS = 6 };

typedef enum {
    /* One value fills a prefix, a suffix, a block or the whole of a row, up to a tile's edge. */
    LS_PATTERN_MASK, /* -inf; the first label lies beyond its row's mask */
    LS_PATTERN_INFINITY,
    LS_PATTERN_ZERO,
    LS_PATTERN_MINUS_ZERO,
    LS_PATTERN_LOWEST,
    LS_PATTERN_LARGEST,
    LS_PATTERN_SUBNORMAL,
    LS_PATTERN_NAN, /* with payloads */
    /* All of a row is moved up, or down, by much more than its numbers' size. */
    LS_PATTERN_RAISED,
    LS_PATTERN_LOWERED,
    /* Everything is small but the last place along the longest axis, so that a long sum that loses
     * its last term loses most of its value. The last id is the highest. */
    LS_PATTERN_LOUD_END,
    LS_PATTERNS,
} ls_pattern;

/* By ls_pattern, and then NULL. */
extern const char *const ls_pattern_names[LS_PATTERNS + 1];

bool ls_takes_pattern(const ls_sample_input *input, ls_pattern pattern);
/* Changes a tensor that was drawn for an input that takes the pattern. */
void ls_lay_pattern(const ls_sample_input *input, ls_pattern pattern, const ls_tensor *tensor);

#endif

/* The kinds of data on which long sums go wrong in different ways. */
#ifndef LS_OPS_DATA_KINDS_H
#define LS_OPS_DATA_KINDS_H

#include <stdint.h>

typedef enum {
    LS_DATA_NORMAL,
    LS_DATA_HEAVY_TAILED,
    LS_DATA_POSITIVE,    /* partial sums only grow, so truncation adds up */
    LS_DATA_EQUAL,       /* one number throughout, so rounding errors repeat */
    LS_DATA_ONE_LARGE,   /* normal, but for one term that swamps those after it */
    LS_DATA_HALVES,      /* positive, then negative: partial sums dwarf the result */
    LS_DATA_ALTERNATING, /* the same for a sum that is taken in lanes */
    LS_DATA_KINDS,
} ls_data_kind;

/* normal, heavy-tailed, positive, equal, one-large, halves, alternating */
const char *ls_data_kind_name(ls_data_kind kind);

/* Sets x[i * stride] for i in [0, count): the terms of one sum, or one factor of each. Most are
 * about 1 in size, and none passes 2^15. They are the same on every machine. */
void ls_fill_data(double *x, int64_t stride, int64_t count, ls_data_kind kind, uint64_t seed);

/* The kind for the other factors, so that the products are of `kind` too. */
ls_data_kind ls_other_factor(ls_data_kind kind);

#endif

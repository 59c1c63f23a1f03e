/* How far the tensors of two recorded steps lie apart, by their L2 norms. */
#ifndef LS_COMPARE_GAP_H
#define LS_COMPARE_GAP_H

#include "harness/compare/recording.h"
#include "harness/verdict/verdict.h"

typedef struct {
    const char *kind, *name;
    const ls_summary *want, *got; /* one may be NULL, which stands for zeros */
    int want_copy, got_copy;      /* the two that lie furthest apart */
    double gap;                   /* infinite where only one side is finite */
    double want_norm, got_norm;
    double product; /* the inner product of the two */
    bool lost;      /* some element is finite on neither side */
    double allowed; /* the judge fills this in */
} ls_gap;

typedef struct {
    ls_gap *items;
    int count;
} ls_gaps;

#define LS_EACH_GAP(gap, gaps)                                                                     \
    for (ls_gap *gap = (gaps)->items; gap < (gaps)->items + (gaps)->count; gap++)

/* Runs with equally many copies are compared copy by copy. Otherwise every copy of each is held
 * against the other's first. */
ls_gap ls_measure(const ls_summary *want, const ls_summary *got);
/* The same for a name in two steps. */
ls_gap ls_measure_named(const ls_recorded_step *want, const ls_recorded_step *got, const char *kind,
                        const char *name);
/* Every tensor of a kind that both steps have in one shape, in the model's order. For "grad" that
 * is every parameter that both train. The list lives in `got`. */
bool ls_measure_all(const ls_recorded_step *want, ls_recorded_step *got, const char *kind,
                    ls_gaps *gaps, ls_error *error);
/* All of them as one tensor. */
ls_gap ls_pool(const ls_gaps *gaps);

static inline bool ls_departs(const ls_gap *gap) {
    return !(gap->gap <= gap->allowed);
}
/* x over y, and 0 if x is. */
static inline double ls_ratio(double x, double y) {
    return x == 0 ? 0 : x / y;
}
double ls_gap_size(const ls_gap *gap); /* the larger norm */
int ls_count_departures(const ls_gaps *gaps);
/* The one that uses most of what it is allowed; NULL if there are none. */
const ls_gap *ls_worst_gap(const ls_gaps *gaps);

/* How many of the summary's numbers make up its norm. */
int ls_measured_length(const ls_summary *summary);
/* The gap between a summary's first copy and the furthest other one, which `rank` is set to. */
double ls_replica_gap(const ls_summary *summary, int *rank);
/* Whether its elements all fit a 16-bit type, and are too many to do so by chance. */
bool ls_holds_16_bits(const ls_summary *summary);

/* Names the tensor, its module and its worst element in a failure. */
void ls_show_gap(ls_failure *failure, const ls_gap *gap);

#endif

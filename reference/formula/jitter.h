/* Roundings drawn at random, which show how far a graph's results may move. */
#ifndef LS_FORMULA_JITTER_H
#define LS_FORMULA_JITTER_H

#include "reference/formula/primitive.h"

/* The narrow rounding that a node is given when its radius is to be drawn from. */
ls_rounding ls_drawn_narrowing(ls_format narrow);

/* Moves each of a node's values at random, as far as its radius suggests, and then onto its format.
 * One that nothing bounds becomes NaN. */
void ls_draw_roundings(const ls_application *at, ls_ball *y, uint64_t salt);

/* Shuffles the places of equal numbers, if the node is an unstable sort. */
void ls_draw_ties(const ls_application *at, ls_ball *y, uint64_t salt);

/* A number as it might be after one more rounding to `format`. */
double ls_draw_rounding(ls_format format, double x, uint64_t salt);

#endif

/* Evaluating a formula once. */
#ifndef LS_FORMULA_EVALUATE_H
#define LS_FORMULA_EVALUATE_H

#include "reference/formula/formula.h"

typedef enum {
    LS_WITH_RADII,
    LS_WITHOUT_ERROR, /* values alone */
    LS_WITH_NOISE,    /* values alone, each moved at random as its own rounding would move it */
} ls_manner;

typedef struct {
    ls_manner manner;
    const ls_format *narrow; /* or NULL */
    uint64_t salt;           /* of the noise */
    bool *made_nan;          /* set if a node makes a NaN out of numbers; or NULL */
} ls_evaluation;

/* A claim's two sides, in one shape. An element that it leaves out is exactly 0 in both. */
typedef struct {
    ls_ball got, want;
} ls_sides;

/* A new array with one entry for each claim, or NULL. */
ls_sides *ls_evaluate_claims(const ls_lowering *lowering, const ls_evaluation *how,
                             ls_error *error);
void ls_free_sides(ls_sides *sides, int count);

/* Moves the sides into a new array of rulings that are otherwise zero, or gives NULL. Frees `sides`
 * either way. */
ls_ruling *ls_start_rulings(ls_sides *sides, int count, ls_error *error);

#endif

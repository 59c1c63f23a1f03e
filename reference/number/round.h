/* Rounding doubles to the element types: once, with IEEE subnormals, infinities and signed zeros.
 */
#ifndef LS_NUMBER_ROUND_H
#define LS_NUMBER_ROUND_H

#include "reference/number/dtype.h"

/* To nearest, ties to even. A type that has no infinity gives its largest number in its place. */
double ls_round(ls_dtype dtype, double x);
/* floor(x / ulp + h) * ulp, for h in [0, 1). Overflows to infinity; f64 returns x. */
double ls_round_stochastic(ls_dtype dtype, double x, double h);

/* Arrays of any dtype to and from doubles. Encoding rounds to nearest and gives every NaN the
 * same bits. Integers survive up to 2^53. */
void ls_decode(double *to, const void *from, ls_dtype dtype, int64_t count);
void ls_encode(void *to, ls_dtype dtype, const double *from, int64_t count);
/* For an array that was converted from another: gives each NaN its original's sign and as much of
 * its payload as fits, from the top. A signalling NaN stays one if any of its payload is left. */
void ls_copy_nans(void *to, ls_dtype to_dtype, const void *from, ls_dtype from_dtype,
                  int64_t count);

#endif

/* How far a device's matrix product may be from the exact one. */
#ifndef LS_OPS_MATMUL_ERROR_H
#define LS_OPS_MATMUL_ERROR_H

#include "reference/ops/matmul_tile.h"

/* What the device's liberties come to in one call. */
typedef struct {
    bool tf32, truncates;
    double half_roundings; /* of partial sums, to the operands' own type */
    double headroom;       /* the compute type's largest number over that of the partial sums */

    /* The rest is 0 but for a scaled product. */
    double adder_unit;    /* the last place that a narrow adder keeps of a sum of 1 */
    double adder_span;    /* the terms that it adds before its sum moves to f32 */
    double scalings;      /* the roundings that the scales add */
    double magnified;     /* what an underflow in scaling may then be multiplied by */
    bool scales_overflow; /* a scaled sum, or the product of two scales, may */
} ls_matmul_liberties;

ls_matmul_liberties ls_liberties_of_tile(const ls_product_tile *tile);

/* Replaces the unscaled factors of k terms by the sizes that bound their part in the error. */
void ls_take_sizes(const ls_product_tile *tile, const ls_matmul_liberties *taken, int64_t k,
                   double *a, double *b);
void ls_take_squares(double *x, int64_t count);
/* Adds a * b to `sizes`, and the product of their squares to `squares`. a and b hold sizes, and are
 * overwritten; k is in [1, 1024]. `room` is for the elements of both and of a result. */
void ls_add_sizes_and_squares(const ls_gemm *shape, double *a, double *b, float *room,
                              double *sizes, double *squares);
/* The slack of a result y whose terms' sizes add up to `sizes`, with overflow allowed for. */
double ls_unless_product_overflows(const ls_kernel *kernel, const ls_matmul_liberties *taken,
                                   double slack, double y, double sizes);

/* LS_PERTURBED: sets the slack of a tile, and moves y by the drift of a device that truncates.
 * Overwrites the factors a and b. `slack` has room for two tiles. */
void ls_usual_product_error(const ls_product_tile *tile, double *a, double *b, double *y,
                            double *slack);

/* The whole kernel for LS_AUDIT. */
bool ls_audit_product(ls_kernel *kernel, ls_tiled_product *product, ls_error *error);

#endif

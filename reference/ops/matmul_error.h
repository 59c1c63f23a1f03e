/* How far a device's matrix product may be from the exact one. */
#ifndef LS_OPS_MATMUL_ERROR_H
#define LS_OPS_MATMUL_ERROR_H

#include "reference/ops/matmul_tile.h"

/* What the device's liberties come to in one call. */
typedef struct {
    bool tf32, truncates;
    double half_roundings; /* of partial sums, to the operands' own type */
    double headroom;       /* the compute type's largest number over that of the partial sums */
} ls_matmul_liberties;

ls_matmul_liberties ls_liberties_of_tile(const ls_product_tile *tile);

/* Replaces factors by the sizes that bound their part in the error. */
void ls_take_sizes(const ls_product_tile *tile, double *x, int64_t count);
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

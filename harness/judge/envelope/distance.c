#include "harness/judge/envelope/distance.h"

#include <math.h>

enum { TILE = 1024 };

static double sum_of_squares(const double *x, int64_t count, double per_unit) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += x[i] * per_unit * (x[i] * per_unit);
    return sum;
}

/* Squares of f64 values can overflow or vanish, and either would hide an error. */
static double norm_of(const double *x, int64_t count) {
    const double plain = sum_of_squares(x, count, 1);
    if (plain > 0x1p-800 && isfinite(plain))
        return sqrt(plain);
    const double per_unit = isfinite(plain) ? 0x1p600 : 0x1p-600;
    return sqrt(sum_of_squares(x, count, per_unit)) / per_unit;
}

ls_l2_distance ls_distance_between(const ls_tensor *got, const ls_tensor *want) {
    ls_l2_distance distance = {.finite = true};
    const int64_t count = ls_elements(&got->type);
    double x[TILE], y[TILE], largest = 0;
    for (int64_t first = 0; first < count; first += TILE) {
        const int64_t length = count - first < TILE ? count - first : TILE;
        ls_tensor_read(got, first, length, x);
        ls_tensor_read(want, first, length, y);
        for (int64_t i = 0; i < length; i++) {
            if (!isfinite(x[i]) || !isfinite(y[i])) {
                distance.finite = false;
                if (!distance.mismatched && (isfinite(x[i]) || isfinite(y[i]) || x[i] == -y[i])) {
                    distance.mismatched = true;
                    distance.worst = first + i;
                    largest = INFINITY;
                }
                x[i] = y[i] = 0;
            }
            x[i] -= y[i];
            if (fabs(x[i]) > largest) {
                largest = fabs(x[i]);
                distance.worst = first + i;
            }
        }
        distance.error = hypot(distance.error, norm_of(x, length));
        distance.norm = hypot(distance.norm, norm_of(y, length));
    }
    return distance;
}

/* Usage: time_blas SECONDS
 * Runs bare sgemm and dgemm on random matrices of the burn's size, each for that long. Prints their
 * sustained rates, in floating-point operations per second, as JSON. */
#include "harness/base/clock.h"
#include "reference/number/random.h"

#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 2688, ELEMENTS = SIDE * SIDE };

static void multiply(void *matrices, int wide) {
    double *x = matrices;
    float *y = matrices;
    if (wide)
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, SIDE, SIDE, SIDE, 1, x, SIDE,
                    x + ELEMENTS, SIDE, 0, x + (ptrdiff_t)2 * ELEMENTS, SIDE);
    else
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, SIDE, SIDE, SIDE, 1, y, SIDE,
                    y + ELEMENTS, SIDE, 0, y + (ptrdiff_t)2 * ELEMENTS, SIDE);
}

static double rate(void *matrices, int wide, double seconds) {
    for (int i = 0; i < 2 * ELEMENTS; i++) {
        const double value = ls_random_unit((uint32_t)ls_hash_word(0, (uint64_t)i)) - 0.5;
        if (wide)
            ((double *)matrices)[i] = value;
        else
            ((float *)matrices)[i] = (float)value;
    }
    multiply(matrices, wide); /* starts the threads, and touches the result's pages */
    const double start = ls_clock_seconds();
    int products = 0;
    for (; products == 0 || ls_clock_seconds() - start < seconds; products++)
        multiply(matrices, wide);
    return 2.0 * SIDE * ELEMENTS * products / (ls_clock_seconds() - start);
}

int main(int argc, char **argv) {
    void *matrices = argc == 2 ? malloc(sizeof(double) * 3 * ELEMENTS) : NULL;
    if (!matrices)
        return 2;
    const double seconds = strtod(argv[1], NULL), narrow = rate(matrices, 0, seconds);
    printf("{\"f32\": %g, \"f64\": %g}\n", narrow, rate(matrices, 1, seconds));
    free(matrices);
    return 0;
}

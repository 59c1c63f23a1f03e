/* The ops with which this device checks its own large products. */
#include "kernels/cpu/convert.h"
#include "kernels/cpu/kernel.h"

#include <string.h>

/* Calls `loop` with a constant size, so that each load in it is one move. */
#define BY_SIZE(size, loop, ...)                                                                   \
    ((size) == 1   ? loop(1, __VA_ARGS__)                                                          \
     : (size) == 2 ? loop(2, __VA_ARGS__)                                                          \
     : (size) == 4 ? loop(4, __VA_ARGS__)                                                          \
                   : loop(8, __VA_ARGS__))

static inline const char *row_of(const ls_tensor *matrix, int64_t row) {
    return (const char *)matrix->data +
           (size_t)(row * matrix->type.shape[1]) * ls_dtype_size(matrix->type.dtype);
}

static inline uint64_t bits_at(size_t size, const char *row, int64_t column) {
    uint64_t bits = 0;
    memcpy(&bits, row + (size_t)column * size, size);
    return bits;
}

static inline void spread_row(size_t size, const ls_call *call, int64_t row) {
    const int64_t *rows = call->inputs[1].data, *columns = call->inputs[2].data;
    const int64_t n = call->outputs[0].type.shape[1];
    const char *from = row_of(&call->inputs[0], rows[row]);
    char *to = (char *)row_of(&call->outputs[0], row);
    for (int64_t j = 0; j < n; j++)
        memcpy(to + (size_t)j * size, from + (size_t)columns[j] * size, size);
}

static void spread(const ls_call *call) {
    const ls_type *y = &call->outputs[0].type;
    LS_PARALLEL(ls_elements(y))
    for (int64_t row = 0; row < y->shape[0]; row++)
        BY_SIZE(ls_dtype_size(y->dtype), spread_row, call, row);
}

/* Integers in the order of the numbers: the size's bits, with the number's sign. */
static inline int64_t ordered(size_t size, uint64_t bits) {
    const uint64_t sign = UINT64_C(1) << (8 * size - 1);
    const int64_t negative = -(int64_t)(bits >> (8 * size - 1));
    return ((int64_t)(bits & (sign - 1)) ^ negative) - negative;
}

static inline void check_row(size_t size, const ls_call *call, int64_t infinity, int64_t row) {
    const int64_t *rows = call->inputs[3].data, *columns = call->inputs[4].data;
    const char *y = row_of(&call->inputs[0], row), *least = row_of(&call->inputs[1], rows[row]);
    const char *greatest = row_of(&call->inputs[2], rows[row]);
    int64_t first = -1;
    uint64_t digest = 0;
    for (int64_t j = call->inputs[0].type.shape[1] - 1; j >= 0; j--) {
        const uint64_t bits = bits_at(size, y, j);
        const int64_t x = ordered(size, bits),
                      low = ordered(size, bits_at(size, least, columns[j]));
        const int64_t high = ordered(size, bits_at(size, greatest, columns[j]));
        /* A NaN lies beyond an infinity, so with both ends inside those, x is no NaN either. */
        if ((low < -infinity) | (x < low) | (x > high) | (high > infinity))
            first = j;
        digest += bits * (2 * (uint64_t)j + 1);
    }
    ((int64_t *)call->outputs[0].data)[row] = first;
    ((uint64_t *)call->outputs[1].data)[row] = digest;
}

static void spread_check(const ls_call *call) {
    const ls_type *y = &call->inputs[0].type;
    int64_t infinity = 0;
    ls_cpu_convert(&infinity, y->dtype, &(double){__builtin_inf()}, LS_F64, 1);
    LS_PARALLEL(ls_elements(y))
    for (int64_t row = 0; row < y->shape[0]; row++)
        BY_SIZE(ls_dtype_size(y->dtype), check_row, call, infinity, row);
}

const ls_cpu_layout_op ls_cpu_spread_ops[] = {
    {"spread", spread},
    {"spread_check", spread_check},
    {NULL},
};

#include "reference/ops/sample_pattern.h"

#include "reference/ops/kernel.h"
#include "reference/ops/rules.h"

#include <string.h>

const char *const ls_pattern_names[LS_PATTERNS + 1] = {
    [LS_PATTERN_MASK] = "mask",           [LS_PATTERN_INFINITY] = "infinity",
    [LS_PATTERN_ZERO] = "zero",           [LS_PATTERN_MINUS_ZERO] = "minus_zero",
    [LS_PATTERN_LOWEST] = "lowest",       [LS_PATTERN_LARGEST] = "largest",
    [LS_PATTERN_SUBNORMAL] = "subnormal", [LS_PATTERN_NAN] = "nan",
    [LS_PATTERN_RAISED] = "raised",       [LS_PATTERN_LOWERED] = "lowered",
    [LS_PATTERN_LOUD_END] = "loud_end",
};

bool ls_takes_pattern(const ls_sample_input *input, ls_pattern pattern) {
    if (input->type.ndim == 0 || ls_elements(&input->type) == 0)
        return false;
    if (input->domain == LS_DRAW_WHOLE)
        return pattern == LS_PATTERN_MASK || pattern == LS_PATTERN_LOUD_END;
    const bool negative = pattern == LS_PATTERN_MASK || pattern == LS_PATTERN_MINUS_ZERO ||
                          pattern == LS_PATTERN_LOWEST || pattern == LS_PATTERN_LOWERED;
    return ls_takes_any_value(input) && !(negative && input->domain == LS_DRAW_SIZE);
}

static uint64_t bits_of(ls_dtype dtype, double value) {
    uint64_t bits = 0;
    ls_encode(&bits, dtype, &value, 1);
    return bits;
}

/* The least payload, the greatest, and two that a rounding addition carries out of; both signs. */
static uint64_t nan_bits(ls_dtype dtype, int64_t number) {
    const int width = ls_precision(dtype) - 1;
    const uint64_t all = (UINT64_C(1) << width) - 1;
    const uint64_t payloads[] = {1, all, all >> (width / 3) << (width / 3), all >> 1};
    return bits_of(dtype, number / 4 % 2 ? -INFINITY : INFINITY) | payloads[number % 4];
}

static void fill_row(ls_pattern pattern, const ls_tensor *tensor, int64_t row, int64_t n) {
    const ls_dtype dtype = tensor->type.dtype;
    const double values[LS_PATTERN_NAN + 1] = {
        [LS_PATTERN_MASK] = -INFINITY,
        [LS_PATTERN_INFINITY] = INFINITY,
        [LS_PATTERN_MINUS_ZERO] = -0.0,
        [LS_PATTERN_LOWEST] = -ls_largest(dtype),
        [LS_PATTERN_LARGEST] = ls_largest(dtype),
        [LS_PATTERN_SUBNORMAL] = 3 * ls_ulp(dtype, 0),
    };
    int64_t edge = 1; /* the last power of two within the row */
    while (2 * edge < n)
        edge *= 2;
    const int64_t spans[LS_PATTERN_ROWS][2] = {
        {0, edge}, {0, edge / 2}, {edge / 2, n}, {edge / 4, edge - edge / 4}, {0, n}, {0, 0}};
    const int64_t *span = spans[row % LS_PATTERN_ROWS];
    const uint64_t same = bits_of(dtype, values[pattern]);
    for (int64_t i = span[0]; i < span[1]; i++) {
        const uint64_t bits = pattern == LS_PATTERN_NAN ? nan_bits(dtype, i) : same;
        memcpy(ls_address(tensor, row * n + i), &bits, ls_dtype_size(dtype));
    }
}

/* x = x * factor + shift, for elements [first, first + count). */
static void move(const ls_tensor *tensor, int64_t first, int64_t count, double factor,
                 double shift) {
    for (int64_t done = 0; done < count; done += LS_TILE) {
        const int64_t length = ls_block_length(count, done, LS_TILE);
        double x[LS_TILE];
        ls_decode(x, ls_address(tensor, first + done), tensor->type.dtype, length);
        for (int64_t i = 0; i < length; i++)
            x[i] = x[i] * factor + shift;
        ls_encode(ls_address(tensor, first + done), tensor->type.dtype, x, length);
    }
}

/* From where exp overflows, through where the numbers lose most bits and then all, to the top. */
static double offset_of(ls_dtype dtype, int64_t row) {
    const double coarse = ldexp(1, ls_precision(dtype));
    const double offsets[LS_PATTERN_ROWS] = {100, 1e4, coarse / 8, coarse * 8, 1e8, INFINITY};
    return fmin(offsets[row % LS_PATTERN_ROWS], ls_largest(dtype) / 2);
}

static void make_end_loud(const ls_sample_input *input, const ls_tensor *tensor) {
    const ls_type *type = &tensor->type;
    const int64_t count = ls_elements(type);
    int axis = 0;
    for (int other = 1; other < type->ndim; other++)
        axis = type->shape[other] >= type->shape[axis] ? other : axis;
    const int64_t inner = ls_span(type, axis + 1, type->ndim), block = type->shape[axis] * inner;
#pragma omp parallel for if (count > 1 << 20)
    for (int64_t first = 0; first < count; first += block) {
        move(tensor, first, block - inner, 0x1p-10, 0);
        /* exp(16) outweighs millions of other terms */
        move(tensor, first + block - inner, inner, 1, input->domain == LS_DRAW_ANY ? 16 : 0);
    }
}

void ls_lay_pattern(const ls_sample_input *input, ls_pattern pattern, const ls_tensor *tensor) {
    if (input->domain == LS_DRAW_WHOLE) {
        ls_tensor_set(tensor, pattern == LS_PATTERN_MASK ? 0 : ls_elements(&tensor->type) - 1,
                      input->high);
        return;
    }
    if (pattern == LS_PATTERN_LOUD_END) {
        make_end_loud(input, tensor);
        return;
    }
    const int64_t n = ls_row_length(&tensor->type), rows = ls_rows(&tensor->type);
    const double sign = pattern == LS_PATTERN_LOWERED ? -1 : 1;
#pragma omp parallel for if (rows * n > 1 << 20)
    for (int64_t row = 0; row < rows; row++) {
        if (pattern <= LS_PATTERN_NAN)
            fill_row(pattern, tensor, row, n);
        else
            move(tensor, row * n, n, 1, sign * offset_of(tensor->type.dtype, row));
    }
}

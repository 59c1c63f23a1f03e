#include "harness/audit/product_data.h"

#include "harness/audit/probe.h"
#include "reference/number/random.h"
#include "reference/number/round.h"
#include "reference/ops/sample.h"

#include <math.h>

enum {
    DISTINCT_ROWS = 61,
    DISTINCT_COLUMNS = 67,
    LINE_SCALES = 4,        /* successive lines differ by a power of two, where the range allows */
    DEPTH = 12,             /* binades below the largest in which rounded numbers must be normal */
    MOST_FP8_EXPONENT = 40, /* two such, times the longest sum, stay far inside f32's range */
};

ls_gemm ls_distinct_shape(ls_gemm shape) {
    shape.m = shape.m < DISTINCT_ROWS ? shape.m : DISTINCT_ROWS;
    shape.n = shape.n < DISTINCT_COLUMNS ? shape.n : DISTINCT_COLUMNS;
    return shape;
}

static int64_t *new_list(ls_op_check *check, ls_tensor *list, int64_t count) {
    return ls_tensor_new(list, &LS_TYPE(LS_I64, count), &check->arena, check->error) ? list->data
                                                                                     : NULL;
}

/* Shuffled, so that a row or tile that lands in the wrong place is nearly always another line. */
static bool pick_lines(ls_op_check *check, int64_t count, int64_t distinct, uint64_t seed,
                       ls_tensor *picks, ls_tensor *firsts) {
    int64_t *line = new_list(check, picks, count), *place = new_list(check, firsts, distinct);
    if (!line || !place)
        return false;
    for (int64_t i = 0; i < count; i++) {
        const int64_t other = (int64_t)(ls_hash_word(seed, (uint64_t)i) % (uint64_t)(i + 1));
        line[i] = line[other];
        line[other] = i % distinct;
    }
    for (int64_t i = count - 1; i >= 0; i--)
        place[line[i]] = i;
    return true;
}

/* Powers of two near an operand's smallest and largest size, and its lines' largest norm. */
typedef struct {
    int least, greatest, norm;
} extent;

static extent vary_lines(const ls_lines *lines, int scales, bool exact, double *x) {
    double least = INFINITY, greatest = 0x1p-100, norm = greatest;
    for (int64_t line = 0; line < lines->count; line++) {
        const double factor = ldexp(1, (int)(line % scales));
        double *entries = x + ls_line_start(lines, line), squares = 0;
        for (int64_t i = 0; i < lines->length; i++) {
            const double size = fabs(entries[i * lines->stride] *= factor);
            least = size > 0 && size < least ? size : least;
            greatest = size > greatest ? size : greatest;
            squares += size * size;
        }
        norm = fmax(norm, sqrt(squares));
    }
    const int top = ilogb(greatest) + 1;
    return (extent){exact && isfinite(least) ? ilogb(least) : top - DEPTH, top, ilogb(norm) + 1};
}

/* The upper limit wins. */
static int clamp(int x, int low, int high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

/* No partial sum is larger than the product of two lines' norms. */
static void choose_shifts(ls_dtype dtype, const extent sizes[2], const int wanted[2],
                          int shifts[2]) {
    const int bottom = ilogb(ls_smallest_normal(dtype)), top = ilogb(ls_largest(dtype));
    int low[2], high[2];
    for (int i = 0; i < 2; i++) {
        low[i] = bottom - sizes[i].least;
        high[i] = top - sizes[i].greatest;
        shifts[i] = clamp(wanted[i] - sizes[i].greatest, low[i], high[i]);
    }
    const int sum = clamp(shifts[0] + shifts[1], bottom - sizes[0].least - sizes[1].least,
                          top - sizes[0].norm - sizes[1].norm);
    shifts[1] = clamp(sum - shifts[0], low[1], high[1]);
    shifts[0] = sum - shifts[1];
}

static void store_shifted(const ls_tensor *to, double *x, int shift) {
    const int64_t count = ls_elements(&to->type);
    const double normal = ls_smallest_normal(to->type.dtype);
    const double halves[] = {ldexp(1, shift / 2), ldexp(1, shift - shift / 2)};
    for (int64_t i = 0; i < count; i++) {
        const double shifted = x[i] * halves[0] * halves[1];
        x[i] = fabs(shifted) < normal ? 0 : shifted; /* a device may flush these */
    }
    ls_encode(to->data, to->type.dtype, x, count);
}

static void fill_operands(ls_op_check *check, const ls_product *product, uint64_t seed,
                          ls_product_data *data, const ls_tensor wide[2]) {
    const ls_dtype dtype = data->tensors[0].type.dtype;
    const int scales = ls_largest(dtype) > 0x1p64 ? LINE_SCALES : 1;
    const bool is_scaled = ls_is_fp8(dtype);
    if (product->exact)
        ls_fill_probe(&check->device->liberties, &data->small, wide, seed, !is_scaled && seed & 1);
    extent sizes[2];
    for (int i = 0; i < 2; i++) {
        const ls_lines lines = ls_operand_lines(&data->small, i);
        for (int64_t line = 0; !product->exact && line < lines.count; line++)
            ls_fill_data((double *)wide[i].data + ls_line_start(&lines, line), lines.stride,
                         lines.length, i ? ls_other_factor(product->kind) : product->kind,
                         ls_hash_word(seed, (uint64_t)(2 * line + i)));
        sizes[i] = vary_lines(&lines, scales, product->exact, wide[i].data);
    }
    for (int i = 0; is_scaled && i < 2; i++) {
        const int top = ilogb(ls_largest(data->tensors[i].type.dtype));
        store_shifted(&data->tensors[i], wide[i].data, top - sizes[i].greatest);
        data->exponents[i] = clamp(product->exponents[i], -MOST_FP8_EXPONENT, MOST_FP8_EXPONENT);
        ls_fill_inverses(&data->tensors[2 + i], data->exponents[i] - top, seed + 3 + (uint64_t)i);
    }
    if (is_scaled)
        return;
    int shifts[2];
    choose_shifts(dtype, sizes, product->exponents, shifts);
    for (int i = 0; i < 2; i++) {
        store_shifted(&data->tensors[i], wide[i].data, shifts[i]);
        data->exponents[i] = sizes[i].greatest + shifts[i];
    }
}

bool ls_make_product_data(ls_op_check *check, ls_dtype dtype, const ls_product *product,
                          uint64_t seed, ls_product_data *data) {
    const ls_gemm *shape = &product->shape, distinct = ls_distinct_shape(*shape);
    data->small = ls_product_call(dtype, product->form, &distinct, data->tensors);
    int64_t *terms = new_list(check, &data->terms, shape->k);
    for (int64_t i = 0; terms && i < shape->k; i++)
        terms[i] = i;
    bool ok = terms &&
              pick_lines(check, shape->m, distinct.m, seed + 1, data->picks, data->firsts) &&
              pick_lines(check, shape->n, distinct.n, seed + 2, data->picks + 1, data->firsts + 1);
    for (int i = 0; ok && i < LS_LENGTH(data->tensors); i++)
        if (i < data->small.n_inputs || i == LS_PRODUCT_RESULT)
            ok = ls_tensor_new(&data->tensors[i], &data->tensors[i].type, &check->arena,
                               check->error);

    ls_arena scratch = {0};
    ls_tensor wide[3];
    ls_matmul_call(LS_F64, &distinct, wide);
    for (int i = 0; ok && i < 2; i++)
        ok = ls_tensor_new(&wide[i], &wide[i].type, &scratch, check->error);
    if (ok)
        fill_operands(check, product, seed, data, wide);
    ls_arena_free(&scratch);
    return ok;
}

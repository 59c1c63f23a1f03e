/* dgemm, then a proof for each element that it rounds as the exact result does, then exact sums
 * for the few elements that have no proof. docs/arithmetic.md gives the argument. */
#include "reference/number/exact_matmul.h"

#include "reference/base/arena.h"
#include "reference/base/error.h"
#include "reference/number/exact_sum.h"
#include "reference/number/format.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>

enum {
    TINY_ELEMENTS = 8,       /* results this small go straight to exact dots */
    THREADED_WORK = 1 << 17, /* elements in a pass; with fewer, even `parallel if` costs */
    LINE_BLOCK = 1024,       /* lines handled side by side, on the stack */
    TILE = 8,                /* doubles in a cache line */
    CROWDED = 16,            /* with 1 element in this many open, a second dgemm is the cheaper */
};

/* The rows of a, or the columns of b: `count` lines of `length` elements. */
typedef struct {
    const double *data;
    int64_t count, length;
    bool interleaved; /* stored as [length, count] */
    double *norms;    /* [count]: Euclidean */
    double *grains;   /* [count]: the largest power of two that divides all of the line */
} line_set;

typedef struct {
    ls_dtype dtype;
    const ls_gemm *shape;
    line_set rows, columns;
    double *c;
    uint8_t *open; /* [m, n]: 1 where dgemm's result may round wrongly */
} product;

void ls_dgemm(const ls_gemm *shape, const double *a, const double *b, double kept, double *c) {
    const int m = (int)shape->m, n = (int)shape->n, k = (int)shape->k, line = k > 0 ? k : 1;
    cblas_dgemm(CblasRowMajor, shape->transpose_a ? CblasTrans : CblasNoTrans,
                shape->transpose_b ? CblasTrans : CblasNoTrans, m, n, k, 1, a,
                shape->transpose_a ? m : line, b, shape->transpose_b ? line : n, kept, c, n);
}

/* The bits of the value of x's lowest set bit. Zero, which every power divides, gives infinity. */
LS_INLINE int64_t grain_bits(double x) {
    const int64_t size = ls_bits(x) & INT64_MAX;
    const int64_t rest = ls_select((size & LS_FRACTION_MASK) != 0, size & (size - 1), 0);
    const int64_t grain = ls_bits(ls_from_bits(size) - ls_from_bits(rest));
    return ls_select(size == 0, LS_EXPONENT_MASK, grain);
}

LS_VECTORISED static void measure_contiguous_line(const line_set *lines, int64_t line) {
    const int64_t length = lines->length;
    const double *x = lines->data + line * length;
    double squares = 0;
    int64_t grain = LS_EXPONENT_MASK;
#pragma omp simd reduction(+ : squares) reduction(min : grain)
    for (int64_t i = 0; i < length; i++) {
        const int64_t bits = grain_bits(x[i]);
        squares += x[i] * x[i];
        grain = bits < grain ? bits : grain;
    }
    lines->norms[line] = sqrt(squares);
    lines->grains[line] = ls_from_bits(grain);
}

LS_VECTORISED static void measure_interleaved_lines(const line_set *lines, int64_t first) {
    const int64_t count = lines->count - first < LINE_BLOCK ? lines->count - first : LINE_BLOCK;
    double squares[LINE_BLOCK];
    int64_t grains[LINE_BLOCK];
    for (int64_t line = 0; line < count; line++) {
        squares[line] = 0;
        grains[line] = LS_EXPONENT_MASK;
    }
    for (int64_t i = 0; i < lines->length; i++) {
        const double *x = lines->data + i * lines->count + first;
#pragma omp simd
        for (int64_t line = 0; line < count; line++) {
            const int64_t bits = grain_bits(x[line]), least = grains[line];
            squares[line] += x[line] * x[line];
            grains[line] = bits < least ? bits : least;
        }
    }
    for (int64_t line = 0; line < count; line++) {
        lines->norms[first + line] = sqrt(squares[line]);
        lines->grains[first + line] = ls_from_bits(grains[line]);
    }
}

static void measure_lines(const line_set *lines) {
    void (*measure)(const line_set *, int64_t) =
        lines->interleaved ? measure_interleaved_lines : measure_contiguous_line;
    const int64_t step = lines->interleaved ? LINE_BLOCK : 1;
    if (lines->count * lines->length < THREADED_WORK) {
        for (int64_t line = 0; line < lines->count; line += step)
            measure(lines, line);
        return;
    }
#pragma omp parallel for
    for (int64_t line = 0; line < lines->count; line += step)
        measure(lines, line);
}

/* Flags a row's open elements and counts them. scale * sizes[j] bounds the sum of the sizes of
 * element j's terms. Every partial sum is a multiple of the two grains' product; while it is also
 * under 2^53 times that, no addition rounds and dgemm's result is exact. */
LS_VECTORISED static int64_t flag_open_in_row(const product *p, int64_t row, double scale,
                                              const double *sizes) {
    const ls_format format = ls_format_of(p->dtype);
    const int64_t n = p->shape->n;
    const double factor = ls_sum_error_factor(p->shape->k);
    const double exact_below = 0x1p52 * p->rows.grains[row], *grains = p->columns.grains;
    double *c = p->c + row * n;
    int64_t count = 0;
    /* Flags as wide as doubles keep the loop in whole vectors. Few blocks have any to store. */
    for (int64_t first = 0; first < n; first += LINE_BLOCK) {
        const int64_t length = n - first < LINE_BLOCK ? n - first : LINE_BLOCK, before = count;
        int64_t flags[LINE_BLOCK];
#pragma omp simd reduction(+ : count)
        for (int64_t j = first; j < first + length; j++) {
            const double value = c[j] + 0.0; /* -0 becomes +0 */
            const double size = scale * sizes[j];
            const int64_t is_finite = (ls_bits(value) & INT64_MAX) < LS_EXPONENT_MASK;
            const int64_t may_err = ls_bits(size) > ls_bits(exact_below * grains[j]);
            c[j] = value;
            flags[j - first] =
                is_finite & may_err & ls_rounding_is_open(format, value, size * factor);
            count += flags[j - first];
        }
        uint8_t *open = p->open + row * n + first;
        memset(open, 0, (size_t)length);
        for (int64_t j = 0; count > before && j < length; j++)
            open[j] = (uint8_t)flags[j];
    }
    return count;
}

/* `sizes` is |a| * |b|; NULL bounds that by the products of the norms (Cauchy-Schwarz). */
static int64_t flag_row(const product *p, const double *sizes, int64_t row) {
    return sizes ? flag_open_in_row(p, row, 1, sizes + row * p->shape->n)
                 : flag_open_in_row(p, row, p->rows.norms[row], p->columns.norms);
}

static int64_t flag_open(const product *p, const double *sizes) {
    const int64_t m = p->shape->m;
    int64_t count = 0;
    if (m * p->shape->n < THREADED_WORK) {
        for (int64_t row = 0; row < m; row++)
            count += flag_row(p, sizes, row);
        return count;
    }
#pragma omp parallel for reduction(+ : count)
    for (int64_t row = 0; row < m; row++)
        count += flag_row(p, sizes, row);
    return count;
}

static void copy_sizes(double *to, const double *from, int64_t count) {
#pragma omp parallel for simd if (parallel : count >= THREADED_WORK)
    for (int64_t i = 0; i < count; i++)
        to[i] = fabs(from[i]);
}

/* Norms overstate the sizes badly where a row's large elements meet a column's zeros. */
static bool flag_open_by_sizes(const product *p, int64_t *n_open) {
    const int64_t m = p->shape->m, n = p->shape->n, k = p->shape->k;
    ls_auto_free double *a = malloc((size_t)(m * k + k * n + m * n) * sizeof *a);
    if (!a)
        return false;
    double *b = a + m * k, *sizes = b + k * n;
    copy_sizes(a, p->rows.data, m * k);
    copy_sizes(b, p->columns.data, k * n);
    ls_dgemm(p->shape, a, b, 0, sizes);
    *n_open = flag_open(p, sizes);
    return true;
}

/* Reading one interleaved line fetches a cache line per element, so with enough open elements it
 * is cheaper to transpose them all. Returns the copy, for the caller to free; NULL leaves the
 * lines as they were, which is slower but as right. */
static double *make_contiguous(line_set *lines, int64_t n_open) {
    const int64_t count = lines->count, length = lines->length;
    if (!lines->interleaved || n_open * 2 < count)
        return NULL;
    double *copy = malloc((size_t)(count * length) * sizeof *copy);
    if (!copy)
        return NULL;
#pragma omp parallel for if (count * length >= THREADED_WORK)
    for (int64_t first = 0; first < length; first += TILE) {
        const int64_t end = first + TILE < length ? first + TILE : length;
        for (int64_t line = 0; line < count; line++)
            for (int64_t i = first; i < end; i++)
                copy[line * length + i] = lines->data[i * count + line];
    }
    lines->data = copy;
    lines->interleaved = false;
    return copy;
}

static void sum_element(const product *p, int64_t row, int64_t column) {
    const line_set *a = &p->rows, *b = &p->columns;
    const int64_t k = p->shape->k;
    p->c[row * p->shape->n + column] = ls_exact_dot(
        p->dtype, a->data + (a->interleaved ? row : row * k), a->interleaved ? a->count : 1,
        b->data + (b->interleaved ? column : column * k), b->interleaved ? b->count : 1, k);
}

static void sum_open_elements(product p, int64_t n_open) {
    const int64_t m = p.shape->m, n = p.shape->n;
    double *rows = make_contiguous(&p.rows, n_open), *columns = make_contiguous(&p.columns, n_open);
#pragma omp parallel for schedule(dynamic, TILE) if (n_open * p.shape->k >= THREADED_WORK)
    for (int64_t row = 0; row < m; row++) {
        const uint8_t *flags = p.open + row * n, *end = flags + n;
        for (const uint8_t *at = flags; (at = memchr(at, 1, (size_t)(end - at))); at++)
            sum_element(&p, row, at - flags);
    }
    free(rows);
    free(columns);
}

/* Fails only for lack of memory. */
static bool correct_roundings(product p) {
    const int64_t m = p.shape->m, n = p.shape->n;
    ls_auto_free double *scratch =
        malloc((size_t)(2 * (m + n)) * sizeof *scratch + (size_t)(m * n));
    if (!scratch)
        return false;
    p.rows.norms = scratch;
    p.rows.grains = p.rows.norms + m;
    p.columns.norms = p.rows.grains + m;
    p.columns.grains = p.columns.norms + n;
    p.open = (uint8_t *)(p.columns.grains + n);

    measure_lines(&p.rows);
    measure_lines(&p.columns);
    int64_t n_open = flag_open(&p, NULL);
    const bool ok = n_open * CROWDED <= m * n || flag_open_by_sizes(&p, &n_open);
    if (ok && n_open > 0)
        sum_open_elements(p, n_open);
    return ok;
}

bool ls_exact_matmul(ls_dtype dtype, const ls_gemm *shape, const double *a, const double *b,
                     double *c, ls_error *error) {
    const int64_t m = shape->m, n = shape->n, k = shape->k;
    if (m < 0 || n < 0 || k < 0 || m > INT32_MAX || n > INT32_MAX || k > INT32_MAX)
        return ls_fail(error, LS_INVALID, "matmul sizes %lld, %lld and %lld must be in [0, 2^31)",
                       (long long)m, (long long)n, (long long)k);
    if (m * n == 0)
        return true;
    if (k == 0) {
        memset(c, 0, (size_t)(m * n) * sizeof *c);
        return true;
    }
    const product p = {
        .dtype = dtype,
        .shape = shape,
        .rows = {.data = a, .count = m, .length = k, .interleaved = shape->transpose_a},
        .columns = {.data = b, .count = n, .length = k, .interleaved = !shape->transpose_b},
        .c = c,
    };
    if (dtype != LS_F64 && m * n <= TINY_ELEMENTS) {
        for (int64_t i = 0; i < m * n; i++)
            sum_element(&p, i / n, i % n);
        return true;
    }
    ls_dgemm(shape, a, b, 0, c);
    return dtype == LS_F64 || correct_roundings(p) || ls_out_of_memory(error);
}

#include "reference/base/arena.h"
#include "reference/base/tests/suite.h"
#include "reference/number/exact_matmul.h"
#include "reference/number/exact_sum.h"
#include "reference/number/round.h"
#include "reference/number/tests/oracle.h"

#include <math.h>
#include <omp.h>

typedef double dot_function(ls_dtype dtype, const double *a, int64_t a_stride, const double *b,
                            int64_t b_stride, int64_t count);

/* rows[m, k] and columns[n, k], whatever the layout in which they are then multiplied. */
typedef struct {
    ls_dtype dtype;
    int64_t m, n, k;
    double *rows, *columns;
    ls_arena arena;
} operands;

static double *new_doubles(operands *o, int64_t count) {
    double *x = LS_NEW(&o->arena, double, count);
    ck_assert_ptr_nonnull(x);
    return x;
}

static void draw_operands(operands *o, data_kind of_rows, data_kind of_columns, uint64_t *state) {
    o->rows = new_doubles(o, o->m * o->k);
    o->columns = new_doubles(o, o->n * o->k);
    draw_values(o->rows, o->m * o->k, o->dtype, of_rows, state);
    draw_values(o->columns, o->n * o->k, o->dtype, of_columns, state);
}

/* In every `step`th row, the last terms undo the first, and the `rest` between them remain. */
static void make_terms_cancel(const operands *o, int64_t step, int64_t rest) {
    for (int64_t i = 0; i < (o->k - rest) / 2; i++) {
        for (int64_t row = 0; row < o->m; row += step)
            o->rows[(row + 1) * o->k - 1 - i] = -o->rows[row * o->k + i];
        for (int64_t column = 0; column < o->n; column++)
            o->columns[(column + 1) * o->k - 1 - i] = o->columns[column * o->k + i];
    }
}

static double *transposed(operands *o, const double *lines, int64_t count) {
    double *copy = new_doubles(o, count * o->k);
    for (int64_t i = 0; i < count * o->k; i++)
        copy[i % o->k * count + i / o->k] = lines[i];
    return copy;
}

/* Frees the operands. */
static void check_every_layout(operands *o, dot_function *dot) {
    const int64_t m = o->m, n = o->n, k = o->k;
    const double *a[] = {o->rows, transposed(o, o->rows, m)};
    const double *b[] = {transposed(o, o->columns, n), o->columns};
    double *want = new_doubles(o, m * n), *c = new_doubles(o, m * n);
    for (int64_t i = 0; i < m * n; i++)
        want[i] = dot(o->dtype, o->rows + i / n * k, 1, o->columns + i % n * k, 1, k);
    for (int layout = 0; layout < 4; layout++) {
        const ls_gemm shape = {m, n, k, layout / 2, layout % 2};
        ls_error error;
        for (int64_t i = 0; i < m * n; i++)
            c[i] = NAN; /* what c held must not matter */
        ck_assert_ok(ls_exact_matmul(o->dtype, &shape, a[layout / 2], b[layout % 2], c, &error),
                     error);
        for (int64_t i = 0; i < m * n; i++)
            require_same(ls_round(o->dtype, c[i]), ls_round(o->dtype, want[i]),
                         "%s %d x %d x %d, layout %d, element %d", ls_dtype_name(o->dtype), (int)m,
                         (int)n, (int)k, layout, (int)i);
    }
    ls_arena_free(&o->arena);
}

START_TEST(every_pair_of_data_kinds_matches_mpfr) {
    uint64_t state = (uint64_t)_i << 32;
    for (int trial = 0; trial < 3 * N_DATA_KINDS * N_DATA_KINDS; trial++) {
        operands o = {.dtype = narrow_dtypes[_i]};
        o.m = 1 + draw_below(&state, 12);
        o.n = 1 + draw_below(&state, 20);
        o.k = 1 + draw_below(&state, trial % 3 ? 40 : 5);
        draw_operands(&o, trial / 3 / N_DATA_KINDS, trial / 3 % N_DATA_KINDS, &state);
        if (trial % 3 == 2)
            make_terms_cancel(&o, 1, draw_below(&state, 4));
        check_every_layout(&o, oracle_dot);
    }
}
END_TEST

/* Too few open elements for a second dgemm or a transposed copy. */
START_TEST(a_lone_open_element_is_found) {
    uint64_t state = 7;
    for (int trial = 0; trial < 20; trial++) {
        operands o = {.dtype = narrow_dtypes[_i], .m = 19, .n = 21, .k = 3};
        draw_operands(&o, DENSE, DENSE, &state);
        double *row = o.rows + draw_below(&state, o.m) * o.k;
        double *column = o.columns + draw_below(&state, o.n) * o.k;
        /* 2^14, half a step to the next number, and a term that f64 drops beside them. */
        row[0] = 0x1p14, row[1] = ls_ulp(o.dtype, 0x1p14) / 2, row[2] = 0x1p-24;
        column[0] = 1, column[1] = 1, column[2] = 0x1p-24;
        check_every_layout(&o, oracle_dot);
    }
}
END_TEST

/* The sum needs one bit more than f64 has, so it must not be taken for exact. */
START_TEST(a_sum_just_too_wide_for_f64_is_not_trusted) {
    for (int width = 50; width <= 56; width++) {
        operands o = {.dtype = LS_F32, .m = 4, .n = 4, .k = 3};
        o.rows = new_doubles(&o, o.m * o.k);
        o.columns = new_doubles(&o, o.n * o.k);
        const double row[] = {1, 0x1p-12, ldexp(1, -width / 2)};
        const double column[] = {1, 0x1p-12, ldexp(1, width / 2 - width)};
        for (int i = 0; i < o.m * o.k; i++)
            o.rows[i] = row[i % 3], o.columns[i] = column[i % 3];
        check_every_layout(&o, oracle_dot);
    }
}
END_TEST

/* MPFR is too slow at sizes that use threads. ls_exact_dot, which its own test holds against MPFR,
 * shares no bound or summation order with dgemm. */
START_TEST(large_products_match_exact_dots_on_any_number_of_threads) {
    static const data_kind kinds[] = {DENSE, SPARSE};
    uint64_t state = 11;
    operands o = {.dtype = LS_F32, .m = 365, .n = 363, .k = 370};
    omp_set_num_threads(1 + _i % 2 * 2);
    draw_operands(&o, kinds[_i / 2], DENSE, &state);
    make_terms_cancel(&o, 50, 0);
    check_every_layout(&o, ls_exact_dot);
}
END_TEST

START_TEST(empty_products_are_positive_zeros) {
    static const int sizes[][3] = {{3, 5, 0}, {0, 5, 4}, {5, 0, 4}, {0, 0, 0}};
    uint64_t state = 13;
    operands o = {.dtype = LS_F16, .m = sizes[_i][0], .n = sizes[_i][1], .k = sizes[_i][2]};
    draw_operands(&o, DENSE, DENSE, &state);
    check_every_layout(&o, oracle_dot);
}
END_TEST

START_TEST(f64_multiplies_as_it_is_and_bad_sizes_are_refused) {
    const double a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, 0x1p-40, -1};
    double c[2];
    ls_error error;
    ck_assert_ok(ls_exact_matmul(LS_F64, &(ls_gemm){2, 1, 3}, a, b, c, &error), error);
    ck_assert(c[0] == -2 + 2 * 0x1p-40 && c[1] == -2 + 5 * 0x1p-40);
    ck_assert(!ls_exact_matmul(LS_F32, &(ls_gemm){2, -1, 3}, a, b, c, &error));
    ck_assert_int_eq(error.status, LS_INVALID);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_pair_of_data_kinds_matches_mpfr, 0, N_NARROW_DTYPES);
    tcase_add_loop_test(tests, a_lone_open_element_is_found, 0, N_NARROW_DTYPES);
    tcase_add_test(tests, a_sum_just_too_wide_for_f64_is_not_trusted);
    tcase_add_loop_test(tests, large_products_match_exact_dots_on_any_number_of_threads, 0, 4);
    tcase_add_loop_test(tests, empty_products_are_positive_zeros, 0, 4);
    tcase_add_test(tests, f64_multiplies_as_it_is_and_bad_sizes_are_refused);
}

#include "reference/base/error.h"
#include "reference/base/tests/suite.h"
#include "reference/number/exact_sum.h"
#include "reference/number/round.h"
#include "reference/number/tests/oracle.h"

#include <math.h>

enum { MOST_TERMS = 200, MOST_STRIDE = 3, TRIALS = 150 };

static const double one = 1;

static void check_sum_and_dot(ls_dtype dtype, const double *a, const double *b, int64_t stride,
                              int64_t count) {
    require_same(ls_round(dtype, ls_exact_sum(dtype, a, stride, count)),
                 oracle_dot(dtype, a, stride, &one, 0, count), "a sum of %d", (int)count);
    require_same(ls_round(dtype, ls_exact_dot(dtype, a, stride, b, 1, count)),
                 oracle_dot(dtype, a, stride, b, 1, count), "a dot of %d", (int)count);
}

START_TEST(sums_and_dots_match_mpfr) {
    const ls_dtype dtype = narrow_dtypes[_i % N_NARROW_DTYPES];
    const data_kind kind = _i / N_NARROW_DTYPES;
    double a[MOST_TERMS * MOST_STRIDE], b[MOST_TERMS];
    uint64_t state = (uint64_t)_i << 32;
    for (int trial = 0; trial < TRIALS; trial++) {
        const int64_t count = draw_below(&state, trial % 2 ? MOST_TERMS : 8);
        const int64_t stride = 1 + trial % MOST_STRIDE;
        draw_values(a, count * stride, dtype, kind, &state);
        draw_values(b, count, dtype, kind, &state);
        check_sum_and_dot(dtype, a, b, stride, count);
    }
}
END_TEST

/* Pairs that cancel surround the few terms that make the result, which plain f64 would lose. */
START_TEST(cancellation_leaves_the_exact_rest) {
    static const data_kind rests[] = {DENSE, POWERS, UNDERFLOWS, SUBNORMALS, WIDE};
    const ls_dtype dtype = narrow_dtypes[_i];
    double a[MOST_TERMS], b[MOST_TERMS];
    uint64_t state = 5;
    for (int trial = 0; trial < 20 * TRIALS; trial++) {
        const int64_t pairs = draw_below(&state, 20), rest = draw_below(&state, 5);
        const data_kind kind = (data_kind)draw_below(&state, SPECIALS);
        draw_values(a, pairs, dtype, kind, &state);
        draw_values(b, pairs, dtype, kind, &state);
        draw_values(a + pairs, rest, dtype, rests[trial % LS_LENGTH(rests)], &state);
        draw_values(b + pairs, rest, dtype, rests[trial % LS_LENGTH(rests)], &state);
        for (int64_t i = 0; i < pairs; i++) {
            a[pairs + rest + i] = -a[i];
            b[pairs + rest + i] = b[i];
        }
        check_sum_and_dot(dtype, a, b, 1, 2 * pairs + rest);
    }
}
END_TEST

/* One product, however far below, must break a tie: the tie to infinity too. */
START_TEST(the_smallest_term_breaks_a_tie) {
    const ls_dtype dtype = narrow_dtypes[_i];
    const double tops[] = {1, 1 + ls_ulp(dtype, 1), -1.5, ls_largest(dtype), -ls_largest(dtype)};
    for (int i = 0; i < 3 * LS_LENGTH(tops); i++) {
        const double top = tops[i / 3], half_step = copysign(ls_ulp(dtype, top) / 2, top);
        for (int exponent = -6; exponent >= ilogb(ls_ulp(dtype, 0)); exponent--) {
            const double a[] = {top, ldexp(i % 3 - 1, exponent), half_step};
            const double b[] = {1, ldexp(1, exponent), 1};
            check_sum_and_dot(dtype, a, b, 1, 3);
        }
    }
}
END_TEST

START_TEST(zeros_and_infinities_follow_the_stated_rules) {
    const double zeros[] = {-0.0, -0.0}, tiny[] = {-0x1p-24, 0x1p-24};
    const double infinities[] = {INFINITY, -INFINITY}, large[] = {65504, 65504, -65504};
    ck_assert(same_value(ls_exact_sum(LS_F16, zeros, 1, 2), 0));
    ck_assert(same_value(ls_exact_sum(LS_F16, zeros, 1, 0), 0));
    ck_assert(same_value(ls_exact_sum(LS_F16, tiny, 1, 2), 0));
    ck_assert(same_value(ls_round(LS_F16, ls_exact_dot(LS_F16, tiny, 1, tiny + 1, 1, 1)), -0.0));
    ck_assert(same_value(ls_round(LS_F16, ls_exact_sum(LS_F16, large, 1, 2)), INFINITY));
    ck_assert(same_value(ls_round(LS_F16, ls_exact_sum(LS_F16, large, 1, 3)), 65504));
    ck_assert(same_value(ls_exact_sum(LS_F16, infinities, 1, 2), NAN));
    ck_assert(same_value(ls_exact_dot(LS_F16, infinities, 1, zeros, 1, 1), NAN));
}
END_TEST

START_TEST(f64_adds_from_left_to_right) {
    const double x[] = {0x1p60, 1, -0x1p60, 2};
    ck_assert_double_eq(ls_exact_sum(LS_F64, x, 1, 4), 2);
    ck_assert_double_eq(ls_exact_sum(LS_F32, x, 1, 4), 3);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, sums_and_dots_match_mpfr, 0, N_NARROW_DTYPES * N_DATA_KINDS);
    tcase_add_loop_test(tests, cancellation_leaves_the_exact_rest, 0, N_NARROW_DTYPES);
    tcase_add_loop_test(tests, the_smallest_term_breaks_a_tie, 0, N_NARROW_DTYPES);
    tcase_add_test(tests, zeros_and_infinities_follow_the_stated_rules);
    tcase_add_test(tests, f64_adds_from_left_to_right);
}

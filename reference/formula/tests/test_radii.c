/* Radii hold what they promise, and are sharp enough to fail what is wrong. */
#include "reference/base/tests/suite.h"
#include "reference/formula/evaluate.h"
#include "reference/number/round.h"
#include "reference/number/tests/oracle.h"

#include <mpfr.h>
#include <stdlib.h>

enum { COUNT = 400, MOST_NODES = 16 };

/* A formula under construction. Its tensors are f64, and last until the test ends. */
typedef struct {
    ls_node nodes[MOST_NODES];
    int operands[MOST_NODES][3];
    ls_tensor tensors[MOST_NODES];
    int count;
} builder;

static int node(builder *b, const char *name, ls_dtype dtype, int arity, int x, int y) {
    b->operands[b->count][0] = x;
    b->operands[b->count][1] = y;
    b->nodes[b->count] = (ls_node){ls_find_primitive(name), arity, b->operands[b->count], {dtype}};
    ck_assert_ptr_nonnull(b->nodes[b->count].primitive);
    return b->count++;
}

static int input(builder *b, double *values, int64_t rows, int64_t columns) {
    const int at = node(b, "input", LS_F32, 0, 0, 0);
    b->tensors[at] = (ls_tensor){{LS_F64, 2, {rows, columns}}, values};
    b->nodes[at].tensor = &b->tensors[at];
    return at;
}

static ls_grade grade(const builder *b, int got, int want, ls_dtype dtype,
                      const ls_format *narrow) {
    const ls_claim claim = {"y", got, want, -1, {dtype}};
    ls_error error;
    ls_ruling *ruling =
        ls_judge_lowering(&(ls_lowering){b->nodes, &claim, b->count, 1, narrow}, &error);
    ck_assert_msg(ruling, "%s", error.message);
    const ls_grade found = ruling->grade;
    ls_free_rulings(ruling, 1);
    return found;
}

static double uniform(uint64_t *state) {
    return (double)draw_below(state, 1 << 24) * 0x1p-23 - 1;
}

static int mpfr_log_gamma(mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t mode) {
    return mpfr_lgamma(y, &(int){0}, x, mode);
}

static const struct {
    const char *name;
    int (*unary)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t);
    int (*binary)(mpfr_ptr, mpfr_srcptr, mpfr_srcptr, mpfr_rnd_t);
} functions[] = {
    {"neg", mpfr_neg},          {"abs", mpfr_abs},           {"floor", mpfr_rint_floor},
    {"rint", mpfr_rint},        {"sqrt", mpfr_sqrt},         {"rsqrt", mpfr_rec_sqrt},
    {"exp", mpfr_exp},          {"exp2", mpfr_exp2},         {"expm1", mpfr_expm1},
    {"log", mpfr_log},          {"log2", mpfr_log2},         {"log10", mpfr_log10},
    {"log1p", mpfr_log1p},      {"sin", mpfr_sin},           {"cos", mpfr_cos},
    {"tan", mpfr_tan},          {"asin", mpfr_asin},         {"acos", mpfr_acos},
    {"atan", mpfr_atan},        {"sinh", mpfr_sinh},         {"cosh", mpfr_cosh},
    {"tanh", mpfr_tanh},        {"asinh", mpfr_asinh},       {"acosh", mpfr_acosh},
    {"atanh", mpfr_atanh},      {"erf", mpfr_erf},           {"erfc", mpfr_erfc},
    {"lgamma", mpfr_log_gamma}, {"digamma", mpfr_digamma},   {"add", NULL, mpfr_add},
    {"sub", NULL, mpfr_sub},    {"mul", NULL, mpfr_mul},     {"div", NULL, mpfr_div},
    {"pow", NULL, mpfr_pow},    {"atan2", NULL, mpfr_atan2}, {"fmod", NULL, mpfr_fmod},
    {"max", NULL, mpfr_max},    {"min", NULL, mpfr_min},
};

/* The function in f32, correctly rounded. */
static double by_mpfr(int function, double a, double b) {
    MPFR_DECL_INIT(x, 53);
    MPFR_DECL_INIT(y, 53);
    MPFR_DECL_INIT(result, 24);
    mpfr_set_d(x, a, MPFR_RNDN);
    mpfr_set_d(y, b, MPFR_RNDN);
    if (functions[function].unary)
        functions[function].unary(result, x, MPFR_RNDN);
    else
        functions[function].binary(result, x, y, MPFR_RNDN);
    return (float)mpfr_get_d(result, MPFR_RNDN);
}

START_TEST(a_ball_holds_the_function_of_every_point_in_its_operands) {
    double middle[2][COUNT], radius[2][COUNT], got[COUNT];
    uint64_t state = (uint64_t)_i;
    for (int i = 0; i < COUNT; i++) {
        double point[2];
        do {
            for (int side = 0; side < 2; side++) {
                middle[side][i] = 4 * uniform(&state);
                radius[side][i] = ldexp(fabs(uniform(&state)), -(int)draw_below(&state, 20));
                point[side] = middle[side][i] + radius[side][i] * uniform(&state);
            }
            got[i] = by_mpfr(_i, point[0], point[1]);
        } while (isnan(got[i]));
    }
    builder b = {0};
    int operands[2];
    for (int side = 0; side < 2; side++) {
        const int x = input(&b, middle[side], 1, COUNT), r = input(&b, radius[side], 1, COUNT);
        operands[side] = node(&b, "widen", LS_I64, 2, x, r);
    }
    const int want =
        node(&b, functions[_i].name, LS_F32, functions[_i].unary ? 1 : 2, operands[0], operands[1]);
    ck_assert_msg(grade(&b, input(&b, got, 1, COUNT), want, LS_F32, NULL) != LS_WRONG, "%s",
                  functions[_i].name);
    mpfr_free_cache();
}
END_TEST

START_TEST(a_function_of_exact_numbers_is_right_until_it_is_moved) {
    double x[2][COUNT], got[COUNT];
    uint64_t state = (uint64_t)_i;
    for (int i = 0; i < COUNT; i++) {
        x[0][i] = 4 * uniform(&state);
        x[1][i] = 4 * uniform(&state);
        got[i] = by_mpfr(_i, x[0][i], x[1][i]);
    }
    builder b = {0};
    const int first = input(&b, x[0], 1, COUNT), second = input(&b, x[1], 1, COUNT);
    const int want =
        node(&b, functions[_i].name, LS_F32, functions[_i].unary ? 1 : 2, first, second);
    const int result = input(&b, got, 1, COUNT);
    ck_assert_msg(grade(&b, result, want, LS_F32, NULL) == LS_RIGHT, "%s", functions[_i].name);
    for (int i = 0; i < COUNT; i++)
        got[i] = (float)(got[i] * (1 + 0x1p-18));
    ck_assert_msg(grade(&b, result, want, LS_F32, NULL) == LS_WRONG, "%s", functions[_i].name);
    mpfr_free_cache();
}
END_TEST

/* In `lanes` running sums, each rounded to `dtype` as it goes, and then joined likewise. */
static double add_in_lanes(ls_dtype dtype, const double *x, int64_t count, int lanes) {
    double total = 0;
    for (int lane = 0; lane < lanes; lane++) {
        double sum = 0;
        for (int64_t i = lane; i < count; i += lanes)
            sum = ls_round(dtype, sum + x[i]);
        total = ls_round(dtype, total + sum);
    }
    return total;
}

/* The grade of `got` as the sum of the terms, by a reduction and by a product with ones. */
static ls_grade grade_sum(double *terms, int64_t count, double got, bool by_product,
                          ls_dtype dtype) {
    ls_auto_free double *ones = malloc((size_t)count * sizeof *ones);
    for (int64_t i = 0; i < count; i++)
        ones[i] = 1;
    builder b = {0};
    const int x = input(&b, terms, 1, count), right = input(&b, ones, count, 1);
    const int want =
        by_product ? node(&b, "matmul", LS_F32, 2, x, right) : node(&b, "sum", LS_F32, 1, x, 0);
    return grade(&b, input(&b, &got, 1, 1), want, dtype, &(ls_format){dtype});
}

START_TEST(a_sum_may_take_any_order_but_may_not_drop_terms) {
    static const int64_t counts[] = {2, 33, 300, 4000};
    const int64_t count = counts[_i % 4];
    const int kind = _i / 4;
    ls_auto_free double *x = malloc((size_t)count * sizeof *x);
    uint64_t state = (uint64_t)_i;
    for (int64_t i = 0; i < count; i++) {
        const double signs[] = {1, i % 2 ? 1 : -0.5, i < count / 2 ? 1 : -0.5};
        x[i] = (float)(kind < 3 ? signs[kind] * (2 + uniform(&state)) : 0.1);
    }
    for (int by_product = 0; by_product < 2; by_product++) {
        for (int lanes = 1; lanes <= 64; lanes *= 4)
            ck_assert_int_eq(
                grade_sum(x, count, add_in_lanes(LS_F32, x, count, lanes), by_product, LS_F32),
                LS_RIGHT);
        const double short_of_it = add_in_lanes(LS_F32, x, count - 1 - count / 100 * 2, 1);
        ck_assert_int_eq(grade_sum(x, count, short_of_it, by_product, LS_F32), LS_WRONG);
    }
}
END_TEST

START_TEST(narrow_partial_sums_are_imprecise_and_a_sum_that_stalls_is_wrong) {
    double few[] = {1024, 3, 3, 3, 3}; /* bf16's numbers are 8 apart there, so each 3 is lost */
    ck_assert_int_eq(grade_sum(few, 5, 1040, _i, LS_BF16), LS_RIGHT);
    ck_assert_int_eq(grade_sum(few, 5, add_in_lanes(LS_BF16, few, 5, 1), _i, LS_BF16),
                     LS_IMPRECISE);
    double ones[300];
    for (int i = 0; i < LS_LENGTH(ones); i++)
        ones[i] = 1;
    ck_assert_int_eq(grade_sum(ones, 300, add_in_lanes(LS_BF16, ones, 300, 1), _i, LS_BF16),
                     LS_WRONG);
}
END_TEST

START_TEST(what_is_not_finite_has_its_own_rules) {
    static const struct {
        const char *name;
        double a, b, got;
        ls_grade due;
    } rows[] = {
        {"max", NAN, 0, NAN, LS_RIGHT},
        {"max", NAN, 0, 0, LS_WRONG}, /* an input's NaN is lost */
        {"mul", INFINITY, 0, NAN, LS_RIGHT},
        {"mul", INFINITY, 0, 0, LS_INCONCLUSIVE}, /* the formula made it */
        {"add", -INFINITY, 1, -INFINITY, LS_RIGHT},
        {"add", -INFINITY, 1, NAN, LS_WRONG},
        {"add", 1, 1, INFINITY, LS_WRONG},
        {"mul", 0x1p100, 0x1p100, 1, LS_INCONCLUSIVE}, /* f32 overflows */
        {"sub", 1, 1, 0x1p-100, LS_WRONG},
    };
    double a = rows[_i].a, c = rows[_i].b, got = rows[_i].got;
    builder b = {0};
    const int first = input(&b, &a, 1, 1), second = input(&b, &c, 1, 1);
    const int want = node(&b, rows[_i].name, LS_F32, 2, first, second);
    ck_assert_int_eq(grade(&b, input(&b, &got, 1, 1), want, LS_F32, NULL), rows[_i].due);
}
END_TEST

START_TEST(a_radius_that_rivals_the_result_passes_nothing) {
    double x[] = {1e9, 1, -1e9}, got = 1;
    ck_assert_int_eq(grade_sum(x, 3, got, _i, LS_F32), LS_INCONCLUSIVE);
}
END_TEST

START_TEST(a_malformed_formula_is_refused) {
    double x[6] = {0};
    builder b = {0};
    const int row = input(&b, x, 1, 6), table = input(&b, x, 2, 3);
    const int want = _i == 0   ? node(&b, "add", LS_F32, 2, row, table)
                     : _i == 1 ? node(&b, "matmul", LS_F32, 2, row, table)
                     : _i == 2 ? node(&b, "neg", LS_F32, 1, MOST_NODES, 0)
                     : _i == 3 ? node(&b, "add", LS_F32, 1, row, 0)
                               : node(&b, "view", LS_F32, 1, row, 0);
    b.nodes[want].view = (ls_strided){{2, {1, 6}}, {0, 1}, 1};
    b.nodes[want].has_strides = true;
    ls_error error;
    const ls_claim claim = {"y", row, want, -1, {LS_F32}};
    ck_assert_ptr_null(ls_judge_lowering(&(ls_lowering){b.nodes, &claim, b.count, 1}, &error));
    ck_assert_int_eq(error.status, LS_INVALID);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_ball_holds_the_function_of_every_point_in_its_operands, 0,
                        LS_LENGTH(functions));
    tcase_add_loop_test(tests, a_function_of_exact_numbers_is_right_until_it_is_moved, 0,
                        LS_LENGTH(functions));
    tcase_add_loop_test(tests, a_sum_may_take_any_order_but_may_not_drop_terms, 0, 16);
    tcase_add_loop_test(tests, narrow_partial_sums_are_imprecise_and_a_sum_that_stalls_is_wrong, 0,
                        2);
    tcase_add_loop_test(tests, what_is_not_finite_has_its_own_rules, 0, 9);
    tcase_add_loop_test(tests, a_radius_that_rivals_the_result_passes_nothing, 0, 2);
    tcase_add_loop_test(tests, a_malformed_formula_is_refused, 0, 5);
}

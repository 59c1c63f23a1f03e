#include "reference/base/error.h"
#include "reference/base/tests/suite.h"
#include "reference/number/format.h"
#include "reference/number/round.h"
#include "reference/number/tests/oracle.h"
#include "reference/number/vector.h"

#include <float.h>
#include <math.h>

enum { CODES = 1 << 16, SIGN = 1 << 15, BATCH = 1000 };

static const struct {
    ls_dtype dtype;
    int fraction_bits, bias, infinity, nan;
} halves[] = {{LS_F16, 10, 15, 0x7c00, 0x7e00}, {LS_BF16, 7, 127, 0x7f80, 0x7fc0}};

/* IEEE 754's formula. It takes infinity's code to the power of two after the largest number. */
static double size_of_code(int half, int code) {
    const int bits = halves[half].fraction_bits, exponent = code >> bits;
    const int significand = code % (1 << bits) + (exponent > 0 ? 1 << bits : 0);
    return ldexp(significand, (exponent > 0 ? exponent : 1) - halves[half].bias - bits);
}

static double value_of_code(int half, int code) {
    const int size = code % SIGN, infinity = halves[half].infinity;
    const double value = size > infinity    ? NAN
                         : size == infinity ? INFINITY
                                            : size_of_code(half, size);
    return code >= SIGN ? -value : value;
}

START_TEST(every_16_bit_code_decodes_and_encodes_back) {
    static uint16_t codes[CODES], again[CODES];
    static double values[CODES];
    for (int code = 0; code < CODES; code++)
        codes[code] = (uint16_t)code;
    ls_decode(values, codes, halves[_i].dtype, CODES);
    ls_encode(again, halves[_i].dtype, values, CODES);
    for (int code = 0; code < CODES; code++) {
        require_same(values[code], value_of_code(_i, code), "decoding %#x", code);
        require_same(again[code], isnan(values[code]) ? halves[_i].nan : code, "code %#x", code);
        require_same(ls_round(halves[_i].dtype, values[code]), values[code], "code %#x", code);
    }
}
END_TEST

/* The neighbours are one f64 step away, so rounding through f32 would get them wrong. */
START_TEST(every_midpoint_goes_to_even_and_its_neighbours_to_the_nearer) {
    static double inputs[3 * CODES];
    static uint16_t wanted[3 * CODES], codes[3 * CODES];
    const ls_dtype dtype = halves[_i].dtype;
    int count = 0;
    for (int code = 0; code < halves[_i].infinity; code++) {
        const double middle = (size_of_code(_i, code) + size_of_code(_i, code + 1)) / 2;
        const double sizes[] = {nextafter(middle, 0), middle, nextafter(middle, INFINITY)};
        const int nearest[] = {code, code + code % 2, code + 1};
        for (int i = 0; i < 6; i++, count++) {
            inputs[count] = i < 3 ? sizes[i] : -sizes[i - 3];
            wanted[count] = (uint16_t)(i < 3 ? nearest[i] : SIGN + nearest[i - 3]);
        }
    }
    ls_encode(codes, dtype, inputs, count);
    for (int i = 0; i < count; i++) {
        require_same(codes[i], wanted[i], "encoding %a", inputs[i]);
        require_same(ls_round(dtype, inputs[i]), value_of_code(_i, wanted[i]), "%a", inputs[i]);
    }
}
END_TEST

START_TEST(doubles_of_every_exponent_round_as_in_mpfr) {
    const ls_dtype dtype = narrow_dtypes[_i];
    enum { COUNT = 2048 * 8 };
    static double inputs[COUNT], decoded[COUNT];
    static float encoded[COUNT];
    uint64_t state = 1;
    for (int i = 0; i < COUNT; i++) {
        const int64_t fraction = i % 4 == 0 ? 0 : draw_below(&state, INT64_C(1) << 52);
        inputs[i] = copysign(ls_from_bits((int64_t)(i / 8) << 52 | fraction), i % 8 < 4 ? 1 : -1);
    }
    ls_encode(encoded, dtype, inputs, COUNT);
    ls_decode(decoded, encoded, dtype, COUNT);
    for (int i = 0; i < COUNT; i++) {
        const double want = oracle_round(dtype, inputs[i], TO_NEAREST);
        require_same(ls_round(dtype, inputs[i]), want, "rounding %a", inputs[i]);
        require_same(decoded[i], want, "encoding %a", inputs[i]);
    }
}
END_TEST

START_TEST(every_nan_gets_the_same_bits) {
    const double nans[] = {NAN, -NAN, ls_from_bits(INT64_C(0x7ff0000000000001)), ls_from_bits(-1)};
    uint32_t singles[LS_LENGTH(nans)];
    uint64_t doubles[LS_LENGTH(nans)];
    ls_encode(singles, LS_F32, nans, LS_LENGTH(nans));
    ls_encode(doubles, LS_F64, nans, LS_LENGTH(nans));
    for (int i = 0; i < LS_LENGTH(nans); i++) {
        ck_assert_uint_eq(singles[i], 0x7fc00000);
        ck_assert_uint_eq(doubles[i], UINT64_C(0x7ff8000000000000));
    }
}
END_TEST

START_TEST(nans_keep_their_sign_and_payload_when_copied) {
    const uint32_t singles[] = {0x7fffffff, 0xffc00000, 0x7f800001, 0xffa50000, 0x7f800000, 1};
    const uint16_t as_bf16[] = {0x7fff, 0xffc0, 0x7fc0, 0xffa5, 0x7f80, 0};
    enum { COUNT = LS_LENGTH(singles) };
    double wide[COUNT];
    uint32_t again[COUNT];
    uint16_t narrow[COUNT];
    ls_decode(wide, singles, LS_F32, COUNT);
    ls_copy_nans(wide, LS_F64, singles, LS_F32, COUNT);
    ls_encode(again, LS_F32, wide, COUNT);
    ls_copy_nans(again, LS_F32, wide, LS_F64, COUNT);
    ck_assert_mem_eq(again, singles, sizeof singles);
    ls_encode(narrow, LS_BF16, wide, COUNT);
    ls_copy_nans(narrow, LS_BF16, wide, LS_F64, COUNT);
    ck_assert_mem_eq(narrow, as_bf16, sizeof as_bf16);
}
END_TEST

/* E4M3, as the Open Compute Project defines it: 448 is the largest number, and 480 would follow. */
START_TEST(a_format_without_infinity_saturates) {
    const ls_format e4m3 = {.precision = 4, .min_exponent = -6, .max_exponent = 8};
    const double pairs[][2] = {
        {448, 448},        {464, 448},        {464.001, 448}, {-300, -288},        {1e9, 448},
        {-INFINITY, -448}, {NAN, NAN},        {0x1p-10, 0},   {0x1.1p-10, 0x1p-9}, {1.0625, 1},
        {1.1875, 1.25},    {0x3p-10, 0x1p-8}, {-0.0, -0.0}};
    for (int i = 0; i < LS_LENGTH(pairs); i++)
        require_same(ls_round_to(e4m3, pairs[i][0]), pairs[i][1], "%a", pairs[i][0]);
}
END_TEST

START_TEST(integers_round_and_saturate) {
    const double inputs[] = {-0.0, 1, 2.5, 3.5, -7, 300, 0x1p53, -INFINITY, NAN, -NAN};
    const double longs[] = {0, 1, 2, 4, -7, 300, 0x1p53, -0x1p63, 0, 0};
    const double bytes[] = {0, 1, 2, 4, 0, 255, 255, 0, 0, 0};
    const ls_dtype dtype = _i ? LS_U8 : LS_I64;
    int64_t encoded[LS_LENGTH(inputs)];
    double decoded[LS_LENGTH(inputs)];
    ls_encode(encoded, dtype, inputs, LS_LENGTH(inputs));
    ls_decode(decoded, encoded, dtype, LS_LENGTH(inputs));
    for (int i = 0; i < LS_LENGTH(inputs); i++) {
        require_same(decoded[i], _i ? bytes[i] : longs[i], "encoding %a", inputs[i]);
        require_same(ls_round(dtype, inputs[i]), decoded[i], "rounding %a", inputs[i]);
    }
}
END_TEST

START_TEST(stochastic_rounding_picks_a_neighbour_without_bias) {
    const ls_dtype dtype = narrow_dtypes[_i];
    const double almost_one = nextafter(1, 0);
    double values[BATCH];
    uint64_t state = 2;
    draw_values(values, BATCH, dtype, WIDE, &state);
    for (int i = 0; i < BATCH; i++) {
        require_same(ls_round_stochastic(dtype, values[i], 0), values[i], "value %d", i);
        require_same(ls_round_stochastic(dtype, values[i], almost_one), values[i], "value %d", i);

        const double x = values[i] * 0.37;
        const double below = oracle_round(dtype, x, DOWNWARD),
                     above = oracle_round(dtype, x, UPWARD);
        require_same(ls_round_stochastic(dtype, x, 0), below, "%a", x);
        require_same(ls_round_stochastic(dtype, x, almost_one), above, "%a", x);
        double sum = 0;
        for (int step = 0; step < 256; step++)
            sum += ls_round_stochastic(dtype, x, step / 256.0);
        ck_assert_double_le(fabs(sum / 256 - x), (above - below) / 256);
    }
}
END_TEST

START_TEST(stochastic_rounding_overflows_and_keeps_special_values) {
    ck_assert(same_value(ls_round_stochastic(LS_F16, 65512, 0.7), 65504));
    ck_assert(same_value(ls_round_stochastic(LS_F16, 65512, 0.75), INFINITY));
    ck_assert(same_value(ls_round_stochastic(LS_F16, -65512, 0.2), -INFINITY));
    ck_assert(same_value(ls_round_stochastic(LS_BF16, DBL_MAX, 0), INFINITY));
    ck_assert(same_value(ls_round_stochastic(LS_F32, -INFINITY, 0.5), -INFINITY));
    ck_assert(same_value(ls_round_stochastic(LS_F32, NAN, 0.5), NAN));
    ck_assert(same_value(ls_round_stochastic(LS_F16, -0.0, 0.5), -0.0));
    ck_assert(same_value(ls_round_stochastic(LS_F64, 0.1, 0.99), 0.1));
}
END_TEST

START_TEST(the_facts_of_each_type_are_the_published_ones) {
    ck_assert(ls_largest(LS_F64) == DBL_MAX && ls_smallest_normal(LS_F64) == DBL_MIN);
    ck_assert(ls_largest(LS_F32) == FLT_MAX && ls_smallest_normal(LS_F32) == FLT_MIN);
    ck_assert(ls_largest(LS_F16) == 65504 && ls_smallest_normal(LS_F16) == 0x1p-14);
    ck_assert(ls_largest(LS_BF16) == 0x1.fep127 && ls_smallest_normal(LS_BF16) == FLT_MIN);
    ck_assert(ls_ulp(LS_F64, 1) == DBL_EPSILON && ls_ulp(LS_F64, 0) == DBL_TRUE_MIN);
    ck_assert(ls_ulp(LS_F32, -1.5) == FLT_EPSILON && ls_ulp(LS_F32, 0) == FLT_TRUE_MIN);
    ck_assert(ls_ulp(LS_F16, 2047.9) == 1 && ls_ulp(LS_F16, 2048) == 2);
    ck_assert(ls_ulp(LS_F16, INFINITY) == 32 && ls_unit_roundoff(LS_BF16) == 0x1p-8);
}
END_TEST

START_TEST(names_parse_in_any_case) {
    ls_dtype dtype = LS_F64;
    for (ls_dtype each = 0; (int)each < LS_DTYPES; each++)
        ck_assert(ls_dtype_parse(ls_dtype_name(each), &dtype) && dtype == each);
    ck_assert(ls_dtype_parse("FP16", &dtype) && dtype == LS_F16);
    ck_assert(ls_dtype_parse("BFloat16", &dtype) && dtype == LS_BF16);
    ck_assert(!ls_dtype_parse("f8", &dtype) && !ls_dtype_parse("", &dtype));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_16_bit_code_decodes_and_encodes_back, 0, 2);
    tcase_add_loop_test(tests, every_midpoint_goes_to_even_and_its_neighbours_to_the_nearer, 0, 2);
    tcase_add_loop_test(tests, doubles_of_every_exponent_round_as_in_mpfr, 0, N_NARROW_DTYPES);
    tcase_add_test(tests, every_nan_gets_the_same_bits);
    tcase_add_test(tests, nans_keep_their_sign_and_payload_when_copied);
    tcase_add_test(tests, a_format_without_infinity_saturates);
    tcase_add_loop_test(tests, integers_round_and_saturate, 0, 2);
    tcase_add_loop_test(tests, stochastic_rounding_picks_a_neighbour_without_bias, 0,
                        N_NARROW_DTYPES);
    tcase_add_test(tests, stochastic_rounding_overflows_and_keeps_special_values);
    tcase_add_test(tests, the_facts_of_each_type_are_the_published_ones);
    tcase_add_test(tests, names_parse_in_any_case);
}

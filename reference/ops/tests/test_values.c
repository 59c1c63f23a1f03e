/* The kernels' values, against MPFR and against small calls worked out from the formulas. */
#include "reference/number/functions.h"
#include "reference/number/round.h"
#include "reference/ops/rules.h"
#include "reference/ops/tests/trial.h"

#include <math.h>
#include <mpfr.h>
#include <string.h>

typedef int oracle(mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t rounding);

static int sigmoid(mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t rounding) {
    mpfr_neg(y, x, rounding);
    mpfr_exp(y, y, rounding);
    mpfr_add_ui(y, y, 1, rounding);
    return mpfr_ui_div(y, 1, y, rounding);
}

/* y = x * (1 + y) / 2 */
static int gate(mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t rounding) {
    mpfr_add_ui(y, y, 1, rounding);
    mpfr_mul(y, y, x, rounding);
    return mpfr_div_ui(y, y, 2, rounding);
}

static int gelu_by_erf(mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t rounding) {
    mpfr_sqrt_ui(y, 2, rounding);
    mpfr_div(y, x, y, rounding);
    mpfr_erf(y, y, rounding);
    return gate(y, x, rounding);
}

static int gelu_by_tanh(mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t rounding) {
    MPFR_DECL_INIT(root, 256);
    mpfr_const_pi(root, rounding);
    mpfr_ui_div(root, 2, root, rounding);
    mpfr_sqrt(root, root, rounding);
    mpfr_pow_ui(y, x, 3, rounding);
    mpfr_mul_ui(y, y, 44715, rounding);
    mpfr_div_ui(y, y, 1000000, rounding);
    mpfr_add(y, y, x, rounding);
    mpfr_mul(y, y, root, rounding);
    mpfr_tanh(y, y, rounding);
    return gate(y, x, rounding);
}

static const struct {
    const char *op;
    oracle *exact;
    int approximate;
} functions[] = {
    {"sqrt", mpfr_sqrt},   {"rsqrt", mpfr_rec_sqrt},  {"exp", mpfr_exp},   {"log", mpfr_log},
    {"sin", mpfr_sin},     {"cos", mpfr_cos},         {"tanh", mpfr_tanh}, {"sigmoid", sigmoid},
    {"gelu", gelu_by_erf}, {"gelu", gelu_by_tanh, 1},
};

/* Every 19th finite f16 number, as an f32: all binades, both signs. */
START_TEST(functions_match_mpfr) {
    enum { STEP = 19, COUNT = 2 * (0x7bff / STEP) };
    ls_arena arena = {0};
    trial call =
        TRIAL(&arena, functions[_i].op, (ls_args){.attrs.ints = {functions[_i].approximate}},
              {LS_TYPE(LS_F32, COUNT)});
    for (int i = 0; i < COUNT; i++) {
        uint16_t code = (uint16_t)((i / 2 + 1) * STEP | i % 2 << 15);
        ls_tensor_set(call.inputs, i, ls_tensor_get(&(ls_tensor){{LS_F16}, &code}, 0));
    }
    evaluate(&call, LS_NEAREST, NULL, 0);
    MPFR_DECL_INIT(x, 53);
    MPFR_DECL_INIT(y, 256);
    for (int i = 0; i < COUNT; i++) {
        mpfr_set_d(x, ls_tensor_get(call.inputs, i), MPFR_RNDN);
        functions[_i].exact(y, x, MPFR_RNDN);
        double got = ls_tensor_get(call.outputs, i), want = mpfr_get_d(y, MPFR_RNDN);
        /* The kernels work in f64, so within a few of its ULPs of a tie either side is right. */
        if (got != (float)(want * (1 - 0x1p-50)) && got != (float)(want * (1 + 0x1p-50)) &&
            !(isnan(got) && isnan(want)))
            ck_abort_msg("%s(%a) is %a, not %a", functions[_i].op, ls_tensor_get(call.inputs, i),
                         got, want);
    }
    mpfr_free_cache();
    ls_arena_free(&arena);
}
END_TEST

START_TEST(every_vector_width_gives_the_same_bits) {
    static void (*const all[])(double *, const double *, int64_t) = {ls_exp, ls_log, ls_tanh,
                                                                     ls_erfc};
    enum { COUNT = 4000 };
    static double x[COUNT], y[3][COUNT];
    for (int i = 0; i < COUNT; i++)
        x[i] = (all[_i] == ls_log || i % 2 ? 1 : -1) * pow(1.004, i - 2500);
    for (int width = 0; width < 3; width++)
        for (int i = 0, step = width == 0 ? 1 : 4 * width; i < COUNT; i += step)
            all[_i](y[width] + i, x + i, step);
    ck_assert_mem_eq(y[0], y[1], sizeof y[0]);
    ck_assert_mem_eq(y[0], y[2], sizeof y[0]);
}
END_TEST

typedef struct {
    ls_type type;
    double values[8];
} literal;

#define SCALAR(dtype, value)                                                                       \
    {                                                                                              \
        {dtype}, {                                                                                 \
            value                                                                                  \
        }                                                                                          \
    }
#define LIST(dtype, ...)                                                                           \
    {                                                                                              \
        {dtype, 1, {LS_COUNT_OF(double, __VA_ARGS__)}}, {                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define MATRIX(dtype, rows, columns, ...)                                                          \
    {                                                                                              \
        {dtype, 2, {rows, columns}}, {                                                             \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define LN2 0.69314718055994530942
#define ADAM_INPUTS(skip)                                                                          \
    LIST(LS_F64, 8), LIST(LS_F64, 4), SCALAR(LS_F64, 0.25), SCALAR(LS_F32, skip), LIST(LS_F64, 2), \
        LIST(LS_F64, 16), SCALAR(LS_F64, 0.5), SCALAR(LS_F64, 0.75)
#define SCALER(scale, good, bad) SCALAR(LS_F32, scale), SCALAR(LS_I64, good), SCALAR(LS_I64, bad)

/* Tensors: the inputs, then the outputs. */
static const struct {
    const char *op;
    ls_args args;
    literal tensors[13];
} worked[] = {
    // clang-format off
    {"cast", {.result = {LS_F16}}, {LIST(LS_F64, 1 + 0x1p-11 + 0x1p-40, 65520, -0x1p-25),
                                    LIST(LS_F16, 1 + 0x1p-10, INFINITY, -0.0)}},
    {"sub", {.name = NULL}, {MATRIX(LS_F32, 2, 1, 10, 20), LIST(LS_F32, 1, 2, 10),
                             MATRIX(LS_F32, 2, 3, 9, 8, 0, 19, 18, 10)}},
    {"relu", {.name = NULL}, {LIST(LS_F32, -1, -0.0, NAN, 2), LIST(LS_F32, 0, 0, NAN, 2)}},
    {"matmul", {{{1, 0}}}, {MATRIX(LS_F32, 3, 1, 0x1p60, 1, -0x1p60),
                            MATRIX(LS_F32, 3, 2, 1, 0, 5, 7, 1, 0), MATRIX(LS_F32, 1, 2, 5, 7)}},
    {"sum", {{{0, 1}}}, {MATRIX(LS_F32, 3, 2, 0x1p90, 1, 3, 2, -0x1p90, 4), LIST(LS_F32, 3, 7)}},
    {"mean", {{{1, 2, 1}, {4}}}, {MATRIX(LS_F16, 2, 2, 60000, 60000, 1, 2),
                                  MATRIX(LS_F16, 2, 1, 30000, 0.75)}},
    {"softmax", {.name = NULL}, {LIST(LS_F64, 0, LN2, -INFINITY, 0),
                                 LIST(LS_F64, 0.25, 0.5, 0, 0.25)}},
    {"logsumexp", {.name = NULL}, {MATRIX(LS_F16, 2, 2, 1000, 1000, -INFINITY, -INFINITY),
                                   MATRIX(LS_F32, 2, 1, 1000 + LN2, -INFINITY)}},
    {"cross_entropy", {{{4}}}, {MATRIX(LS_F64, 2, 3, 0, LN2, 0, 1, 2, 3), LIST(LS_I64, 6, 7),
                                LIST(LS_F64, 2 * LN2, 0)}},
    {"layer_norm", {{.reals = {7}}}, {LIST(LS_F32, 1, 7), LIST(LS_F32, 4, 8), LIST(LS_F32, 1, 2),
                                      LIST(LS_F32, -2, 8)}},
    {"embedding", {{{1}}}, {MATRIX(LS_F32, 2, 2, 1, 2, 3, 4), LIST(LS_I64, 2, 0, 1, 3),
                            MATRIX(LS_F32, 4, 2, 3, 4, 0, 0, 1, 2, 0, 0)}},
    {"mse", {{.reals = {5}}}, {LIST(LS_F32, 4, 0), LIST(LS_F32, 1, 4), SCALAR(LS_F32, 5)}},
    {"weighted_mean", {.name = NULL}, {LIST(LS_F32, 4, 9), LIST(LS_F32, 3, 0), SCALAR(LS_F32, 6),
                                       SCALAR(LS_F32, 2)}},
    /* Philox4x32-10 of zeros is 6627e8d5 e169c58d bc57ac4c 9b00dbd8: .40, .88, .74 and .61. */
    {"dropout", {{{0, 0, 1}, {0.375}}}, {LIST(LS_F64, 5, 5, 5, 10), SCALAR(LS_I64, 0),
                                         LIST(LS_F64, 8, 0, 0, 16), LIST(LS_U8, 1, 0, 0, 1),
                                         SCALAR(LS_I64, 1)}},
    {"transpose", {{{1, 0}}}, {MATRIX(LS_U8, 2, 3, 1, 1, 0, 0, 1, 0),
                               MATRIX(LS_U8, 3, 2, 1, 0, 1, 1, 0, 0)}},
    {"slice", {{{1, 1, 3}}}, {MATRIX(LS_I64, 2, 3, 1, 2, 3, 4, 5, 6),
                              MATRIX(LS_I64, 2, 2, 2, 3, 5, 6)}},
    {"pad", {{{1, 1, 3}}}, {MATRIX(LS_F16, 2, 1, 1, 2), MATRIX(LS_F16, 2, 3, 0, 1, 0, 0, 2, 0)}},
    {"unscale", {.name = NULL}, {LIST(LS_F16, 3, 40000), SCALAR(LS_F32, 0.5), SCALAR(LS_F32, 0),
                                 LIST(LS_F16, 6, INFINITY), SCALAR(LS_F32, 1)}},
    {"squared_norm", {.name = NULL}, {LIST(LS_F16, 0x5p-15, 0x5p-15, 0x5p-15), SCALAR(LS_F16, 0)}},
    {"clip_factor", {{.reals = {2, 1}}}, {SCALAR(LS_F32, 49), SCALAR(LS_F32, 0.25)}},
    {"clip_factor", {{.reals = {2, 0}}}, {SCALAR(LS_F32, NAN), SCALAR(LS_F32, NAN)}},
    {"schedule", {.name = NULL}, {LIST(LS_F32, 3, 2), SCALAR(LS_I64, 5), SCALAR(LS_F32, 0),
                                  SCALAR(LS_F32, 2), SCALAR(LS_I64, 6)}},
    {"update_scale", {{{3, 2}, {2, 0.5, 1}}}, {SCALER(8, 2, 1), SCALAR(LS_F32, 0),
                                               SCALER(16, 0, 0)}},
    {"update_scale", {{{3, 2}, {2, 0.5, 1}}}, {SCALER(1.5, 2, 1), SCALAR(LS_F32, 1),
                                               SCALER(1, 0, 0)}},
    {"sgd", {{{1}, {0.5}}, {LS_BF16}}, {LIST(LS_F32, 1028), LIST(LS_F16, 2), SCALAR(LS_F32, 0.25),
                                        SCALAR(LS_F32, 0), LIST(LS_F32, 899), LIST(LS_BF16, 900)}},
    {"momentum", {{.reals = {0, 0.5}}}, {LIST(LS_F16, 8), LIST(LS_F16, 4), SCALAR(LS_F32, 0.25),
                                         SCALAR(LS_F32, 0), LIST(LS_F32, 2), LIST(LS_F16, 6.75),
                                         LIST(LS_F32, 5)}},
    /* m = 3, v = 16, d = 4 / 0.5 + 2; w = 8 * (1 - 0.25 * 0.5) - 3 / 10 * 0.25 / 0.5. */
    {"adamw", {{.reals = {0.5, 0.5, 0.75, 2}}}, {ADAM_INPUTS(0), LIST(LS_F64, 6.85),
        LIST(LS_F64, 3), LIST(LS_F64, 16), SCALAR(LS_F64, 0.25), SCALAR(LS_F64, 0.5625)}},
    /* g = 4 + 8 * 1.75, m = 10, v = 16 * 0.75 + 324 * 0.25 = 93; w = 8 - 5 / (2 * sqrt(93) + 2). */
    {"adam", {{.reals = {1.75, 0.5, 0.75, 2}}}, {ADAM_INPUTS(0),
        LIST(LS_F64, 8 - 5 / (2 * 9.6436507609929550 + 2)), LIST(LS_F64, 10), LIST(LS_F64, 93),
        SCALAR(LS_F64, 0.25), SCALAR(LS_F64, 0.5625)}},
    {"adam", {{.reals = {1.75, 0.5, 0.75, 2}}}, {ADAM_INPUTS(1), LIST(LS_F64, 8), LIST(LS_F64, 2),
        LIST(LS_F64, 16), SCALAR(LS_F64, 0.5), SCALAR(LS_F64, 0.75)}},
    // clang-format on
};

START_TEST(small_calls_give_what_their_formulas_say) {
    ls_arena arena = {0};
    const ls_op_def *def = ls_find_op(worked[_i].op);
    const literal *tensors = worked[_i].tensors;
    ls_sample_input inputs[LS_MAX_SAMPLE_INPUTS];
    for (int i = 0; i < def->min_inputs; i++)
        inputs[i] = (ls_sample_input){tensors[i].type};
    ls_sample *sample = new_sample(def->name, worked[_i].args, inputs, def->min_inputs, &arena);
    trial call = new_trial(def, sample, 0, false, &arena);
    for (int i = 0; i < call.n_inputs; i++)
        ls_encode(call.inputs[i].data, inputs[i].type.dtype, tensors[i].values,
                  ls_elements(&inputs[i].type));
    evaluate(&call, LS_NEAREST, NULL, 0);
    for (int output = 0; output < call.n_outputs; output++) {
        const literal *expected = &tensors[call.n_inputs + output];
        ck_assert(ls_same_type(&call.outputs[output].type, &expected->type));
        for (int64_t i = 0; i < ls_elements(&expected->type); i++) {
            double got = ls_tensor_get(&call.outputs[output], i);
            double want = ls_round(expected->type.dtype, expected->values[i]);
            bool is_near = got == want || fabs(got / want - 1) < 0x1p-50;
            ck_assert_msg(isnan(want) ? isnan(got) : is_near && !signbit(got) == !signbit(want),
                          "%s: output %d has %.17g, not %.17g", def->name, output, got, want);
        }
    }
    ls_arena_free(&arena);
}
END_TEST

START_TEST(wide_integers_are_copied_exactly_and_rounded_once) {
    ls_arena arena = {0};
    const int64_t past_a_tie = (INT64_C(1) << 60) + (INT64_C(1) << 36) + 1;
    ls_sample_input x = {LS_TYPE(LS_I64, 1)};
    trial cast = TRIAL(&arena, "cast", (ls_args){.result.dtype = LS_F32}, x);
    trial concat = TRIAL(&arena, "concat", NO_ARGS, x, x);
    *(int64_t *)cast.inputs[0].data = *(int64_t *)concat.inputs[1].data = past_a_tie;
    evaluate(&cast, LS_NEAREST, NULL, 0);
    evaluate(&concat, LS_NEAREST, NULL, 0);
    ck_assert(ls_tensor_get(cast.outputs, 0) == 0x1p60 + 0x1p37);
    ck_assert_int_eq(((int64_t *)concat.outputs[0].data)[1], past_a_tie);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, functions_match_mpfr, 0, LS_LENGTH(functions));
    tcase_add_loop_test(tests, every_vector_width_gives_the_same_bits, 0, 4);
    tcase_add_loop_test(tests, small_calls_give_what_their_formulas_say, 0, LS_LENGTH(worked));
    tcase_add_test(tests, wide_integers_are_copied_exactly_and_rounded_once);
}

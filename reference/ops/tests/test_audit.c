/* The audit accepts what is right and rejects what is wrong. */
#include "reference/number/round.h"
#include "reference/ops/rules.h"
#include "reference/ops/tests/trial.h"

#include <math.h>
#include <string.h>

static const ls_liberties plain = {.ulps = 2};

static int64_t count_wrong(const trial *call, ls_liberties liberties) {
    return evaluate(call, LS_AUDIT, &liberties, 0).n_wrong;
}

static void set_all(const ls_tensor *tensor, const double *values) {
    ls_encode(tensor->data, tensor->type.dtype, values, ls_elements(&tensor->type));
}

static void accept_reference(trial *call, void *context LS_UNUSED) {
    evaluate(call, LS_NEAREST, NULL, 0);
    assert_accepted(call, &plain);
}

START_TEST(the_reference_passes) {
    each_trial(ls_op_at(_i), 4, accept_reference, NULL);
}
END_TEST

static void assert_located(const trial *call, int output, int64_t index) {
    ls_evaluation audit = evaluate(call, LS_AUDIT, &plain, 0);
    if (audit.n_wrong == 0 || !(audit.share > 1) || audit.first.index != index ||
        audit.first.output + audit.first.member != output)
        ck_abort_msg("%s missed %g in output %d, %s", call->def->name,
                     ls_tensor_get(&call->outputs[output], index), output,
                     ls_type_text(&call->outputs[output].type).text);
}

/* Such a sum may rightly be off by several of its own ULPs. */
static bool rounds_each_hop(const trial *call) {
    return call->def->flags & LS_OP_COLLECTIVE && call->n_inputs > 2 &&
           ls_is_half(call->outputs[0].type.dtype);
}

/* Attention may round each term's weight to 16 bits, so its results too may be off by ULPs. */
static bool rounds_weights(const trial *call) {
    return ls_is_half(call->outputs[0].type.dtype) &&
           (!strcmp(call->def->name, "attention") || !strcmp(call->def->name, "attention_grad"));
}

/* Spoils each output's largest element, by 3% (10% if its weights were rounded) and with NaN; an
 * integer's or an FP8 number's by its lowest bit. */
static void spoil_outputs(trial *call, void *context) {
    evaluate(call, LS_NEAREST, NULL, 0);
    for (int output = 0; output < call->n_outputs; output++) {
        const ls_tensor *y = &call->outputs[output];
        int64_t index = 0, count = ls_elements(&y->type);
        for (int64_t i = 0; i < count; i++)
            index = fabs(ls_tensor_get(y, i)) > fabs(ls_tensor_get(y, index)) ? i : index;
        if (count == 0 || !isfinite(ls_tensor_get(y, index)))
            continue;
        size_t size = ls_dtype_size(y->type.dtype);
        unsigned char saved[8], *element = (unsigned char *)y->data + (size_t)index * size;
        memcpy(saved, element, size);
        if (ls_is_float(y->type.dtype) && !ls_is_fp8(y->type.dtype)) {
            double right = ls_tensor_get(y, index);
            double wrong = fabs(right) < 1e-4 || fabs(right) > 1e38
                               ? 1
                               : right * (rounds_weights(call) ? 1.1 : 1.03);
            ls_tensor_set(y, index, rounds_each_hop(call) ? right + 4 : wrong);
            assert_located(call, output, index);
            ls_tensor_set(y, index, NAN);
        } else {
            element[0] ^= 1;
        }
        assert_located(call, output, index);
        memcpy(element, saved, size);
        ++*(int *)context;
    }
}

START_TEST(a_wrong_element_is_located) {
    const ls_op_def *def = ls_op_at(_i);
    int spoiled = 0;
    each_trial(def, 1, spoil_outputs, &spoiled);
    ck_assert_msg((spoiled > 0) == (def->kernel != NULL), "%s lacks samples", def->name);
}
END_TEST

/* Over all of an op's samples: some are so ill-conditioned that any f32 device loses bits there. */
typedef struct {
    int64_t moved, caught;
} catches;

static void assert_mostly_caught(int op, void (*spoil)(trial *call, void *context)) {
    catches count = {0};
    each_trial(ls_op_at(op), 1, spoil, &count);
    ck_assert_msg(count.caught >= count.moved / 2, "%s: caught %d of %d", ls_op_at(op)->name,
                  (int)count.caught, (int)count.moved);
}

/* Moves each 16-bit result one step toward zero, which truncation does to half of them. */
static void truncate_outputs(trial *call, void *context) {
    const ls_tensor *y = call->outputs;
    catches *count = context;
    if (!ls_is_half(y->type.dtype) || rounds_each_hop(call) || rounds_weights(call))
        return;
    evaluate(call, LS_NEAREST, NULL, 0);
    for (uint16_t *code = y->data; code < (uint16_t *)y->data + ls_elements(&y->type); code++) {
        count->moved += (*code & 0x7fff) != 0;
        *code -= (*code & 0x7fff) != 0;
    }
    count->caught += count_wrong(call, plain);
}

START_TEST(truncation_is_caught) {
    assert_mostly_caught(_i, truncate_outputs);
}
END_TEST

/* Rounds f32 results to f16, as a kernel that secretly works in 16 bits would. */
static void coarsen_outputs(trial *call, void *context) {
    const ls_tensor *y = call->outputs;
    catches *count = context;
    int64_t moved = 0;
    if (y->type.dtype != LS_F32)
        return;
    evaluate(call, LS_NEAREST, NULL, 0);
    for (int64_t i = 0; i < ls_elements(&y->type); i++) {
        double right = ls_tensor_get(y, i);
        moved += ls_round(LS_F16, right) != right;
        ls_tensor_set(y, i, ls_round(LS_F16, right));
    }
    count->moved += moved > 0;
    count->caught += count_wrong(call, plain) > 0;
}

START_TEST(lost_precision_is_caught) {
    assert_mostly_caught(_i, coarsen_outputs);
}
END_TEST

/* A two-element call, a result, and whether the audit takes it. */
static const struct {
    const char *op;
    double a[2], b[2], got;
    bool passes;
    ls_liberties liberties;
} verdicts[] = {
    {"add", {0, 0}, {0, 0}, -0.0, false},
    {"add", {0x1p-127, 0}, {0x1p-126, 0}, 0x1p-126, false},
    {"add", {0x1p-127, 0}, {0x1p-126, 0}, 0x1p-126, true, {.flushes_subnormals = true}},
    {"add", {0x1p-127, 0}, {0x1p-126, 0}, 0x1p-125, false, {.flushes_subnormals = true}},
    {"mul", {0x1p-100, 0}, {0x1p-30, 0}, 0, false},
    {"mul", {0x1p-100, 0}, {0x1p-30, 0}, 0, true, {.flushes_subnormals = true}},
    {"exp", {0, 0}, {0}, 1 + 0x3p-23, false, {.ulps = 2}},
    {"exp", {0, 0}, {0}, 1 + 0x3p-23, true, {.ulps = 3}},
    {"exp", {100, 0}, {0}, 3e38, false},
    {"exp", {100, 0}, {0}, -INFINITY, false},
    {"exp", {88, 0}, {0}, INFINITY, false},
    {"log", {-1, 1}, {0}, 0, false},
    {"sum", {3e38, -3e38}, {0}, INFINITY, true},
    {"sum", {3e38, -3e38}, {0}, 1e35, false},
    {"sum", {3e37, -3e37}, {0}, INFINITY, false},
    {"sum", {INFINITY, 1}, {0}, NAN, false},
    {"sum", {NAN, 1}, {0}, 1, false},
    {"matmul", {1 + 0x1p-11, 0}, {1, 0}, 1, false},
    {"matmul", {1 + 0x1p-11, 0}, {1, 0}, 1, true, {.tf32 = true}},
    {"matmul", {1, 0x1p-8}, {1, 1}, 1, false, {.tf32 = true}},
    {"matmul", {1, 0x1p-20}, {1, 1}, 1, false, {.half_accumulator = true}},
    {"matmul", {INFINITY, 1}, {1, 1}, NAN, false},
};

START_TEST(single_f32_results_are_judged) {
    ls_arena arena = {0};
    const char *op = verdicts[_i].op;
    ls_sample_input inputs[] = {{LS_TYPE(LS_F32, 1, 2)}, {LS_TYPE(LS_F32, 1, 2)}};
    ls_args args = {.attrs.ints = {0, strcmp(op, "sum") == 0 ? 2 : 1}};
    int count = ls_find_op(op)->min_inputs;
    trial call =
        new_trial(ls_find_op(op), new_sample(op, args, inputs, count, &arena), 0, false, &arena);
    for (int i = 0; i < count; i++)
        set_all(&call.inputs[i], i == 0 ? verdicts[_i].a : verdicts[_i].b);
    evaluate(&call, LS_NEAREST, NULL, 0);
    ls_tensor_set(call.outputs, 0, verdicts[_i].got);
    ck_assert_int_eq(count_wrong(&call, verdicts[_i].liberties), !verdicts[_i].passes);
    ls_arena_free(&arena);
}
END_TEST

/* f64 rows whose sums overflow both ways, so that the reference gets NaN. A device that adds in
 * another order, or fuses the products, may get an infinity. A NaN among the inputs stays one. */
static const struct {
    const char *op;
    double inputs[3][4];
    bool passes;
} overflows[] = {
    {"sum", {{1e308, 1e308, -1e308, -1e308}}, true},
    {"weighted_mean", {{1e308, 1e308, -1e308, -1e308}, {1, 1, 1, 1}, {1}}, true},
    {"weighted_mean", {{1e200, 1e200}, {1e200, -1e200}, {1}}, true},
    {"weighted_mean", {{NAN, 1}, {1, 1}, {1}}, false},
    {"softmax_grad", {{1e308, 1e308, -1e308, -1e308}, {1, 1, 1, 1}}, true},
    {"softmax_grad", {{1, 1e200, 1e200}, {1, 1e200, -1e200}}, true},
    {"softmax_grad", {{1, NAN}, {1, 1}}, false},
    {"layer_norm_grad", {{1e308, 1e308, -1e308, -1e308}, {1, 2, 3, 4}, {1, 1, 1, 1}}, true},
    {"layer_norm_grad", {{1, 1e200, 1e200}, {1, 2, 3, 4}, {1, 1e200, -1e200}}, true},
    {"layer_norm_grad", {{1, NAN}, {1, 2, 3, 4}, {1, 1}}, false},
};

START_TEST(an_overflow_in_the_reference_is_not_held_against_a_device) {
    ls_arena arena = {0};
    const ls_op_def *def = ls_find_op(overflows[_i].op);
    ls_sample_input row = {LS_TYPE(LS_F64, 4)}, inputs[] = {row, row, row};
    if (strcmp(def->name, "weighted_mean") == 0)
        inputs[2].type = ls_scalar_type(LS_F64);
    ls_args args = {.attrs.ints = {0, 1}};
    trial call = new_trial(def, new_sample(def->name, args, inputs, def->min_inputs, &arena), 0,
                           false, &arena);
    for (int i = 0; i < call.n_inputs; i++)
        set_all(&call.inputs[i], overflows[_i].inputs[i]);
    evaluate(&call, LS_NEAREST, NULL, 0);
    ls_tensor_set(call.outputs, 0, INFINITY);
    ck_assert_int_eq(count_wrong(&call, plain), !overflows[_i].passes);
    ls_arena_free(&arena);
}
END_TEST

START_TEST(nor_is_a_product_that_overflows_in_the_reference) {
    ls_arena arena = {0};
    trial call = TRIAL(&arena, "matmul", NO_ARGS, {LS_TYPE(LS_F64, 1, 2)}, {LS_TYPE(LS_F64, 2, 1)});
    set_all(&call.inputs[0], (double[]){-1e308, INFINITY});
    set_all(&call.inputs[1], (double[]){4, 1});
    ls_tensor_set(call.outputs, 0, INFINITY); /* which fused products give, in one order */
    ck_assert_int_eq(count_wrong(&call, plain), 0);
    ls_arena_free(&arena);
}
END_TEST

START_TEST(half_precision_sums_need_their_liberty) {
    ls_arena arena = {0};
    trial call = TRIAL(&arena, "matmul", NO_ARGS, {LS_TYPE(LS_F16, 1, 3)}, {LS_TYPE(LS_F16, 3, 1)});
    set_all(&call.inputs[0], (double[]){2048, 1, 1});
    set_all(&call.inputs[1], (double[]){1, 1, 1});
    ls_tensor_set(call.outputs, 0, 2048); /* 2048 + 1 is 2048 in f16 */
    ck_assert_int_eq(count_wrong(&call, (ls_liberties){.truncating_matmul = true}), 1);
    ck_assert_int_eq(count_wrong(&call, (ls_liberties){.half_accumulator = true}), 0);
    ck_assert_int_eq(count_wrong(&call, (ls_liberties){.half_split_k = true}), 0);
    ls_arena_free(&arena);
}
END_TEST

/* The outputs come from a call that differs in one attribute. */
static const struct {
    const char *op;
    ls_attrs right, wrong;
} mistakes[] = {
    {"gelu", {{0}}, {{1}}},
    {"gelu_grad", {{1}}, {{0}}},
    {"mean", {{0, 1}, {257}}, {{0, 1}, {256}}},
    {"mse", {.reals = {257}}, {.reals = {256}}},
    {"layer_norm", {.reals = {1e-5}}, {.reals = {1e-3}}},
    {"layer_norm_grad", {.reals = {1e-5}}, {.reals = {1e-3}}},
};

START_TEST(a_near_formula_is_caught) {
    ls_arena arena = {0};
    const ls_op_def *def = ls_find_op(mistakes[_i].op);
    ls_sample_input x = {LS_TYPE(LS_F32, 257), LS_DRAW_BETWEEN, -1, 3}, inputs[] = {x, x, x};
    ls_sample *sample =
        new_sample(def->name, (ls_args){mistakes[_i].wrong}, inputs, def->min_inputs, &arena);
    trial call = new_trial(def, sample, 0, false, &arena);
    evaluate(&call, LS_NEAREST, NULL, 0);
    sample->args.attrs = mistakes[_i].right;
    ck_assert_int_gt(count_wrong(&call, plain), 0);
    ls_arena_free(&arena);
}
END_TEST

START_TEST(members_of_an_all_reduce_must_agree) {
    ls_arena arena = {0};
    trial call = TRIAL(&arena, "all_reduce", ((ls_args){.attrs.ints = {LS_MESH_DP, 3}}),
                       {LS_TYPE(LS_F16, 1)});
    for (int member = 0; member < 3; member++) {
        ls_tensor_set(&call.inputs[member], 0, member == 0 ? 2048 : 1);
        ls_tensor_set(&call.outputs[member], 0, 2048);
    }
    assert_accepted(&call, &plain);
    ls_tensor_set(&call.outputs[2], 0, 2050); /* right as well, but not the same */
    assert_located(&call, 2, 0);
    call.outputs[0].data = call.outputs[1].data = NULL;
    assert_accepted(&call, &plain);
    ls_arena_free(&arena);
}
END_TEST

START_TEST(results_accumulate_and_keep_the_first) {
    float x[] = {1, 2}, late[] = {-1, 5}, early[] = {7, 8};
    ls_tensor input = {LS_TYPE(LS_F32, 2), x}, output = {input.type, late};
    ls_call call = {"neg", 1, 1, &input, &output};
    ls_evaluation audit = {LS_AUDIT, &plain};
    ls_error error;
    ck_assert_ok(ls_evaluate(&call, &audit, &error), error);
    output.data = early;
    ck_assert_ok(ls_evaluate(&call, &audit, &error), error);
    ck_assert_int_eq(audit.n_wrong, 3);
    ck_assert(audit.first.index == 1 && audit.first.got == 5 && audit.first.want == -2);
    call.op = "reshape";
    ck_assert(!ls_evaluate(&call, &audit, &error) && error.status == LS_UNSUPPORTED);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_reference_passes, 0, ls_op_count());
    tcase_add_loop_test(tests, a_wrong_element_is_located, 0, ls_op_count());
    tcase_add_loop_test(tests, truncation_is_caught, 0, ls_op_count());
    tcase_add_loop_test(tests, lost_precision_is_caught, 0, ls_op_count());
    tcase_add_loop_test(tests, single_f32_results_are_judged, 0, LS_LENGTH(verdicts));
    tcase_add_loop_test(tests, an_overflow_in_the_reference_is_not_held_against_a_device, 0,
                        LS_LENGTH(overflows));
    tcase_add_test(tests, nor_is_a_product_that_overflows_in_the_reference);
    tcase_add_test(tests, half_precision_sums_need_their_liberty);
    tcase_add_loop_test(tests, a_near_formula_is_caught, 0, LS_LENGTH(mistakes));
    tcase_add_test(tests, members_of_an_all_reduce_must_agree);
    tcase_add_test(tests, results_accumulate_and_keep_the_first);
}

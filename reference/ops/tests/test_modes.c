/* Perturbed results, the peak, and independence of threads. */
#include "reference/number/round.h"
#include "reference/ops/rules.h"
#include "reference/ops/tests/trial.h"

#include <math.h>
#include <omp.h>
#include <string.h>

static const ls_liberties plain = {.ulps = 2};

/* Perturbed outputs stay within a few ULPs of the tensor's largest element, and an f32's noise. */
static void compare_with_nearest(trial *call, void *context LS_UNUSED) {
    ls_arena arena = {0};
    trial nearest = new_trial(call->def, call->sample, call->seed, false, &arena);
    evaluate(&nearest, LS_NEAREST, NULL, 0);
    evaluate(call, LS_PERTURBED, &plain, 1);
    for (int output = 0; output < call->n_outputs; output++) {
        const ls_tensor *got = &call->outputs[output], *want = &nearest.outputs[output];
        ls_dtype dtype = got->type.dtype;
        double size = 1, error = 0;
        for (int64_t i = 0; i < ls_elements(&got->type); i++) {
            double y = ls_tensor_get(want, i), other = ls_tensor_get(got, i);
            size = fmax(size, isfinite(y) ? fabs(y) : 0);
            if (isfinite(y) && fabs(y) < ls_largest(dtype)) /* which may round up to infinity */
                error = isnan(other) ? INFINITY : fmax(error, fabs(other - y));
        }
        double allowed = !ls_is_float(dtype) ? 0
                         : ls_is_fp8(dtype)  ? ls_ulp(dtype, size)
                         : ls_is_half(dtype) ? 8 * ls_ulp(dtype, size)
                                             : 4096 * ls_ulp(dtype, size);
        if (error > allowed)
            ck_abort_msg("%s moves %s by %g", call->def->name, ls_type_text(&got->type).text,
                         error);
    }
    ls_arena_free(&arena);
}

START_TEST(perturbed_results_stay_near) {
    each_trial(ls_op_at(_i), 1, compare_with_nearest, NULL);
}
END_TEST

START_TEST(exact_ops_round_at_random_only_what_they_must) {
    enum { COUNT = 4096 };
    ls_arena arena = {0};
    trial call =
        TRIAL(&arena, "cast", (ls_args){.result.dtype = LS_F16}, {LS_TYPE(LS_F32, 3, COUNT)});
    for (int i = 0; i < COUNT; i++) {
        double held = ldexp(1024 + i % 1024, i / 1024), ulp = ls_ulp(LS_F16, held);
        ls_tensor_set(call.inputs, i, held);
        ls_tensor_set(call.inputs, COUNT + i, held + ulp / 4);
        ls_tensor_set(call.inputs, 2 * COUNT + i, held + ulp / 4);
    }
    evaluate(&call, LS_PERTURBED, &plain, 1);
    int moved = 0, raised = 0, unlike = 0;
    for (int i = 0; i < COUNT; i++) {
        double held = ls_tensor_get(call.inputs, i), y = ls_tensor_get(call.outputs, COUNT + i);
        moved += ls_tensor_get(call.outputs, i) != held;
        raised += y > held;
        unlike += y != ls_tensor_get(call.outputs, 2 * COUNT + i);
    }
    ck_assert_int_eq(moved, 0);
    ck_assert_int_eq(unlike, 0);
    ck_assert_double_eq_tol(raised, COUNT / 4.0, 5 * sqrt(COUNT * 3 / 16.0));
    uint64_t first = hash_outputs(&call);
    evaluate(&call, LS_PERTURBED, &plain, 2);
    ck_assert(hash_outputs(&call) != first);
    ls_arena_free(&arena);
}
END_TEST

/* Over 16 variants, the extremes of a positive product's mean relative error, in units of k * u. */
static void measure_drift(const ls_liberties *liberties, double *lowest, double *highest) {
    enum { SIDE = 8, K = 4096 };
    ls_arena arena = {0};
    trial call = TRIAL(&arena, "matmul", NO_ARGS, {LS_TYPE(LS_F32, SIDE, K), LS_DRAW_POSITIVE},
                       {LS_TYPE(LS_F32, K, SIDE), LS_DRAW_POSITIVE});
    double exact[SIDE * SIDE];
    evaluate(&call, LS_NEAREST, NULL, 0);
    ls_decode(exact, call.outputs[0].data, LS_F32, LS_LENGTH(exact));
    *lowest = INFINITY;
    *highest = -INFINITY;
    for (uint64_t variant = 1; variant <= 16; variant++) {
        double drift = 0;
        evaluate(&call, LS_PERTURBED, liberties, variant);
        for (int i = 0; i < LS_LENGTH(exact); i++)
            drift += (ls_tensor_get(call.outputs, i) / exact[i] - 1) / (SIDE * SIDE * K * 0x1p-24);
        *lowest = fmin(*lowest, drift);
        *highest = fmax(*highest, drift);
    }
    ls_arena_free(&arena);
}

START_TEST(only_a_truncating_matmul_drifts) {
    double lowest, highest;
    measure_drift(&plain, &lowest, &highest);
    ck_assert(lowest < 0 && lowest > -0.01 && highest > 0 && highest < 0.01);
    measure_drift(&(ls_liberties){.truncating_matmul = true}, &lowest, &highest);
    ck_assert(lowest < -0.25 && lowest > -0.51 && highest < 0.01);
}
END_TEST

START_TEST(a_perturbed_all_reduce_rounds_at_each_hop) {
    enum { COUNT = 256 };
    ls_arena arena = {0};
    trial call = TRIAL(&arena, "all_reduce", ((ls_args){.attrs.ints = {LS_MESH_DP, 3}}),
                       {LS_TYPE(LS_F16, COUNT)});
    static const double terms[] = {4096, 1, -4096};
    for (int i = 0; i < 3 * COUNT; i++)
        ls_tensor_set(&call.inputs[i / COUNT], i % COUNT, terms[i / COUNT]);
    ck_assert_double_eq(evaluate(&call, LS_PERTURBED, &plain, 1).peak, 4097 / 65504.0);
    int exact = 0;
    for (int i = 0; i < COUNT; i++)
        exact += ls_tensor_get(call.outputs, i) == 1;
    ck_assert(exact > COUNT / 6 && exact < COUNT / 2); /* the orders that add the 1 last */
    ck_assert_int_eq(ls_first_difference(&call.outputs[0], &call.outputs[2]), -1);
    ck_assert_double_eq(evaluate(&call, LS_NEAREST, NULL, 0).peak, 4097 / 65504.0);
    ck_assert_double_eq(ls_tensor_get(&call.outputs[1], 0), 1);
    ls_arena_free(&arena);
}
END_TEST

START_TEST(some_variants_flush_subnormals_given_the_liberty) {
    ls_arena arena = {0};
    trial call = TRIAL(&arena, "mul", NO_ARGS, {LS_TYPE(LS_F16, 2)}, {LS_TYPE(LS_F16, 2)});
    const double a[] = {0x1p-10, 0x1p-20}, b[] = {0x1p-10, 0x1p10};
    for (int i = 0; i < 2; i++) {
        ls_tensor_set(&call.inputs[0], i, a[i]);
        ls_tensor_set(&call.inputs[1], i, b[i]);
    }
    const ls_liberties flushing = {.flushes_subnormals = true};
    for (uint64_t variant = 1; variant <= 4; variant++) {
        for (int allowed = 0; allowed < 2; allowed++) {
            evaluate(&call, LS_PERTURBED, allowed ? &flushing : &plain, variant);
            for (int i = 0; i < 2; i++)
                ck_assert_double_eq(ls_tensor_get(call.outputs, i),
                                    allowed && variant == 2 ? 0 : a[i] * b[i]);
        }
    }
    ls_arena_free(&arena);
}
END_TEST

START_TEST(the_peak_sees_overflow_but_not_an_exact_infinity) {
    ls_arena arena = {0};
    trial call = TRIAL(&arena, "mul", NO_ARGS, {LS_TYPE(LS_F16, 2)}, {LS_TYPE(LS_F16, 1)});
    ls_tensor_set(&call.inputs[0], 0, -INFINITY);
    ls_tensor_set(&call.inputs[0], 1, -65504);
    ls_tensor_set(&call.inputs[1], 0, 3);
    ck_assert_double_eq(evaluate(&call, LS_NEAREST, NULL, 0).peak, 3);
    ck_assert_double_eq(evaluate(&call, LS_PERTURBED, &plain, 1).peak, 3);
    ck_assert(ls_tensor_get(call.outputs, 1) == -INFINITY);
    ls_arena_free(&arena);
}
END_TEST

static const struct {
    const char *op;
    ls_attrs attrs;
} large_calls[] = {
    {"gelu"},
    {"softmax"},
    {"sum", {{0, 1}}},
    {"matmul", {{0, 1}}},
    {"transpose", {{0, 1}}},
    {"layer_norm_grad", {.reals = {1e-5}}},
    {"all_reduce", {{LS_MESH_DP, 3}}},
};

START_TEST(threads_change_nothing) {
    ls_arena arena = {0};
    const ls_op_def *def = ls_find_op(large_calls[_i].op);
    ls_type x = LS_TYPE(LS_F32, 300, 129);
    ls_sample *sample =
        new_sample(def->name, (ls_args){large_calls[_i].attrs},
                   (ls_sample_input[]){{x}, {x}, {LS_TYPE(LS_F32, 129)}}, def->min_inputs, &arena);
    trial call = new_trial(def, sample, 0, false, &arena);
    double results[2][6];
    for (int run = 0; run < 2; run++) {
        omp_set_num_threads(1 + 2 * run);
        double peak = evaluate(&call, LS_NEAREST, NULL, 0).peak;
        uint32_t nearest = (uint32_t)hash_outputs(&call);
        evaluate(&call, LS_PERTURBED, &plain, 1);
        uint32_t perturbed = (uint32_t)hash_outputs(&call);
        int64_t count = ls_elements(&call.outputs[0].type);
        ls_tensor_set(call.outputs, count / 2, 1e6);
        ls_tensor_set(call.outputs, count - 1, 1e6);
        ls_evaluation audit = evaluate(&call, LS_AUDIT, &plain, 0);
        ck_assert_int_ge(audit.n_wrong, 2);
        memcpy(results[run],
               (double[]){peak, nearest, perturbed, (double)audit.n_wrong,
                          (double)audit.first.index, audit.first.got},
               sizeof results[run]);
    }
    ck_assert_mem_eq(results[0], results[1], sizeof results[0]);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, perturbed_results_stay_near, 0, ls_op_count());
    tcase_add_test(tests, exact_ops_round_at_random_only_what_they_must);
    tcase_add_test(tests, only_a_truncating_matmul_drifts);
    tcase_add_test(tests, a_perturbed_all_reduce_rounds_at_each_hop);
    tcase_add_test(tests, some_variants_flush_subnormals_given_the_liberty);
    tcase_add_test(tests, the_peak_sees_overflow_but_not_an_exact_infinity);
    tcase_add_loop_test(tests, threads_change_nothing, 0, LS_LENGTH(large_calls));
}

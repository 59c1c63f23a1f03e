/* The audit of long matrix products passes every honest way to add, and fails small faults. */
#include "kernels/cpu/device.h"
#include "kernels/cpu/tests/orders.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 131072 };

static const struct {
    const char *gpu, *liberty;
} models[] = {
    {NULL},
    {"v100"},
    {"v100", "half_accumulator"},
    {"a100", "tf32"},
    {"a100", "half_accumulator"},
    {"h100", "tf32"},
    {"h100", "half_accumulator"},
    {"b200", "tf32"},
    {"b200", "half_accumulator"},
};

static ls_device *open_model(const char *gpu, const char *liberty) {
    const ls_property option = {liberty, "on"};
    const ls_device_config config = {&option, liberty != NULL, .only_rank = -1};
    ls_error error;
    ls_device *device =
        gpu ? ls_open_simulated_device(gpu, &config, &error) : ls_open_cpu_device(&config, &error);
    ck_assert_ok(device, error);
    return device;
}

typedef struct {
    ls_dtype dtype;
    ls_data_kind kind;
    int64_t m, n, k;
    int seed; /* also picks the transposes; every third makes all elements alike */
} product;

static trial new_product(product p, ls_arena *arena) {
    const bool transpose_a = p.seed & 1, transpose_b = !(p.seed & 2), alike = p.seed % 3 == 2;
    const trial call =
        TRIAL(arena, "matmul", ((ls_args){.attrs.ints = {transpose_a, transpose_b}}),
              {transpose_a ? LS_TYPE(p.dtype, p.k, p.m) : LS_TYPE(p.dtype, p.m, p.k)},
              {transpose_b ? LS_TYPE(p.dtype, p.n, p.k) : LS_TYPE(p.dtype, p.k, p.n)});
    fill_lines(&call.inputs[0], transpose_a, p.kind, 2 * (uint64_t)p.seed, alike);
    fill_lines(&call.inputs[1], !transpose_b, ls_other_factor(p.kind), 2 * (uint64_t)p.seed + 1,
               alike);
    return call;
}

static double factor_at(const trial *call, int operand, int64_t line, int64_t i) {
    const ls_tensor *x = &call->inputs[operand];
    const bool is_row = call->sample->args.attrs.ints[operand] == operand;
    return ls_tensor_get(x, is_row ? line * x->type.shape[1] + i : i * x->type.shape[1] + line);
}

typedef struct {
    double element, slope;
} shares;

static void accept(const trial *call, const ls_liberties *liberties, shares *largest) {
    const ls_evaluation audit = evaluate(call, LS_AUDIT, liberties, 0);
    if (audit.n_wrong > 0)
        assert_accepted(call, liberties);
    largest->element = fmax(largest->element, audit.share);
    largest->slope = fmax(largest->slope, audit.slope_share);
}

static void accept_orders(const trial *call, product p, shares *largest, ls_arena *arena) {
    float *terms = LS_NEW(arena, float, p.m *p.n *p.k);
    for (int64_t i = 0; i < p.m * p.n * p.k; i++)
        terms[i] = (float)(factor_at(call, 0, i / p.k / p.n, i % p.k) *
                           factor_at(call, 1, i / p.k % p.n, i % p.k));
    for (int which = 0; which < n_orders; which++) {
        for (int64_t i = 0; i < p.m * p.n; i++)
            ls_tensor_set(call->outputs, i, add_in_order(&orders[which], terms + i * p.k, p.k));
        accept(call, &(ls_liberties){.truncating_matmul = orders[which].truncates},
               &largest[which]);
    }
}

static void accept_models(const trial *call, ls_dtype dtype, shares *largest) {
    for (int which = 0; which < LS_LENGTH(models); which++) {
        const char *gpu = models[which].gpu, *liberty = models[which].liberty;
        if ((gpu && strcmp(gpu, "v100") == 0 && dtype == LS_BF16) ||
            (liberty && strcmp(liberty, "half_accumulator") == 0 && dtype != LS_F16))
            continue;
        ls_device *device = open_model(gpu, liberty);
        run_on(device, call);
        accept(call, &device->liberties, &largest[which]);
        device->close(device);
    }
}

START_TEST(honest_products_pass) {
    static const int64_t lengths[] = {2048, 16411, TOKENS, 4099, 65536, (1 << 20) + 5};
    const ls_dtype dtype = _i / LS_DATA_KINDS;
    shares by_model[LS_LENGTH(models)] = {0}, by_order[32] = {0};
    for (int round = 0; round < (is_soak() ? 6 * LS_LENGTH(lengths) : 3); round++) {
        ls_arena arena = {0};
        const int64_t k = lengths[round % (is_soak() ? LS_LENGTH(lengths) : 3)];
        const int64_t side = k > TOKENS || !is_soak() ? 1 : 4;
        const product p = {dtype, _i % LS_DATA_KINDS, side, side + 1, k, round + round / 6 + _i};
        const trial call = new_product(p, &arena);
        accept_models(&call, dtype, by_model);
        if (dtype != LS_F64 && (is_soak() || k < TOKENS))
            accept_orders(&call, p, by_order, &arena);
        ls_arena_free(&arena);
    }
    for (int i = 0; is_soak() && i < LS_LENGTH(models) + n_orders; i++) {
        const int j = i - LS_LENGTH(models);
        const shares *used = j < 0 ? &by_model[i] : &by_order[j];
        printf("share\tmatmul\t%s\t%s\t%s %s\t%.4f\t%.4f\n", ls_dtype_name(dtype),
               ls_data_kind_name(_i % LS_DATA_KINDS),
               j >= 0          ? orders[j].name
               : models[i].gpu ? models[i].gpu
                               : "cpu",
               j < 0 && models[i].liberty ? models[i].liberty : "", used->element, used->slope);
    }
}
END_TEST

static ls_evaluation audit_scaled(const trial *call, ls_device *device, const ls_tensor *right,
                                  double factor) {
    for (int64_t i = 0; i < ls_elements(&right->type); i++)
        ls_tensor_set(call->outputs, i, ls_tensor_get(right, i) * factor);
    return evaluate(call, LS_AUDIT, &device->liberties, 0);
}

START_TEST(two_percent_fails_in_bf16) {
    static const ls_data_kind kinds[] = {LS_DATA_NORMAL, LS_DATA_HEAVY_TAILED, LS_DATA_POSITIVE,
                                         LS_DATA_EQUAL, LS_DATA_ONE_LARGE};
    static const char *const gpus[] = {NULL, "a100", "h100", "b200"};
    ls_arena arena = {0};
    ls_error error;
    const trial call = new_product((product){LS_BF16, kinds[_i], 7, 9, TOKENS}, &arena);
    trial right = call;
    ck_assert_ok(ls_tensor_new(right.outputs, &call.outputs[0].type, &arena, &error), error);
    for (int i = 0; i < LS_LENGTH(gpus); i++) {
        ls_device *device = open_model(gpus[i], NULL);
        run_on(device, &right);
        const ls_evaluation honest = audit_scaled(&call, device, right.outputs, 1);
        ck_assert(honest.n_wrong == 0 && honest.n_inconclusive == 0);
        const ls_evaluation large = audit_scaled(&call, device, right.outputs, 1.02);
        ck_assert_msg(large.n_wrong > 0, "%s: slope's share %g", device->name, large.slope_share);
        ck_assert(fabs(large.first.got - large.first.want) > large.first.bound);
        ck_assert_int_gt(audit_scaled(&call, device, right.outputs, 0).n_wrong, 0);
        device->close(device);
    }
    ls_arena_free(&arena);
}
END_TEST

START_TEST(two_percent_is_no_pass_where_partial_sums_dwarf_the_result) {
    ls_arena arena = {0};
    const ls_data_kind kind = _i ? LS_DATA_ALTERNATING : LS_DATA_HALVES;
    const trial call = new_product((product){LS_BF16, kind, 12, 13, TOKENS}, &arena);
    ls_device *device = open_model(NULL, NULL);
    run_on(device, &call);
    const ls_evaluation audit = audit_scaled(&call, device, call.outputs, 1.02);
    ck_assert_int_gt(audit.n_wrong + audit.n_inconclusive, 0);
    device->close(device);
    ls_arena_free(&arena);
}
END_TEST

static const struct {
    product p;
    ls_liberties liberties;
    bool inconclusive;
} sharpness[] = {
    {{LS_BF16, LS_DATA_HALVES, 2, 3, TOKENS}, {0}, true},
    {{LS_BF16, LS_DATA_HALVES, 2, 3, 4096}, {0}, false},
    {{LS_F32, LS_DATA_NORMAL, 2, 3, 1 << 20}, {0}, true},
    {{LS_F64, LS_DATA_HALVES, 2, 3, TOKENS}, {0}, false},
    {{LS_F16, LS_DATA_NORMAL, 9, 9, 1024}, {.half_accumulator = true}, true},
    {{LS_F16, LS_DATA_NORMAL, 9, 9, 1024}, {0}, false},
    {{LS_F16, LS_DATA_NORMAL, 9, 9, 8}, {.half_accumulator = true}, false},
};

START_TEST(a_bound_that_rivals_the_result_is_counted) {
    ls_arena arena = {0};
    const trial call = new_product(sharpness[_i].p, &arena);
    evaluate(&call, LS_NEAREST, NULL, 0);
    const ls_evaluation audit = evaluate(&call, LS_AUDIT, &sharpness[_i].liberties, 0);
    ck_assert_int_eq(audit.n_wrong, 0);
    ck_assert_int_eq(audit.n_inconclusive > 0, sharpness[_i].inconclusive);
    ls_arena_free(&arena);
}
END_TEST

/* Results of several tiles each way, with every transpose. */
START_TEST(tiles_meet_and_the_range_is_the_audits) {
    static const int64_t shapes[][3] = {
        {530, 2050, 3}, {259, 2, 2051}, {2, 259, 2051}, {3, 515, 600}};
    const int64_t *shape = shapes[_i / 4], count = shape[0] * shape[1];
    const ls_liberties plain = {0};
    ls_arena arena = {0};
    ls_error error;
    const trial call = new_product(
        (product){LS_F32, LS_DATA_NORMAL, shape[0], shape[1], shape[2], 3 * (_i % 4)}, &arena);
    ls_evaluation range = {LS_AUDIT, &plain, .least = LS_NEW(&arena, double, count),
                           .greatest = LS_NEW(&arena, double, count)};
    ls_device *device = open_model(NULL, NULL);
    run_on(device, &call);
    device->close(device);
    assert_accepted(&call, &plain);
    evaluate(&call, LS_NEAREST, NULL, 0);
    const ls_call single = {"matmul", 2, 1, call.inputs, call.outputs, call.sample->args.attrs};
    ck_assert_ok(ls_evaluate(&single, &range, &error), error);
    ck_assert_int_eq(range.n_wrong, 0);
    const double greatest = range.greatest[count - 1], width = greatest - range.least[count - 1];
    ls_tensor_set(call.outputs, count - 1, greatest + width / 8);
    const ls_evaluation audit = evaluate(&call, LS_AUDIT, &plain, 0);
    ck_assert(audit.n_wrong == 1 && audit.first.index == count - 1);
    ck_assert_double_eq_tol(audit.first.bound, width / 2, width / 8);
    ls_arena_free(&arena);
}
END_TEST

/* Rows are scaled by powers of two, together or far apart; their bounds must scale alike. */
START_TEST(a_long_bound_follows_the_scale_of_its_row) {
    static const int exponents[][2] = {{0, 0}, {-90, -90}, {90, 90}, {25, -25}, {60, -60}};
    enum { K = 4096 };
    double first_width = 0;
    for (int i = 0; i < LS_LENGTH(exponents); i++) {
        ls_arena arena = {0};
        const trial call = new_product((product){LS_F32, LS_DATA_NORMAL, 2, 1, K}, &arena);
        for (int j = 0; j < 2 * K; j++)
            ls_tensor_set(call.inputs, j,
                          ldexp(ls_tensor_get(call.inputs, j), exponents[i][j / K]));
        evaluate(&call, LS_NEAREST, NULL, 0);
        ls_tensor_set(call.outputs, 1, ldexp(1, exponents[i][1]) + ls_tensor_get(call.outputs, 1));
        const ls_evaluation audit = evaluate(&call, LS_AUDIT, &(ls_liberties){0}, 0);
        ck_assert_int_eq(audit.n_wrong, 1);
        const double width = ldexp(audit.first.bound, -exponents[i][1]);
        first_width = i == 0 ? width : first_width;
        ck_assert_double_eq_tol(width / first_width, 1, 1e-3);
        ls_arena_free(&arena);
    }
}
END_TEST

START_TEST(a_partial_sum_that_may_overflow_is_told_to_the_envelope) {
    ls_arena arena = {0};
    const trial call = new_product((product){LS_F16, LS_DATA_EQUAL, 1, 1, 32}, &arena);
    for (int i = 0; i < 32; i++) {
        ls_tensor_set(&call.inputs[0], i, i < 16 ? 70 : -70);
        ls_tensor_set(&call.inputs[1], i, 70);
    }
    ck_assert(!evaluate(&call, LS_PERTURBED, &(ls_liberties){0}, 1).may_overflow);
    ck_assert(evaluate(&call, LS_PERTURBED, &(ls_liberties){.half_split_k = true}, 1).may_overflow);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, honest_products_pass, 0, (LS_BF16 + 1) * LS_DATA_KINDS);
    tcase_add_loop_test(tests, two_percent_fails_in_bf16, 0, 5);
    tcase_add_loop_test(tests, two_percent_is_no_pass_where_partial_sums_dwarf_the_result, 0, 2);
    tcase_add_loop_test(tests, a_bound_that_rivals_the_result_is_counted, 0, LS_LENGTH(sharpness));
    tcase_add_loop_test(tests, tiles_meet_and_the_range_is_the_audits, 0, 16);
    tcase_add_test(tests, a_long_bound_follows_the_scale_of_its_row);
    tcase_add_test(tests, a_partial_sum_that_may_overflow_is_told_to_the_envelope);
}

/* Long reductions other than matmul: chains of the stated length pass, and sums that stall fail. */
#include "kernels/cpu/device.h"
#include "kernels/cpu/tests/orders.h"
#include "reference/ops/chain.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <string.h>

enum { VOCABULARY = 128256, LONGEST_AXIS = 1 << 21 };

static const ls_liberties plain = {.ulps = 2};

static ls_device *open_cpu(void) {
    ls_error error;
    ls_device *device = ls_open_cpu_device(&(ls_device_config){.only_rank = -1}, &error);
    ck_assert_ok(device, error);
    return device;
}

/* Returns the share of the bound that was used. */
static double accept(const trial *call, const ls_liberties *liberties) {
    const ls_evaluation audit = evaluate(call, LS_AUDIT, liberties, 0);
    if (audit.n_wrong > 0)
        assert_accepted(call, liberties);
    return audit.share;
}

static double accept_cpu(const trial *call) {
    ls_device *device = open_cpu();
    run_on(device, call);
    const double share = accept(call, &device->liberties);
    device->close(device);
    return share;
}

static const struct {
    const char *op;
    bool down; /* the long axis is the first */
} reductions[] = {
    {"sum"},
    {"sum", true},
    {"mean"},
    {"mse"},
    {"weighted_mean"},
    {"squared_norm"},
    {"softmax"},
    {"softmax_grad"},
    {"logsumexp"},
    {"cross_entropy"},
    {"cross_entropy_grad"},
    {"layer_norm"},
    {"layer_norm_grad"},
    {"layer_norm_grad", true},
    {"embedding_grad", true},
};

/* The op's first call on a matrix with one long axis, whose lines along it are of one kind. */
static trial new_reduction(int which, ls_dtype dtype, ls_data_kind kind, int64_t n, int seed,
                           ls_arena *arena) {
    const ls_op_def *def = ls_find_op(reductions[which].op);
    const bool down = reductions[which].down, is_lookup = strcmp(def->name, "embedding_grad") == 0;
    const int64_t lengths[][LS_SAMPLE_AXES] = {{2, n, 1, 1}, {n, 3, 1, 1}, {1, 3, n, 1}};
    ls_samples samples;
    ls_error error;
    ck_assert_ok(ls_list_samples_at(def, dtype, lengths[down + is_lookup], &samples, arena, &error),
                 error);
    const ls_sample *sample = samples.items;
    if (def->ints[0] && strcmp(def->ints[0], "from") == 0)
        sample = new_sample(def->name, (ls_args){.attrs = {{!down, 2 - down}, {(double)n}}},
                            &(ls_sample_input){down ? LS_TYPE(dtype, n, 3) : LS_TYPE(dtype, 2, n)},
                            1, arena);
    const trial call = new_trial(def, sample, (uint64_t)seed, false, arena);
    int filled = 0;
    for (int i = 0; i < call.n_inputs; i++) {
        const ls_type *type = &call.inputs[i].type;
        if (type->ndim != 2 || type->shape[!down] != n)
            continue;
        fill_lines(&call.inputs[i], down, filled ? ls_other_factor(kind) : kind,
                   2 * (uint64_t)seed + (uint64_t)filled, false);
        filled++;
    }
    ck_assert_int_gt(filled, 0);
    return call;
}

START_TEST(the_cpu_device_passes) {
    static const int64_t lengths[] = {4099, VOCABULARY, 20011, LONGEST_AXIS + 1};
    double share[LS_DTYPES] = {0};
    const int rounds = LS_DATA_KINDS * (is_soak() ? 4 * LS_LENGTH(lengths) : 1);
    for (int round = 0; round < rounds; round++) {
        ls_arena arena = {0};
        const ls_dtype dtype = round % (LS_BF16 + 1);
        const int64_t n =
            is_soak() ? lengths[round / LS_DATA_KINDS / 4] : lengths[(round + _i) % 3];
        const trial call = new_reduction(_i, dtype, round % LS_DATA_KINDS, n, round, &arena);
        share[dtype] = fmax(share[dtype], accept_cpu(&call));
        ls_arena_free(&arena);
    }
    for (ls_dtype dtype = LS_F64; is_soak() && dtype <= LS_BF16; dtype++)
        printf("share\t%s\t%s\tall\tcpu\t%.4f\n", reductions[_i].op, ls_dtype_name(dtype),
               share[dtype]);
}
END_TEST

START_TEST(no_bit_depends_on_the_threads) {
    ls_arena arena = {0};
    const trial call = new_reduction(_i, LS_F32, LS_DATA_NORMAL, 150001, 0, &arena);
    ls_device *device = open_cpu();
    uint64_t digests[2][3];
    for (int turn = 0; turn < 2; turn++) {
        omp_set_num_threads(1 + 2 * turn);
        run_on(device, &call);
        digests[turn][0] = hash_outputs(&call);
        evaluate(&call, LS_PERTURBED, &plain, 1);
        digests[turn][1] = hash_outputs(&call);
        evaluate(&call, LS_NEAREST, NULL, 0);
        digests[turn][2] = hash_outputs(&call);
    }
    ck_assert_mem_eq(digests[0], digests[1], sizeof digests[0]);
    device->close(device);
    ls_arena_free(&arena);
}
END_TEST

static trial new_sum(ls_data_kind kind, int64_t n, int seed, ls_arena *arena) {
    const trial call =
        TRIAL(arena, "sum", ((ls_args){.attrs.ints = {0, 2}}), {LS_TYPE(LS_F32, 1, n)});
    fill_lines(call.inputs, false, kind, (uint64_t)seed, false);
    return call;
}

/* Past the seven kinds: two numbers, one for each sign, in runs of a length that the seed picks.
 * Their rounding errors repeat while their partial sums cancel. */
static void fill_with_two_numbers(const trial *call, int seed) {
    static const int64_t runs[] = {1, 16, 128, 200, 1024, 5000};
    float *x = call->inputs[0].data;
    const float up = fabsf(x[0]) + 1, down = -up * (1 + x[1] / 1024);
    for (int64_t i = 0; i < ls_elements(&call->inputs[0].type); i++)
        x[i] = (seed % 7 == 6 ? x[i] > 0 : i / runs[seed % 7] % 2) ? up : down;
}

START_TEST(every_order_of_short_chains_passes) {
    static const int64_t lengths[] = {4096, 65539, 300007, LONGEST_AXIS, 1 << 24};
    double share[32] = {0};
    for (int round = 0; round < (is_soak() ? 14 * LS_LENGTH(lengths) : 7); round++) {
        ls_arena arena = {0};
        const int64_t n = lengths[round % (is_soak() ? LS_LENGTH(lengths) : 3)];
        const trial call = new_sum(_i % LS_DATA_KINDS, n, round, &arena);
        if (_i == LS_DATA_KINDS)
            fill_with_two_numbers(&call, round);
        for (int i = 0; i < n_orders; i++) {
            if (orders[i].truncates || longest_chain(&orders[i], n) > LS_LONGEST_CHAIN)
                continue;
            ls_tensor_set(call.outputs, 0, add_in_order(&orders[i], call.inputs[0].data, n));
            share[i] = fmax(share[i], accept(&call, &plain));
        }
        ls_arena_free(&arena);
    }
    for (int i = 0; is_soak() && i < n_orders; i++)
        printf("share\tsum\tf32\t%s\t%s\t%.4f\n",
               _i < LS_DATA_KINDS ? ls_data_kind_name(_i) : "two numbers", orders[i].name,
               share[i]);
}
END_TEST

/* Each thread meets one number alone, although every run of 256 terms cancels. */
START_TEST(a_grid_in_step_with_the_signs_passes) {
    ls_arena arena = {0};
    const trial call = new_sum(LS_DATA_EQUAL, LONGEST_AXIS, _i, &arena);
    float *x = call.inputs[0].data;
    const float up = 1 + x[0];
    for (int64_t i = 0; i < LONGEST_AXIS; i++)
        x[i] = i / 128 % 2 ? up : -up * (1 - 0x1p-13F);
    ls_tensor_set(call.outputs, 0, add_in_order(&(order){"", 1, 512}, x, LONGEST_AXIS));
    accept(&call, &plain);
    ls_arena_free(&arena);
}
END_TEST

static const struct {
    ls_data_kind kind;
    int64_t n;
    bool passes;
} running_sums[] = {
    {LS_DATA_NORMAL, LONGEST_AXIS, true},
    {LS_DATA_POSITIVE, VOCABULARY, true},
    {LS_DATA_EQUAL, LONGEST_AXIS, false},
    {LS_DATA_POSITIVE, 1 << 23, false},
};

START_TEST(a_running_sum_fails_only_where_it_drifts) {
    ls_arena arena = {0};
    const int64_t n = running_sums[_i].n;
    const trial call = new_sum(running_sums[_i].kind, n, 0, &arena);
    ls_tensor_set(call.outputs, 0, add_in_order(&orders[0], call.inputs[0].data, n));
    const ls_evaluation audit = evaluate(&call, LS_AUDIT, &plain, 0);
    ck_assert_int_eq(audit.n_wrong, !running_sums[_i].passes);
    ck_assert_int_eq(audit.n_inconclusive, 0);
    ls_arena_free(&arena);
}
END_TEST

/* A bound for any order would let these be 0.8% off, or more. */
START_TEST(a_small_scale_error_fails_in_every_reduction) {
    ls_arena arena = {0};
    /* Down the rows, equal data keep a gain's gradient from cancelling. */
    const ls_data_kind kind = reductions[_i].down ? LS_DATA_EQUAL : LS_DATA_POSITIVE;
    const trial call = new_reduction(_i, LS_F32, kind, VOCABULARY, 0, &arena);
    for (int output = 0; output < call.n_outputs; output++) {
        const ls_tensor *y = &call.outputs[output];
        evaluate(&call, LS_NEAREST, NULL, 0);
        for (int64_t i = 0; i < ls_elements(&y->type); i++)
            ls_tensor_set(y, i, ls_tensor_get(y, i) * 1.004);
        const ls_evaluation audit = evaluate(&call, LS_AUDIT, &plain, 0);
        ck_assert_msg(audit.n_wrong > 0, "%s, output %d: share %g", call.def->name, output,
                      audit.share);
    }
    ls_arena_free(&arena);
}
END_TEST

/* Pieces of a long column cancel each other, and what is left decides a tie. */
START_TEST(a_long_sum_is_correctly_rounded) {
    static const double lasts[] = {0x1p-140, -0x1p-140, INFINITY},
                        sums[] = {1 + 0x1p-23, 1, INFINITY};
    ls_arena arena = {0};
    const int64_t n = 50001;
    const trial call = new_sum(LS_DATA_HEAVY_TAILED, n, 0, &arena);
    float *x = call.inputs[0].data;
    for (int64_t i = 0; i < n / 2 - 1; i++) {
        x[i] = ldexpf(x[i], (int)(i % 200) - 100);
        x[n - 1 - i] = -x[i];
    }
    x[n / 2 - 1] = 1;
    x[n / 2] = 0x1p-24F;
    x[n / 2 + 1] = (float)lasts[_i];
    evaluate(&call, LS_NEAREST, NULL, 0);
    ck_assert(ls_tensor_get(call.outputs, 0) == sums[_i]);
    ls_arena_free(&arena);
}
END_TEST

/* The envelope allows three times the largest error of its references. */
START_TEST(the_references_drift_as_a_chain_of_like_terms_does) {
    ls_arena arena = {0};
    enum { N = 2000 };
    const trial sum = new_sum(LS_DATA_EQUAL, N, _i, &arena);
    const trial dot = TRIAL(&arena, "matmul", NO_ARGS, {LS_TYPE(LS_F32, 1, N)},
                            {LS_TYPE(LS_F32, N, 1), LS_DRAW_BETWEEN, 1, 1});
    const float *x = memcpy(dot.inputs[0].data, sum.inputs[0].data, N * sizeof *x);
    const double exact = N * (double)x[0];
    for (int op = 0; op < 2; op++) {
        const trial *call = op ? &dot : &sum;
        double largest = 0;
        for (uint64_t variant = 1; variant < 64; variant++) {
            evaluate(call, LS_PERTURBED, &plain, variant);
            largest = fmax(largest, fabs(ls_tensor_get(call->outputs, 0) - exact));
        }
        ck_assert_double_le(fabs(add_in_order(&orders[0], x, N) - exact), 3 * largest);
    }
    ls_arena_free(&arena);
}
END_TEST

START_TEST(a_variance_that_may_vanish_is_told_to_the_envelope) {
    ls_arena arena = {0};
    const ls_sample_input x = {LS_TYPE(LS_F32, 8), LS_DRAW_BETWEEN, 0, 1e-32}, gain = {x.type};
    const trial call =
        TRIAL(&arena, "layer_norm", ((ls_args){.attrs.reals = {_i * 1e-5}}), x, gain, gain);
    ck_assert_int_eq(evaluate(&call, LS_PERTURBED, &plain, 1).may_overflow, _i == 0);
    ls_arena_free(&arena);
}
END_TEST

static trial new_offset_rows(const char *op, double offset, ls_arena *arena) {
    const ls_sample_input x = {LS_TYPE(LS_F32, 4, 33), LS_DRAW_BETWEEN, offset, offset + 4};
    const ls_sample_input dy = {LS_TYPE(LS_F32, 4), LS_DRAW_BETWEEN, 1, 2},
                          gain = {LS_TYPE(LS_F32, 33)};
    const ls_sample_input labels = {LS_TYPE(LS_I64, 4), LS_DRAW_WHOLE, 0, 32};
    if (strcmp(op, "layer_norm") == 0)
        return TRIAL(arena, op, ((ls_args){.attrs.reals = {1e-5}}), x, gain, gain);
    if (strcmp(op, "cross_entropy_grad") == 0)
        return TRIAL(arena, op, NO_ARGS, dy, x, labels);
    return strcmp(op, "softmax") == 0 ? TRIAL(arena, op, NO_ARGS, x)
                                      : TRIAL(arena, op, NO_ARGS, x, labels);
}

START_TEST(a_shared_offset_widens_no_bound) {
    static const char *const ops[] = {"softmax", "cross_entropy", "cross_entropy_grad"};
    static const double offsets[] = {0, 1e4, -1e6, 1e8, -3e38, 3e38};
    for (int i = 0; i < LS_LENGTH(offsets); i++) {
        ls_arena arena = {0};
        const trial call = new_offset_rows(ops[_i], offsets[i], &arena);
        accept_cpu(&call);
        const int64_t count = ls_elements(&call.outputs[0].type);
        for (int64_t j = 0; j < count; j++)
            ls_tensor_set(call.outputs, j, ls_tensor_get(call.outputs, j) * 1.0001);
        ck_assert_int_eq(evaluate(&call, LS_AUDIT, &plain, 0).n_wrong, count);
        ls_arena_free(&arena);
    }
}
END_TEST

START_TEST(a_layer_norm_that_f32_cannot_centre_is_inconclusive) {
    ls_arena arena = {0};
    const trial call = new_offset_rows("layer_norm", _i ? 1e6 : 1e3, &arena);
    accept_cpu(&call);
    ck_assert_int_eq(evaluate(&call, LS_AUDIT, &plain, 0).n_inconclusive, _i * INT64_C(4) * 33);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_cpu_device_passes, 0, LS_LENGTH(reductions));
    tcase_add_loop_test(tests, no_bit_depends_on_the_threads, 0, LS_LENGTH(reductions));
    tcase_add_loop_test(tests, every_order_of_short_chains_passes, 0, LS_DATA_KINDS + 1);
    tcase_add_loop_test(tests, a_grid_in_step_with_the_signs_passes, 0, 4);
    tcase_add_loop_test(tests, a_running_sum_fails_only_where_it_drifts, 0,
                        LS_LENGTH(running_sums));
    tcase_add_loop_test(tests, a_small_scale_error_fails_in_every_reduction, 0,
                        LS_LENGTH(reductions));
    tcase_add_loop_test(tests, a_long_sum_is_correctly_rounded, 0, 3);
    tcase_add_loop_test(tests, the_references_drift_as_a_chain_of_like_terms_does, 0, 16);
    tcase_add_loop_test(tests, a_variance_that_may_vanish_is_told_to_the_envelope, 0, 2);
    tcase_add_loop_test(tests, a_shared_offset_widens_no_bound, 0, 3);
    tcase_add_loop_test(tests, a_layer_norm_that_f32_cannot_centre_is_inconclusive, 0, 2);
}

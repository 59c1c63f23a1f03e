/* Every kernel and collective of the CUDA device, run on the stand-ins and audited. */
#include "kernels/cuda/tests/rig.h"

#include <string.h>

/* Ordinary and special values, each at aligned and at odd addresses. */
static void check_every_way(ls_device *device, const char *op, const ls_sample *sample, int seed) {
    for (int way = 0; way < 2; way++) {
        const rig setup = {device, seed, .special = way, .shifted = (way + seed) % 2};
        ls_error error;
        ck_assert_ok(rig_check_op(&setup, op, sample, &error), error);
    }
}

START_TEST(samples_are_within_their_bounds) {
    ls_device *device = rig_open(STAND_IN, "");
    int checked = 0;
    for (int index = 0; index < ls_op_count(); index++) {
        const ls_op_def *def = ls_op_at(index);
        if (def->flags & (LS_OP_COLLECTIVE | LS_OP_VIEW))
            continue;
        ls_arena arena = {0};
        ls_samples samples;
        ls_error error;
        ck_assert_ok(ls_list_samples(def, (ls_dtype)_i, &samples, &arena, &error), error);
        for (int i = 0; i < samples.count; i++, checked++)
            check_every_way(device, def->name, &samples.items[i], i);
        ls_arena_free(&arena);
    }
    ck_assert_int_gt(checked, 0);
    device->close(device);
}
END_TEST

/* Shapes that reach this device's own branches: teams of each size, whole and broken packs, sums in
 * several levels, squares, and batches that cuBLAS cannot take in one call. */
START_TEST(shapes_past_each_threshold) {
    const ls_dtype t = (ls_dtype)_i;
    const ls_type wide = LS_TYPE(t, 2, 17001), tall = LS_TYPE(t, 2, 131, 9),
                  ids = LS_TYPE(LS_I64, 2);
    const ls_type gain = LS_TYPE(t, 9), cube = LS_TYPE(t, 2, 35, 3, 67);
    const ls_args eps = {.attrs.reals = {1e-5}}, table = {.result = LS_TYPE(t, 30, 13)};
    const rig_call calls[] = {
        RIG_CALL("sum", RIG_INTS(1, 2), wide),
        RIG_CALL("sum", RIG_INTS(1, 2), tall),
        RIG_CALL("sum", RIG_INTS(0, 1), LS_TYPE(t, 17001, 2)),
        RIG_CALL("squared_norm", RIG_INTS(0), wide),
        RIG_CALL("softmax", RIG_INTS(0), wide),
        RIG_CALL("cross_entropy", RIG_INTS(0), wide, ids),
        RIG_CALL("cross_entropy_grad", RIG_INTS(0), LS_TYPE(t, 2), wide, ids),
        RIG_CALL("layer_norm_grad", eps, wide, wide, LS_TYPE(t, 17001)),
        RIG_CALL("layer_norm_grad", eps, tall, tall, gain),
        RIG_CALL("embedding_grad", table, LS_TYPE(t, 300, 13), LS_TYPE(LS_I64, 300)),
        RIG_CALL("layer_norm_grad", eps, LS_TYPE(t, 35, 1024), LS_TYPE(t, 35, 1024),
                 LS_TYPE(t, 1024)),
        RIG_CALL("softmax", RIG_INTS(0), LS_TYPE(t, 3, 520)),
        RIG_CALL("transpose", RIG_INTS(1, 3), cube),
        RIG_CALL("transpose", RIG_INTS(0, 2), cube),
        RIG_CALL("add", RIG_INTS(0), LS_TYPE(t, 2, 1, 2, 1, 2, 1, 2, 1),
                 LS_TYPE(t, 3, 1, 3, 1, 3, 1, 3)),
        RIG_CALL("matmul", RIG_INTS(1, 1), LS_TYPE(t, 2, 1, 3, 5, 4), LS_TYPE(t, 3, 1, 7, 5)),
        RIG_CALL("matmul", RIG_INTS(0, 1), LS_TYPE(t, 2, 1, 3, 4, 5), LS_TYPE(t, 3, 1, 7, 5)),
        RIG_CALL("matmul", RIG_INTS(0, 0), LS_TYPE(t, t == LS_F32 ? 65537 : 2, 1, 1),
                 LS_TYPE(t, t == LS_F32 ? 65537 : 2, 1, 2)),
    };
    ls_device *device = rig_open(STAND_IN, "");
    for (int i = 0; i < LS_LENGTH(calls); i++)
        check_every_way(device, calls[i].op, &calls[i].sample, i);
    device->close(device);
}
END_TEST

static const char *const row_ops[] = {"sum",
                                      "mse",
                                      "softmax",
                                      "softmax_grad",
                                      "logsumexp",
                                      "cross_entropy",
                                      "cross_entropy_grad",
                                      "token_cross_entropy",
                                      "token_cross_entropy_grad",
                                      "counted_mean",
                                      "layer_norm",
                                      "layer_norm_grad",
                                      "embedding",
                                      "embedding_grad",
                                      "spread",
                                      "spread_check"};

/* Each op's own calls with one long axis: rows in segments, short rows by the thousand, and ids
 * that repeat so often that their sums take three levels. The types take the ops in turn. */
START_TEST(one_long_axis) {
    const int64_t lengths[][LS_SAMPLE_AXES] = {
        {2, (1 << 18) + 8 + _i % 2, 2, 1}, {4099, 3, 1, 1}, {2, 3, 9001, 1}};
    ls_device *device = rig_open(STAND_IN, "");
    ls_arena arena = {0};
    int checked = 0;
    for (int shape = 0; shape < LS_LENGTH(lengths); shape++) {
        ls_samples samples;
        ls_error error;
        ck_assert_ok(ls_list_samples_at(ls_find_op(row_ops[_i]), (ls_dtype)((_i + shape) % 4),
                                        lengths[shape], &samples, &arena, &error),
                     error);
        for (int i = 0; i < samples.count && i < 2; i++, checked++) {
            const rig setup = {device, _i, .special = (_i + i) % 2};
            ck_assert_ok(rig_check_op(&setup, row_ops[_i], &samples.items[i], &error), error);
        }
    }
    ck_assert_int_ge(checked, 2);
    ls_arena_free(&arena);
    device->close(device);
}
END_TEST

static const struct {
    const char *options, *report;
} machines[] = {
    {"gpus=8", "exercised"},
    {"gpus=3", "exercised, but not by every group: ranks shared a GPU"},
    {"gpus=1", "not exercised: ranks shared a GPU"},
    {"devices=5,2,7 nccl=off", "not exercised: "},
};

START_TEST(collectives_are_right_on_any_number_of_gpus) {
    static const int sizes[] = {1, 2, 3, 8}, lengths[] = {0, 1, 37};
    ls_device *device = rig_open(STAND_IN, machines[_i].options);
    rig_expect_property(device, "stand_in_collectives", "not exercised: no collective");
    ls_error error;
    for (int i = 0; i < LS_LENGTH(sizes) * LS_LENGTH(lengths); i++)
        for (ls_dtype t = LS_F64; t <= LS_U8; t++) {
            const int size = sizes[i / LS_LENGTH(lengths)], n = lengths[i % LS_LENGTH(lengths)];
            const rig setup = {device, i, .special = (i + t) % 2, .shifted = i % 2};
            const ls_type type = LS_TYPE(t, size, n);
            ck_assert_ok(rig_check_collective(&setup, "all_gather", size, type, &error), error);
            ck_assert_ok(rig_check_collective(&setup, "all_to_all", size, type, &error), error);
            if (size == 2)
                ck_assert_ok(rig_check_collective(&setup, "send", size, type, &error), error);
            if (!ls_is_float(t))
                continue;
            ck_assert_ok(rig_check_collective(&setup, "all_reduce", size, type, &error), error);
            ck_assert_ok(rig_check_collective(&setup, "reduce_scatter", size, type, &error), error);
        }
    const char *report = machines[_i].report;
    for (const ls_property *fact = device->describe(device); fact->key; fact++)
        if (strcmp(fact->key, "stand_in_collectives") == 0)
            ck_assert_msg(strncmp(fact->value, report, strlen(report)) == 0, "%s", fact->value);
    device->close(device);
}
END_TEST

/* Each part of the reduce_scatter is longer than a slab. */
START_TEST(a_collective_goes_in_slabs) {
    ls_device *device = rig_open(STAND_IN, "gpus=2 nccl=off");
    ls_error error;
    const ls_type type = LS_TYPE(LS_F64, 2, (1 << 21) + 3);
    ck_assert_ok(rig_check_collective(&(rig){device}, "reduce_scatter", 2, type, &error), error);
    ck_assert_ok(rig_check_collective(&(rig){device}, "all_to_all", 2, type, &error), error);
    ck_assert_ok(rig_check_collective(&(rig){device}, "all_gather", 2,
                                      LS_TYPE(LS_F64, (1 << 21) + 3), &error),
                 error);
    device->close(device);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, samples_are_within_their_bounds, LS_F64, LS_DTYPES);
    tcase_add_loop_test(tests, shapes_past_each_threshold, LS_F64, LS_BF16 + 1);
    tcase_add_loop_test(tests, one_long_axis, 0, LS_LENGTH(row_ops));
    tcase_add_test(tests, a_collective_goes_in_slabs);
    tcase_add_loop_test(tests, collectives_are_right_on_any_number_of_gpus, 0, LS_LENGTH(machines));
}

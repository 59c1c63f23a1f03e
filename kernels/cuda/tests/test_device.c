/* The CUDA device's options, memory and reports. */
#include "kernels/cuda/tests/rig.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    const char *options;
    ls_status status;
    const char *cause;
} refusals[] = {
    {"tf33=on", LS_INVALID, "tf33=on: unknown"},
    {"tf32=maybe", LS_INVALID, "on or off"},
    {"nccl=on", LS_INVALID, "auto, off or loopback"},
    {"devices=", LS_INVALID, "such as 0,1"},
    {"devices=0,", LS_INVALID, "such as 0,1"},
    {"devices=-1", LS_INVALID, "such as 0,1"},
    {"devices=0;1", LS_INVALID, "such as 0,1"},
    {"devices=99999999999999999999", LS_INVALID, "below 64"},
    {"devices=1,1", LS_INVALID, "GPU 1 is listed twice"},
    {"gpus=2 devices=0,2", LS_UNAVAILABLE, "there is no GPU 2"},
    {"gpus=0", LS_UNAVAILABLE, "GPU"},
    {"nccl_library=./no-such-library.so", LS_UNAVAILABLE, "cannot load NCCL"},
    {"nccl_library=libm.so.6", LS_UNAVAILABLE, "NCCL 2.14 or later"},
};

START_TEST(open_refuses_with_the_cause) {
    ls_error error;
    ck_assert_ptr_null(rig_try_open(STAND_IN, refusals[_i].options, NULL, &error));
    ck_assert_int_eq(error.status, refusals[_i].status);
    ck_assert_msg(strstr(error.message, refusals[_i].cause), "%s", error.message);
}
END_TEST

/* The GPUs are hidden, so that this holds on a machine that has some. */
START_TEST(the_real_module_loads_and_finds_no_gpu) {
    setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
    ck_assert_ptr_nonnull(rig_symbol("liblockstep-cuda.so", "lockstep_extend"));
    ls_error error;
    ck_assert_ptr_null(rig_try_open("liblockstep-cuda.so", "", NULL, &error));
    ck_assert_int_eq(error.status, LS_UNAVAILABLE);
    ck_assert_msg(strstr(error.message, "driver") || strstr(error.message, "GPU"), "%s",
                  error.message);
}
END_TEST

START_TEST(the_stand_in_never_passes_for_a_gpu) {
    ls_device *device = rig_open(STAND_IN, "");
    ls_error error;
    ck_assert_ok(rig_check_collective(&(rig){device}, "all_reduce", 2, LS_TYPE(LS_F32, 3), &error),
                 error);
    ck_assert(!device->gpu);
    ck_assert_str_eq(device->name, "cuda-stand-in");
    rig_expect_property(device, "nccl", "not exercised");
    rig_expect_property(device, "note", "No GPU was tested");
    device->close(device);
}
END_TEST

START_TEST(the_report_names_gpus_and_variables) {
    setenv("NCCL_ALGO", "Ring", 1);
    setenv("CUBLAS_EMULATE_SINGLE_PRECISION", "1", 1);
    ls_device *device = rig_open(STAND_IN, "devices=3,1");
    rig_expect_property(device, "devices", "3,1");
    rig_expect_property(device, "gpu3", "GPU-00000000-0000-0000-0000-000000000003");
    rig_expect_property(device, "environment", "CUBLAS_EMULATE_SINGLE_PRECISION=1");
    rig_expect_property(device, "environment", "NCCL_ALGO=Ring");
    device->close(device);
}
END_TEST

/* Without the option the strict bound holds; with it, only the one that the device declares. */
START_TEST(a_math_option_reaches_cublas_and_the_judges) {
    const ls_dtype dtype = _i == 0 ? LS_F32 : LS_BF16;
    const char *option = _i == 0 ? "tf32=on" : "reduced_precision_reduction=on";
    const ls_sample sample =
        RIG_SAMPLE("matmul", RIG_INTS(0, 0), LS_TYPE(dtype, 9, 16), LS_TYPE(dtype, 16, 9));
    unsetenv("NVIDIA_TF32_OVERRIDE");
    ls_error error;
    ls_device *device = rig_open(STAND_IN, "");
    const ls_liberties strict = device->liberties;
    ck_assert(!strict.tf32 && !strict.half_split_k);
    ck_assert_ok(rig_check_op(&(rig){device}, "matmul", &sample, &error), error);
    device->close(device);

    device = rig_open(STAND_IN, option);
    ck_assert_ok(rig_check_op(&(rig){device}, "matmul", &sample, &error), error);
    ck_assert(!rig_check_op(&(rig){device, .liberties = &strict}, "matmul", &sample, &error));
    device->close(device);
}
END_TEST

START_TEST(tf32_is_not_declared_where_the_environment_forbids_it) {
    setenv("NVIDIA_TF32_OVERRIDE", "0", 1);
    ls_device *device = rig_open(STAND_IN, "tf32=on");
    ck_assert(!device->liberties.tf32);
    rig_expect_property(device, "tf32", "off");
    device->close(device);
}
END_TEST

START_TEST(copies_are_ordered_and_land_at_finish) {
    ls_device *device = rig_open(STAND_IN, "");
    ls_error error;
    int value = 1, first = 0, second = 0;
    void *cell = device->allocate(device, 1, sizeof value, &error);
    ck_assert_ok(device->upload(device, 1, cell, &value, sizeof value, &error), error);
    ck_assert_ok(device->download(device, 1, &first, cell, sizeof value, &error), error);
    device->release(device, 1, cell);
    ck_assert_ptr_eq(device->allocate(device, 1, sizeof value, &error), cell);
    value = 2;
    ck_assert_ok(device->upload(device, 1, cell, &value, sizeof value, &error), error);
    ck_assert_ok(device->download(device, 1, &second, cell, sizeof value, &error), error);
    value = 3;
    ck_assert(first == 0 && second == 0);
    ck_assert_ok(device->finish(device, &error), error);
    ck_assert(first == 1 && second == 2);
    device->close(device);
}
END_TEST

/* The stand-in refuses to pin more than 256 MiB. */
START_TEST(a_copy_may_be_larger_than_the_pinned_memory) {
    const size_t count = ((size_t)140 << 20) / sizeof(uint32_t) + 3,
                 bytes = count * sizeof(uint32_t);
    uint32_t *host = malloc(bytes);
    for (size_t i = 0; i < count; i++)
        host[i] = (uint32_t)i;
    ls_device *device = rig_open(STAND_IN, "");
    ls_error error;
    void *copy = device->allocate(device, 1, bytes, &error);
    ck_assert_ok(device->upload(device, 1, copy, host, bytes, &error), error);
    memset(host, 0, bytes);
    ck_assert_ok(device->download(device, 1, host, copy, bytes, &error), error);
    ck_assert_ok(device->finish(device, &error), error);
    size_t same = 0;
    while (same < count && host[same] == same)
        same++;
    ck_assert_uint_eq(same, count);
    free(host);
    device->close(device);
}
END_TEST

START_TEST(idle_memory_is_given_back_when_the_gpu_runs_out) {
    ls_device *device = rig_open(STAND_IN, "memory=10");
    ls_error error;
    device->release(device, 0, device->allocate(device, 0, 6 << 20, &error));
    ck_assert_ok(device->allocate(device, 0, 7 << 20, &error), error);
    ck_assert_ptr_null(device->allocate(device, 0, 4 << 20, &error));
    ck_assert_msg(strstr(error.message, "4194304 bytes were asked for, and 3 MiB of 10 are free"),
                  "%s", error.message);
    device->close(device);
}
END_TEST

static const struct {
    const char *options;
    int only_rank, local_index, n_cards;
    const char *last_uuid;
} layouts[] = {
    {"memory=64", -1, 0, 8, "GPU-00000000-0000-0000-0000-000000000007"},
    {"memory=64 devices=5,2", -1, 0, 2, "GPU-00000000-0000-0000-0000-000000000002"},
    {"memory=64 devices=5,2,6", 3, 1, 1, "GPU-00000000-0000-0000-0000-000000000002"},
    {"memory=64 gpus=1 mig=on", -1, 0, 1, "MIG-00000000-0000-0000-0000-000000000000"},
};

/* Memory that a rank takes must be missing from the card that is named for it, and from no other.
 */
START_TEST(the_cards_are_those_that_the_ranks_use) {
    const ls_device_config config = {.only_rank = layouts[_i].only_rank,
                                     .local_index = layouts[_i].local_index,
                                     .timeout_seconds = 200};
    ls_error error;
    ls_device *device = rig_try_open(STAND_IN, layouts[_i].options, &config, &error);
    ck_assert_ok(device, error);
    const int rank = 3, count = layouts[_i].n_cards;
    ck_assert_ok(device->allocate(device, rank, 10 << 20, &error), error);
    const ls_extension *extension =
        ((ls_extender *)rig_symbol(STAND_IN, "lockstep_extend"))(device);
    ck_assert_int_eq(extension->n_cards, count);
    ck_assert_str_eq(extension->cards[count - 1].uuid, layouts[_i].last_uuid);
    for (int i = 0; i < count; i++)
        ck_assert_uint_eq((extension->cards[i].memory_bytes + 1024) >> 20,
                          i == rank % count ? 54 : 64);
    device->close(device);
}
END_TEST

START_TEST(a_refused_request_leaves_the_device_working) {
    ls_device *device = rig_open(STAND_IN, "");
    ls_error error;
    ck_assert_ptr_null(device->allocate(device, 0, (size_t)1 << 40, &error));
    ck_assert_msg(strstr(error.message, "out of memory"), "%s", error.message);
    const ls_tensor index = {{LS_I64}, device->allocate(device, 0, 8, &error)};
    ck_assert(!device->run(device, 0, &(ls_call){"conv2d", 1, 1, &index, &index}, &error));
    ck_assert_int_eq(error.status, LS_UNSUPPORTED);
    ck_assert(!device->run(device, 0, &(ls_call){"exp", 1, 1, &index, &index}, &error));
    ck_assert_int_eq(error.status, LS_UNSUPPORTED);
    ck_assert_ok(device->finish(device, &error), error);
    device->close(device);
}
END_TEST

START_TEST(after_a_fault_nothing_lands_and_later_calls_say_why) {
    ls_device *device = rig_open(STAND_IN, "");
    ls_error error;
    float value = 7;
    void *cell = device->allocate(device, 0, sizeof value, &error);
    ck_assert_ok(device->download(device, 0, &value, cell, sizeof value, &error), error);
    const ls_tensor on_host = {{LS_F32}, &value};
    ck_assert(!device->run(device, 0, &(ls_call){"fill", 0, 1, NULL, &on_host}, &error));
    ck_assert(!device->finish(device, &error));
    ck_assert(value == 7);
    ck_assert_ptr_null(device->allocate(device, 0, 4, &error));
    ck_assert_msg(strstr(error.message, "earlier failure"), "%s", error.message);
    device->close(device);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, open_refuses_with_the_cause, 0, LS_LENGTH(refusals));
    tcase_add_test(tests, the_real_module_loads_and_finds_no_gpu);
    tcase_add_test(tests, the_stand_in_never_passes_for_a_gpu);
    tcase_add_test(tests, the_report_names_gpus_and_variables);
    tcase_add_loop_test(tests, a_math_option_reaches_cublas_and_the_judges, 0, 2);
    tcase_add_test(tests, tf32_is_not_declared_where_the_environment_forbids_it);
    tcase_add_test(tests, copies_are_ordered_and_land_at_finish);
    tcase_add_test(tests, a_copy_may_be_larger_than_the_pinned_memory);
    tcase_add_test(tests, idle_memory_is_given_back_when_the_gpu_runs_out);
    tcase_add_loop_test(tests, the_cards_are_those_that_the_ranks_use, 0, LS_LENGTH(layouts));
    tcase_add_test(tests, a_refused_request_leaves_the_device_working);
    tcase_add_test(tests, after_a_fault_nothing_lands_and_later_calls_say_why);
}

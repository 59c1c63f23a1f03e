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
    tcase_add_test(tests, a_refused_request_leaves_the_device_working);
    tcase_add_test(tests, after_a_fault_nothing_lands_and_later_calls_say_why);
}

/* The stand-ins catch what a GPU would punish only now and then. Each module here is the real
 * device with one bug planted by meson.build, and must fail a check that the real one passes. */
#include "kernels/cuda/tests/rig.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool check_transposition(ls_device *device, ls_error *error) {
    const ls_sample sample = RIG_SAMPLE("transpose", RIG_INTS(0, 1), LS_TYPE(LS_F32, 40, 40));
    return rig_check_op(&(rig){device}, "transpose", &sample, error);
}

static bool check_product(ls_device *device, int k, int m, ls_error *error) {
    const ls_sample sample =
        RIG_SAMPLE("matmul", RIG_INTS(1, 0), LS_TYPE(LS_F32, k, m), LS_TYPE(LS_F32, k, 4));
    return rig_check_op(&(rig){device}, "matmul", &sample, error);
}

static bool check_short_sums(ls_device *device, ls_error *error) {
    return check_product(device, 3, 5, error);
}

static bool check_long_sums(ls_device *device, ls_error *error) {
    return check_product(device, 5, 3, error);
}

static bool check_reduction(ls_device *device, ls_error *error) {
    return rig_check_collective(&(rig){device}, "all_reduce", 2, LS_TYPE(LS_F32, 9), error);
}

static const struct {
    const char *module, *options;
    bool (*check)(ls_device *device, ls_error *error);
    const char *symptom;
} bugs[] = {
    {"tests/libmissing-synchronise.so", "", check_transposition, "wrong transpose"},
    {"tests/libmissing-barrier.so", "", check_transposition, "wrong transpose"},
    {"tests/libleading-dimension.so", "", check_short_sums, "leading dimension 3 of B"},
    {"tests/libleading-dimension.so", "", check_long_sums, "overrun an allocation"},
    {"tests/libunset-stream.so", "", check_short_sums, "default stream"},
    {"tests/libmissing-event.so", "nccl=off", check_reduction, "wrong all_reduce"},
    {"tests/libwrong-gpu.so", "", check_reduction, "on one GPU"},
};

START_TEST(a_planted_bug_is_caught) {
    ls_error error;
    ls_device *device = rig_open(STAND_IN, bugs[_i].options);
    ck_assert_ok(bugs[_i].check(device, &error), error);
    device->close(device);

    device = rig_open(bugs[_i].module, bugs[_i].options);
    ck_assert(!bugs[_i].check(device, &error));
    ck_assert_msg(strstr(error.message, bugs[_i].symptom), "%s", error.message);
    device->close(device);
}
END_TEST

/* The read ends the process: by a signal, or by a sanitizer's report, which is not wanted here. */
START_TEST(a_host_read_of_device_memory_faults) {
    ls_device *device = rig_open("tests/libhost-read.so", "");
    const pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0) {
        ls_error error;
        close(STDERR_FILENO);
        (void)check_transposition(device, &error);
        _exit(0);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_ne(status, 0);
    device->close(device);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_planted_bug_is_caught, 0, LS_LENGTH(bugs));
    tcase_add_test(tests, a_host_read_of_device_memory_faults);
}

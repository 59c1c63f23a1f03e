#include "kernels/module.h"
#include "reference/base/error.h"
#include "reference/base/tests/suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* By a bare name, which must mean the file in the current folder. */
static ls_device *open_built(const char *name, ls_error *error) {
    const char *build = getenv("LOCKSTEP_BUILD");
    ck_assert(build && chdir(build) == 0 && chdir("kernels/example") == 0);
    return ls_open_module(name, &(ls_device_config){.only_rank = -1}, error);
}

START_TEST(the_example_computes_and_refuses_what_it_lacks) {
    ls_error error;
    ls_device *device = open_built("example.so", &error);
    ck_assert_ok(device, error);
    float a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, 0, 1, 0, 1, -1}, y[4];
    const ls_tensor inputs[] = {{{LS_F32, 2, {2, 3}}, a}, {{LS_F32, 2, {2, 3}}, b}};
    ls_tensor output = {{LS_F32, 2, {2, 2}}, y};
    ls_call call = {"matmul", 2, 1, inputs, &output, {.ints = {0, 1}}};
    ck_assert_ok(device->run(device, 0, &call, &error), error);
    ck_assert(y[0] == 4 && y[1] == -1 && y[2] == 10 && y[3] == -1);

    output.type.dtype = LS_F16;
    ck_assert(!device->run(device, 0, &call, &error) && error.status == LS_UNSUPPORTED);
    call.op = "softmax";
    ck_assert(!device->run(device, 0, &call, &error) && strstr(error.message, "no op softmax"));
    call.op = "attention"; /* which is newer than the module, and never reaches it */
    ck_assert(!device->run(device, 0, &call, &error) && error.status == LS_UNSUPPORTED);
    ck_assert_ptr_nonnull(strstr(error.message, "does not name attention"));
    device->close(device);
}
END_TEST

static const struct {
    const char *file, *message;
    ls_status status;
} mistakes[] = {
    {"absent.so", "No such file", LS_INVALID},
    {"../../build.ninja", "not a readable shared object", LS_INVALID},
    {"broken_unnamed.so", "exports no lockstep_module", LS_INVALID},
    {"broken_other_version.so", "of the device interface, but this lockstep has", LS_INVALID},
    {"broken_silent.so", "did not say why", LS_FAILED},
    {"broken_incomplete.so", "leaves `allocate` NULL", LS_INVALID},
};

START_TEST(a_bad_module_is_refused_with_the_cause) {
    ls_error error;
    ck_assert_ptr_null(open_built(mistakes[_i].file, &error));
    ck_assert_msg(strstr(error.message, mistakes[_i].message), "%s", error.message);
    ck_assert_ptr_nonnull(strstr(error.message, mistakes[_i].file));
    ck_assert_int_eq(error.status, mistakes[_i].status);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_example_computes_and_refuses_what_it_lacks);
    tcase_add_loop_test(tests, a_bad_module_is_refused_with_the_cause, 0, LS_LENGTH(mistakes));
}

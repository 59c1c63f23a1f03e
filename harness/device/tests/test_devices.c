/* Choosing a device by name. */
#include "harness/device/devices.h"
#include "harness/runner/tests/scratch.h"

#include <string.h>

START_TEST(only_an_nvidia_display_device_counts_as_a_gpu) {
    ck_assert(!ls_sees_nvidia_gpu("."));
    write_file("sys/bus/pci/devices/0:1/vendor", "0x8086\n");
    write_file("sys/bus/pci/devices/0:1/class", "0x030000\n");
    write_file("sys/bus/pci/devices/0:2/vendor", "0x10de\n");
    write_file("sys/bus/pci/devices/0:2/class", "0x060400\n"); /* a bridge */
    ck_assert(!ls_sees_nvidia_gpu("."));
    write_file("sys/bus/pci/devices/0:2/class", "0x030200\n");
    ck_assert(ls_sees_nvidia_gpu("."));
    write_file("container/dev/nvidiactl", "");
    ck_assert(ls_sees_nvidia_gpu("container"));
}
END_TEST

START_TEST(auto_never_hides_that_no_gpu_was_tested) {
    const char *output = shell(0, "lockstep doctor --backend auto; echo status $?");
    if (ls_sees_nvidia_gpu(""))
        ck_assert_msg(strstr(output, "on a GPU") || strstr(output, "status 3"), "%s", output);
    else if (!strstr(output, "on a GPU"))
        assert_contains(output, "No GPU was tested");
}
END_TEST

START_TEST(the_doctor_goes_on_past_what_is_missing) {
    const char *output =
        shell(0, "PATH=$LOCKSTEP_BUILD LOCKSTEP_PYTHON=./absent lockstep doctor || :");
    assert_contains(output, "works    sim:h100: sim:h100, simulated");
    assert_contains(output, "missing  torch: ");
    assert_contains(output, "works    cpu --launcher 'local'");
    assert_contains(output, "missing  cpu --launcher 'mpirun -np {ranks}': ");
    assert_contains(shell(2, "lockstep doctor --backend gpu"), "unknown backend 'gpu'");
}
END_TEST

START_TEST(the_example_module_passes_its_case) {
    shell(0, "cp \"$LOCKSTEP_BUILD/kernels/example/example.so\" . && lockstep run --strict "
             "\"$LOCKSTEP_SOURCE/kernels/example/layer.lua\" --backend example.so --out out");
    ck_assert_str_eq(column(report_in("out"), "status"), "pass");
}
END_TEST

START_TEST(state_that_cannot_be_saved_is_an_error) {
    write_cases("resume.lua", "ls.case('resume', function(t)\n"
                              "  t:check(t:train{steps = 2, restart_after = 1,\n"
                              "    optimizer = ls.adam{lr = 0.1}, model = function(m)\n"
                              "      return ls.sum(ls.exp(m:param('w', {3}, ls.normal(0, 1))))\n"
                              "    end} ~= nil, 'ran')\n"
                              "end)");
    shell(0, "mkdir tmp && TMPDIR=$PWD/tmp lockstep run resume.lua --backend cpu && rmdir tmp");
    assert_contains(shell(1, "TMPDIR=$PWD/tmp lockstep run resume.lua --backend cpu"),
                    "cannot save the state in");
}
END_TEST

void add_tests(TCase *tests) {
    use_scratch_folders(tests);
    tcase_add_test(tests, only_an_nvidia_display_device_counts_as_a_gpu);
    tcase_add_test(tests, auto_never_hides_that_no_gpu_was_tested);
    tcase_add_test(tests, the_doctor_goes_on_past_what_is_missing);
    tcase_add_test(tests, the_example_module_passes_its_case);
    tcase_add_test(tests, state_that_cannot_be_saved_is_an_error);
}

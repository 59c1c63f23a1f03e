/* The tensors that a fault sees and gives: their bits, and their size. */
#include "harness/format/safetensors.h"
#include "harness/runner/tests/scratch.h"

#define RUN "lockstep run a.lua --backend cpu --timeout 600 "

static void write_fault(const char *op, const char *body) {
    char text[1024];
    snprintf(text, sizeof text,
             "require 'lockstep'.fault{title = 'mine', ops = {%s = function(call) "
             "local x, y = call.inputs[1], call.outputs[1] %s end}}",
             op, body);
    write_file("f.lua", text);
}

static void write_cast_of_nans(void) {
    uint32_t bits[] = {0x3f800000, 0x7fffffff, 0xff800001, 0x7fc00000};
    ls_named_tensor x = {"x", {{LS_F32, 1, {LS_LENGTH(bits)}}, bits}};
    ls_error error;
    ck_assert_ok(ls_safetensors_write("x.safetensors", &(ls_archive){&x, 1}, &error), error);
    write_cases("a.lua", "ls.case('one', {allow = {'nonfinite'}}, function(t) t:equal(t:eval("
                         "function(m) return ls.cast(m:input('x', {4}, ls.file('x.safetensors', "
                         "'x')), 'bf16') end):values('out')[1], 1) end)");
}

/* Adding the rounding bias to 0x7fffffff carries into the sign, and leaves -0. */
START_TEST(the_nans_of_a_file_reach_the_device_bit_for_bit) {
    write_cast_of_nans();
    shell(0, RUN);
    write_fault("cast",
                "if y.dtype ~= 'bf16' then return end local bits = x:bits() "
                "assert(x.dtype ~= 'f32' or bits[2] == 0x7fffffff and bits[3] == 0xff800001) "
                "call:give(1, y:with_bits({bits[2] + 0x8000 >> 16}, 2))");
    assert_contains(shell(1, RUN "--fault f.lua"), "audit: cast");
}
END_TEST

/* Judges take all NaNs for one value, so this fault changes something and escapes. */
START_TEST(a_fault_can_change_only_the_sign_of_a_nan) {
    write_cast_of_nans();
    write_fault("cast", "if y.dtype == 'bf16' then "
                        "call:give(1, y:with_bits({y:bits(4, 1)[1] ~ 0x8000}, 4)) end");
    assert_contains(shell(1, "lockstep faults a.lua --backend cpu --fault f.lua"), "ESCAPED f");
}
END_TEST

/* The seven lists take 560 MiB, which is more than a case may hold. */
START_TEST(a_fault_may_list_a_large_tensor_or_spoil_one_element_of_it) {
    write_cases("a.lua", "ls.case('one', function(t) t:check(t:eval(function(m) return "
                         "-m:input('x', {5, 1 << 20}, ls.fill(1)) end):peak_bytes() > 0) end)");
    write_fault("neg", "local lists = {} for i = 1, 7 do lists[i] = x:bits() end "
                       "call:give(1, y:with_values({2}, #lists[4]))");
    assert_contains(shell(1, RUN "--fault f.lua --skip-judges envelope,twin,replay"),
                    "element [4, 1048575]");
}
END_TEST

void add_tests(TCase *tests) {
    use_scratch_folders(tests);
    tcase_add_test(tests, the_nans_of_a_file_reach_the_device_bit_for_bit);
    tcase_add_test(tests, a_fault_can_change_only_the_sign_of_a_nan);
    tcase_add_test(tests, a_fault_may_list_a_large_tensor_or_spoil_one_element_of_it);
}

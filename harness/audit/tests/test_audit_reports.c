/* What the audit says of a call: hints for a wrong factor, and bounds that were too wide to tell.
 */
#include "harness/audit/audit.h"
#include "kernels/cpu/device.h"
#include "reference/ops/tests/trial.h"

#include <string.h>

enum { ROWS = 6, COLUMNS = 40, ALL = ROWS * COLUMNS };

static ls_op_check open_check(ls_error *error) {
    ls_device *device = ls_open_cpu_device(&(ls_device_config){.only_rank = -1}, error);
    ck_assert_ok(device, *error);
    return (ls_op_check){device, .error = error};
}

static void close_check(ls_op_check *check) {
    check->device->close(check->device);
    ls_arena_free(&check->arena);
}

static ls_op_call audit(ls_op_check *check, const trial *call) {
    const ls_op_call seen = {call->def,      call->sample->args.attrs,
                             call->n_inputs, call->n_outputs,
                             call->inputs,   call->outputs};
    ck_assert_ok(ls_audit(check, &seen), *check->error);
    return seen;
}

static const struct {
    ls_dtype dtype;
    int first, count;
    double factor;
    const char *hint;
} factors[] = {
    {LS_F32, 4 * COLUMNS, COLUMNS, 0.5, "row 4 is wrong by a constant factor of 0.5"},
    {LS_F32, 0, COLUMNS, 1.001, "row 0 is wrong by a constant factor of 1.001"},
    {LS_BF16, COLUMNS, COLUMNS, 0, "row 1 is zero"},
    {LS_BF16, 0, ALL, -2, "the whole tensor is wrong by a constant factor of -2"},
    {LS_F16, 0, ALL, 1.02, "the whole tensor is wrong by a constant factor of 1.02"},
    {LS_F32, 0, ALL, 0, "the whole tensor is zero"},
    {LS_F32, 7, 1, 3, ""},
    {LS_F32, 0, COLUMNS / 2, 3, ""},
};

START_TEST(a_common_factor_is_named) {
    ls_error error;
    ls_op_check check = open_check(&error);
    const trial call =
        TRIAL(&check.arena, "softmax", NO_ARGS, {LS_TYPE(factors[_i].dtype, 2, ROWS / 2, COLUMNS)});
    run_on(check.device, &call);
    for (int i = factors[_i].first; i < factors[_i].first + factors[_i].count; i++)
        ls_tensor_set(call.outputs, i, ls_tensor_get(call.outputs, i) * factors[_i].factor);
    audit(&check, &call);
    ck_assert(check.failure.failed && !check.failure.inconclusive);
    ck_assert_str_eq(check.failure.hint, factors[_i].hint);
    close_check(&check);
}
END_TEST

START_TEST(a_wide_bound_is_no_pass_without_a_probe) {
    const bool is_wide = _i & 1, probed = _i & 2;
    ls_error error;
    ls_op_check check = open_check(&error);
    ls_verdict verdict = {0};
    check.device->liberties.half_accumulator = is_wide;
    const trial call = TRIAL(&check.arena, "matmul", NO_ARGS, {LS_TYPE(LS_F16, 2, 1000)},
                             {LS_TYPE(LS_F16, 1000, 3)});
    run_on(check.device, &call);
    const ls_op_call seen = audit(&check, &call);
    ck_assert_ok(ls_report_inconclusive(&check, &seen, probed, &verdict), error);
    ck_assert_int_eq(check.failure.failed, is_wide && !probed);
    ck_assert_int_eq(check.failure.inconclusive, is_wide && !probed);
    ck_assert_int_eq(strstr(verdict.judges[LS_JUDGE_AUDIT].note, "exact probe") != NULL,
                     is_wide && probed);
    close_check(&check);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_common_factor_is_named, 0, LS_LENGTH(factors));
    tcase_add_loop_test(tests, a_wide_bound_is_no_pass_without_a_probe, 0, 4);
}

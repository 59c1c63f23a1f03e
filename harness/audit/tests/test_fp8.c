/* The adder is measured as the models define it, and FP8's own noise hides no error. */
#include "harness/audit/adder.h"
#include "harness/backend/device_backend.h"
#include "harness/judge/judge.h"
#include "kernels/cpu/device.h"
#include "reference/passes/tests/model.h"
#include "reference/run/forwarder.h"

#include <string.h>

#define assert_has(text, part) ck_assert_msg(strstr(text, part), "no '%s' in: %s", part, text)

static ls_device *open_model(const char *gpu, const char *option) {
    const ls_property on = {option, "on"};
    ls_error error;
    ls_device *device =
        ls_open_simulated_device(gpu, &(ls_device_config){&on, option != NULL, -1}, &error);
    ck_assert_ok(device, error);
    return device;
}

static const struct {
    const char *gpu, *option;
    ls_dtype dtype;
    ls_adder adder;
} adders[] = {
    {"h100", NULL, LS_E4M3, {13, 128}}, {"h100", "fast_accumulation", LS_E5M2, {13, 0}},
    {"b200", NULL, LS_E4M3, {25}},      {"h100", NULL, LS_BF16, {25}},
    {"a100", NULL, LS_F16, {24}},       {"v100", NULL, LS_F16, {23}},
    {"a100", "tf32", LS_F32, {24}},
};

START_TEST(the_measured_adder_is_the_modelled_one) {
    ls_error error;
    ls_op_check check = {open_model(adders[_i].gpu, adders[_i].option), .error = &error};
    ls_adder adder;
    ck_assert_ok(ls_measure_adder(&check, adders[_i].dtype, &adder), error);
    ck_assert_int_eq(adder.bits, adders[_i].adder.bits);
    ck_assert_int_eq(adder.span, adders[_i].adder.span);
    ck_assert(ls_declares_adder(&check.device->liberties, adders[_i].dtype, adder));
    ls_arena_free(&check.arena);
    check.device->close(check.device);
}
END_TEST

START_TEST(a_declaration_covers_no_worse_adder) {
    const ls_liberties hopper = {.fp8_sum_bits = 13, .fp8_sum_span = 128};
    ck_assert(ls_declares_adder(&hopper, LS_E4M3, (ls_adder){14, 64}));
    ck_assert(!ls_declares_adder(&hopper, LS_E4M3, (ls_adder){12, 128}));
    ck_assert(!ls_declares_adder(&hopper, LS_E4M3, (ls_adder){13, 256}));
    ck_assert(!ls_declares_adder(&hopper, LS_E4M3, (ls_adder){13, 0}));
    ck_assert(!ls_declares_adder(&hopper, LS_BF16, (ls_adder){13, 128}));
    ck_assert(!ls_declares_adder(&(ls_liberties){0}, LS_E4M3, (ls_adder){22, 16}));
}
END_TEST

/* sim:h100, on which the last output of every call of `op` is multiplied by `factor`. */
typedef struct {
    ls_forwarder forwarder;
    const char *op;
    double factor;
} skewed_device;

static bool run_skewed(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    const skewed_device *self = (const skewed_device *)device;
    if (!self->forwarder.inner->run(self->forwarder.inner, rank, call, error))
        return false;
    const ls_tensor *y = &call->outputs[call->n_outputs - 1];
    for (int64_t i = 0; strcmp(call->op, self->op) == 0 && i < ls_elements(&y->type); i++)
        ls_tensor_set(y, i, ls_tensor_get(y, i) * self->factor);
    return true;
}

static void close_skewed(ls_device *device) {
    ls_device *inner = ((ls_forwarder *)device)->inner;
    inner->close(inner);
}

static ls_device *skew(skewed_device *self, const char *op, double factor) {
    ls_device *inner = open_model("h100", NULL);
    *self = (skewed_device){.op = op, .factor = factor};
    ls_forward(&self->forwarder, inner, inner->extension);
    self->forwarder.device.run = run_skewed;
    self->forwarder.device.close = close_skewed;
    return &self->forwarder.device;
}

static ls_failure judge(ls_device *device, ls_scaling scaling, unsigned skipped) {
    test_model *model = model_mlp(3, LS_F32);
    model->job.steps = 2;
    model->job.amp = (ls_amp){LS_O1, LS_BF16, .fp8 = {scaling, 4}};
    ls_error error;
    ls_backend *backend = ls_new_device_backend(device, NULL, &error);
    ck_assert_ok(backend, error);
    ls_run *run = ls_run_job(backend, &model->job, &(ls_judging){.skipped = skipped}, &error);
    ck_assert_ok(run, error);
    const ls_failure failure = run->verdict.failure;
    ck_assert(failure.failed || run->verdict.steps[2].conclusive);
    ls_run_free(run);
    backend->close(backend);
    model_free(model);
    return failure;
}

enum { OP_JUDGES = 1 << LS_JUDGE_AUDIT | 1 << LS_JUDGE_PROBE | 1 << LS_JUDGE_REPLAY };

/* As for a framework, whose ops cannot be watched. One E4M3 rounding may err by twice as much. */
START_TEST(the_envelope_sees_three_percent) {
    skewed_device device;
    ck_assert(!judge(skew(&device, "scaled_matmul", 1), (ls_scaling)_i, 0).failed);
    const ls_failure failure =
        judge(skew(&device, "scaled_matmul", 1.03), (ls_scaling)_i, OP_JUDGES);
    ck_assert_str_eq(failure.judge, "envelope");
    ck_assert_int_eq(failure.step, 1);
}
END_TEST

START_TEST(a_history_that_is_one_bit_off_is_seen) {
    skewed_device device;
    const ls_failure failure =
        judge(skew(&device, "amax", 1 + 0x1p-23), LS_DELAYED_SCALING, OP_JUDGES);
    ck_assert_str_eq(failure.judge, "update");
    assert_has(failure.tensor, "amax/");
}
END_TEST

START_TEST(an_undeclared_adder_is_named) {
    ls_device *device = open_model("h100", NULL);
    device->liberties.fp8_sum_bits = 0;
    const ls_failure failure = judge(device, LS_CURRENT_SCALING, 0);
    ck_assert_str_eq(failure.op, "scaled_matmul");
    assert_has(failure.hint, "keeps 13 fraction bits, for 128 products at a time");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_measured_adder_is_the_modelled_one, 0, LS_LENGTH(adders));
    tcase_add_test(tests, a_declaration_covers_no_worse_adder);
    tcase_add_loop_test(tests, the_envelope_sees_three_percent, LS_CURRENT_SCALING,
                        LS_BLOCK_SCALING + 1);
    tcase_add_test(tests, a_history_that_is_one_bit_off_is_seen);
    tcase_add_test(tests, an_undeclared_adder_is_named);
}

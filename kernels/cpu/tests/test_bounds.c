/* The audit's bounds, held against devices that share no kernel with the reference.
 * LOCKSTEP_TEST_SEEDS asks for a longer search. */
#include "kernels/cpu/device.h"
#include "reference/ops/tests/trial.h"

#include <stdlib.h>
#include <string.h>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

static int seed_count(void) {
    const char *text = getenv("LOCKSTEP_TEST_SEEDS");
    return text ? (int)strtol(text, NULL, 10) : 6;
}

static void run_and_audit(trial *call, void *context) {
    ls_device *device = context;
    if (call->outputs[0].type.dtype == LS_BF16 && strcmp(device->name, "sim:v100") == 0)
        return; /* Volta has no bf16 */
    run_on(device, call);
    assert_accepted(call, &device->liberties);
}

static void audit_on_cpu(const ls_op_def *def, void (*visit)(trial *call, void *context)) {
    ls_error error;
    ls_device *device = ls_open_cpu_device(&(ls_device_config){.only_rank = -1}, &error);
    ck_assert_ok(device, error);
    each_trial(def, seed_count(), visit, device);
    device->close(device);
}

START_TEST(every_sample_passes_on_the_cpu_device) {
    audit_on_cpu(ls_op_at(_i), run_and_audit);
}
END_TEST

START_TEST(every_half_precision_number_passes) {
    static const struct {
        const char *op;
        int approximate;
    } calls[] = {{"neg"},  {"sqrt"},    {"rsqrt"}, {"exp"},     {"log"},       {"relu"},
                 {"tanh"}, {"sigmoid"}, {"gelu"},  {"gelu", 1}, {"gelu_grad"}, {"gelu_grad", 1}};
    ls_error error;
    ls_device *device = ls_open_cpu_device(&(ls_device_config){.only_rank = -1}, &error);
    ck_assert_ptr_nonnull(device);
    for (int i = 0; i < LS_LENGTH(calls); i++) {
        ls_arena arena = {0};
        const ls_op_def *def = ls_find_op(calls[i].op);
        ls_sample_input x = {LS_TYPE(_i ? LS_BF16 : LS_F16, 1 << 16)};
        ls_sample *sample = new_sample(def->name, (ls_args){.attrs.ints = {calls[i].approximate}},
                                       (ls_sample_input[]){x, x}, def->min_inputs, &arena);
        trial call = new_trial(def, sample, 0, false, &arena);
        for (int code = 0; code < 1 << 16; code++)
            ((uint16_t *)call.inputs[call.n_inputs - 1].data)[code] = (uint16_t)code;
        run_and_audit(&call, device);
        ls_arena_free(&arena);
    }
    device->close(device);
}
END_TEST

#ifdef __SSE__
/* The processor's own flush-to-zero and denormals-are-zero modes make a device that flushes. */
static void run_flushing_and_audit(trial *call, void *context) {
    ls_device *device = context;
    unsigned saved = _mm_getcsr();
    _mm_setcsr(saved | 0x8040);
    run_on(device, call);
    _mm_setcsr(saved);
    ls_liberties liberties = device->liberties;
    liberties.flushes_subnormals = true;
    assert_accepted(call, &liberties);
}

START_TEST(every_sample_passes_with_subnormals_flushed) {
    /* In those modes glibc's log of a subnormal is neither its logarithm nor that of 0. */
    if (strcmp(ls_op_at(_i)->name, "log") != 0)
        audit_on_cpu(ls_op_at(_i), run_flushing_and_audit);
}
END_TEST
#endif

static const struct {
    const char *gpu, *liberty;
} models[] = {
    {"v100"}, {"v100", "half_accumulator"}, {"a100"}, {"a100", "tf32"},
    {"h100"}, {"h100", "half_accumulator"}, {"b200"}, {"b200", "tf32"},
};

START_TEST(every_product_passes_on_the_tensor_core_models) {
    ls_property option = {models[_i].liberty, "on"};
    ls_device_config config = {&option, option.key != NULL, .only_rank = -1};
    ls_error error;
    ls_device *device = ls_open_simulated_device(models[_i].gpu, &config, &error);
    ck_assert_ok(device, error);
    each_trial(ls_find_op("matmul"), seed_count(), run_and_audit, device);
    each_trial(ls_find_op("attention"), seed_count() / 3, run_and_audit, device);
    each_trial(ls_find_op("attention_grad"), seed_count() / 3, run_and_audit, device);
    device->close(device);
}
END_TEST

START_TEST(every_fp8_product_passes_on_the_models_that_have_them) {
    const ls_property fast = {"fast_accumulation", _i == 1 ? "on" : "off"};
    const ls_device_config config = {&fast, 1, .only_rank = -1};
    ls_error error;
    ls_device *device = ls_open_simulated_device(_i < 2 ? "h100" : "b200", &config, &error);
    ck_assert_ok(device, error);
    each_trial(ls_find_op("scaled_matmul"), seed_count(), run_and_audit, device);
    device->close(device);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_sample_passes_on_the_cpu_device, 0, ls_op_count());
    tcase_add_loop_test(tests, every_half_precision_number_passes, 0, 2);
#ifdef __SSE__
    tcase_add_loop_test(tests, every_sample_passes_with_subnormals_flushed, 0, ls_op_count());
#endif
    tcase_add_loop_test(tests, every_product_passes_on_the_tensor_core_models, 0,
                        LS_LENGTH(models));
    tcase_add_loop_test(tests, every_fp8_product_passes_on_the_models_that_have_them, 0, 3);
}

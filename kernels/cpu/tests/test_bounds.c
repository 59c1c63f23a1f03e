/* The audit's bounds, held against devices that share no kernel with the reference.
 * LOCKSTEP_TEST_SEEDS asks for a longer search. */
#include "kernels/cpu/device.h"
#include "reference/ops/tests/trial.h"

#include <stdlib.h>
#include <string.h>

static int seed_count(void) {
    const char *text = getenv("LOCKSTEP_TEST_SEEDS");
    return text ? (int)strtol(text, NULL, 10) : 8;
}

static void run_and_audit(trial *call, void *context) {
    ls_device *device = context;
    if (call->outputs[0].type.dtype == LS_BF16 && strcmp(device->name, "sim:v100") == 0)
        return; /* Volta has no bf16 */
    run_on(device, call);
    assert_accepted(call, &device->liberties);
}

static void audit_samples(ls_device *device, const ls_op_def *def) {
    ck_assert_ptr_nonnull(device);
    each_trial(def, seed_count(), run_and_audit, device);
    device->close(device);
}

START_TEST(every_sample_passes_on_the_cpu_device) {
    ls_error error;
    audit_samples(ls_open_cpu_device(&(ls_device_config){.only_rank = -1}, &error), ls_op_at(_i));
}
END_TEST

static const struct {
    const char *gpu, *liberty;
} models[] = {
    {"v100"}, {"v100", "half_accumulator"}, {"a100"}, {"a100", "tf32"},
    {"h100"}, {"h100", "half_accumulator"}, {"b200"}, {"b200", "tf32"},
};

START_TEST(every_matmul_passes_on_the_tensor_core_models) {
    ls_property option = {models[_i].liberty, "on"};
    ls_device_config config = {&option, option.key != NULL, .only_rank = -1};
    ls_error error;
    audit_samples(ls_open_simulated_device(models[_i].gpu, &config, &error), ls_find_op("matmul"));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_sample_passes_on_the_cpu_device, 0, ls_op_count());
    tcase_add_loop_test(tests, every_matmul_passes_on_the_tensor_core_models, 0, LS_LENGTH(models));
}

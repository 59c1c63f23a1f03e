/* Every op of the table, in every dtype, held against the reference's bounds. */
#include "kernels/cpu/device.h"
#include "reference/base/tests/suite.h"
#include "reference/ops/evaluate.h"
#include "reference/ops/sample.h"

#include <omp.h>
#include <string.h>

enum { SEEDS = 4, POISON = 0x7b };

static void new_output(ls_tensor *output, const ls_type *type, ls_arena *arena) {
    ls_error error;
    ck_assert_ok(ls_tensor_new(output, type, arena, &error), error);
    memset(output->data, POISON, ls_bytes(type));
}

static void run_op(ls_device *device, const ls_op_def *def, const ls_sample *sample, uint64_t seed,
                   ls_evaluation *audit, ls_arena *arena) {
    ls_error error;
    ls_tensor inputs[LS_MAX_SAMPLE_INPUTS], outputs[LS_MAX_OUTPUTS];
    ck_assert_ok(ls_draw_sample(sample, seed, seed % 2, inputs, arena, &error), error);
    for (int output = 0; output < sample->outputs.count; output++)
        new_output(&outputs[output], &sample->outputs.types[output], arena);
    const ls_call call = {def->name, sample->n_inputs, sample->outputs.count,
                          inputs,    outputs,          sample->args.attrs};
    ck_assert_ok(device->run(device, 0, &call, &error), error);
    ck_assert_ok(ls_evaluate(&call, audit, &error), error);
}

static void run_collective(ls_device *device, const ls_op_def *def, const ls_sample *sample,
                           uint64_t seed, ls_evaluation *audit, ls_arena *arena) {
    ls_error error;
    ls_collective call = {def->name, (int)sample->args.attrs.ints[LS_COLLECTIVE_SIZE]};
    for (int member = 0; member < call.size; member++) {
        call.ranks[member] = member;
        ck_assert_ok(ls_draw_sample(sample, seed * LS_MAX_RANKS + (uint64_t)member, seed % 2,
                                    &call.inputs[member], arena, &error),
                     error);
        new_output(&call.outputs[member], &sample->outputs.types[0], arena);
    }
    ck_assert_ok(device->collective(device, &call, &error), error);
    ck_assert_ok(ls_evaluate_collective(&call, audit, &error), error);
    for (int member = 1; !(def->flags & LS_OP_SCATTERS) && member < call.size; member++)
        ck_assert_int_eq(ls_first_difference(&call.outputs[0], &call.outputs[member]), -1);
}

/* Returns the number of samples. */
static int audit_op(ls_device *device, const ls_op_def *def, ls_dtype dtype) {
    ls_arena arena = {0};
    ls_error error;
    ls_samples samples;
    ck_assert_ok(ls_list_samples(def, dtype, &samples, &arena, &error), error);
    for (int trial = 0; trial < samples.count * SEEDS; trial++) {
        const ls_sample *sample = &samples.items[trial / SEEDS];
        ls_arena tensors = {0};
        ls_evaluation audit = {LS_AUDIT, &device->liberties};
        (def->flags & LS_OP_COLLECTIVE ? run_collective : run_op)(
            device, def, sample, (uint64_t)trial, &audit, &tensors);
        ck_assert_msg(audit.n_wrong == 0, "%s %s, trial %d, %s: output %d[%d] is %a, not %a +- %a",
                      device->name, def->name, trial, ls_type_text(sample->outputs.types).text,
                      audit.first.output, (int)audit.first.index, audit.first.got, audit.first.want,
                      audit.first.bound);
        ls_arena_free(&tensors);
    }
    ls_arena_free(&arena);
    return samples.count;
}

START_TEST(each_op_is_within_its_bound) {
    const ls_op_def *def = ls_op_at(_i);
    ls_error error;
    ls_device *device = ls_open_cpu_device(&(ls_device_config){.only_rank = -1}, &error);
    ck_assert_ok(device, error);
    int samples = 0;
    for (ls_dtype dtype = LS_F64; dtype <= LS_U8; dtype++)
        samples += audit_op(device, def, dtype);
    ck_assert(samples > 0 || def->flags & (LS_OP_MARKER | LS_OP_VIEW));
    device->close(device);
}
END_TEST

static const struct {
    const char *gpu;
    ls_property option;
    ls_dtype dtype;
} simulated[] = {
    {"v100", {"tf32", "off"}, LS_F16},  {"a100", {"tf32", "off"}, LS_BF16},
    {"a100", {"tf32", "on"}, LS_F32},   {"h100", {"tf32", "off"}, LS_F32},
    {"h100", {"tf32", "off"}, LS_F16},  {"b200", {"tf32", "on"}, LS_F32},
    {"h100", {"tf32", "off"}, LS_BF16}, {"h100", {"half_accumulator", "on"}, LS_F16},
};

START_TEST(tensor_cores_stay_within_what_they_declare) {
    ls_error error;
    const ls_device_config config = {&simulated[_i].option, 1, .only_rank = -1};
    ls_device *device = ls_open_simulated_device(simulated[_i].gpu, &config, &error);
    ck_assert_ok(device, error);
    ck_assert_int_gt(audit_op(device, ls_find_op("matmul"), simulated[_i].dtype), 0);
    device->close(device);
}
END_TEST

/* On tensors that are large enough to be shared among threads. */
START_TEST(threads_change_no_bit) {
    static const char *const ops[] = {"sum", "mul", "softmax_grad", "mse"};
    ls_arena arena = {0};
    ls_error error;
    ls_device *device = ls_open_cpu_device(&(ls_device_config){.only_rank = -1}, &error);
    const ls_type type = LS_TYPE(_i % 2 ? LS_F32 : LS_BF16, 301, 331);
    const ls_type results[] = {LS_TYPE(type.dtype, 331), type, type, {type.dtype}};
    const ls_sample sample = {2, {{type}, {type}}};
    ls_tensor inputs[2], outputs[2];
    ck_assert_ok(device && ls_draw_sample(&sample, 1, false, inputs, &arena, &error), error);
    for (int run = 0; run < 2; run++) {
        omp_set_num_threads(1 + 2 * run);
        new_output(&outputs[run], &results[_i / 2], &arena);
        const ls_call call = {ops[_i / 2], _i / 2 ? 2 : 1, 1, inputs, &outputs[run], {{0, 1}, {7}}};
        ls_evaluation audit = {LS_AUDIT, &device->liberties};
        ck_assert_ok(device->run(device, 0, &call, &error) && ls_evaluate(&call, &audit, &error),
                     error);
        ck_assert_int_eq(audit.n_wrong, 0);
    }
    ck_assert_int_eq(ls_first_difference(&outputs[0], &outputs[1]), -1);
    device->close(device);
    ls_arena_free(&arena);
}
END_TEST

/* In bf16, 256 + 1 is 256, so the ones survive only where they meet each other first. */
START_TEST(a_ring_rounds_at_every_hop) {
    ls_arena arena = {0};
    ls_error error;
    ls_collective call = {"all_reduce", 3, {0, 1, 2}};
    for (int member = 0; member < 3; member++) {
        new_output(&call.inputs[member], &LS_TYPE(LS_BF16, 3), &arena);
        new_output(&call.outputs[member], &LS_TYPE(LS_BF16, 3), &arena);
        for (int i = 0; i < 3; i++)
            ls_tensor_set(&call.inputs[member], i, member == 0 ? 256 : 1);
    }
    ck_assert_ok(ls_cpu_collective(&call, &error), error);
    for (int i = 0; i < 3; i++)
        ck_assert_double_eq(ls_tensor_get(&call.outputs[2], i), i == 0 ? 258 : 256);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_op_is_within_its_bound, 0, ls_op_count());
    tcase_add_loop_test(tests, tensor_cores_stay_within_what_they_declare, 0, LS_LENGTH(simulated));
    tcase_add_loop_test(tests, threads_change_no_bit, 0, 8);
    tcase_add_test(tests, a_ring_rounds_at_every_hop);
}

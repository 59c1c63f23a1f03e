/* Kernel tests at large and swept shapes, on devices that are wrong in one known way. */
#include "harness/audit/kernel_shapes.h"
#include "harness/audit/product.h"
#include "harness/device/devices.h"
#include "reference/base/tests/suite.h"
#include "reference/run/forwarder.h"

#include <math.h>
#include <string.h>

enum { M = 300, N = 200, K = 150, OCTAVES = 12 };

typedef struct spoiler spoiler;
struct spoiler {
    ls_forwarder forwarder;
    const char *op;
    void (*spoil)(spoiler *self, const ls_call *call); /* after each call of `op` */
    int calls;
    unsigned kinds[2][OCTAVES + 1]; /* bits: the kinds of length seen, by axis and octave */
    ls_error error;
    ls_kernel_test test;
};

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    spoiler *self = (spoiler *)device;
    if (!self->forwarder.inner->run(self->forwarder.inner, rank, call, error))
        return false;
    if (self->spoil && strcmp(call->op, self->op) == 0) {
        self->calls++;
        self->spoil(self, call);
    }
    return true;
}

static ls_kernel_test *start(spoiler *self, const char *device, const char *kernel,
                             ls_dtype dtype) {
    ls_device *inner = ls_open_device(device, &(ls_device_config){.only_rank = -1}, &self->error);
    ck_assert_ok(inner, self->error);
    ls_forward(&self->forwarder, inner, inner->extension);
    self->forwarder.device.run = run;
    self->op = self->op ? self->op : kernel;
    self->test = (ls_kernel_test){ls_find_op(kernel), kernel, dtype,
                                  .check = {&self->forwarder.device, .error = &self->error}};
    return &self->test;
}

static const ls_failure *end(spoiler *self, bool ok) {
    ok = ls_end_kernel_test(&self->test, ok);
    self->forwarder.inner->close(self->forwarder.inner);
    ck_assert_ok(ok, self->error);
    return &self->test.verdict.failure;
}

static void flip_lowest_bit(const ls_tensor *tensor, int64_t index) {
    ((unsigned char *)tensor->data)[(size_t)index * ls_dtype_size(tensor->type.dtype)] ^= 1;
}

static void flip_last(spoiler *self, const ls_call *call) {
    (void)self;
    flip_lowest_bit(call->outputs, ls_elements(&call->outputs[0].type) - 1);
}

static void flip_in_third_run(spoiler *self, const ls_call *call) {
    if (self->calls == 3)
        flip_lowest_bit(call->outputs, 123 * N + 45);
}

START_TEST(one_bit_of_one_element_is_found_with_and_without_the_devices_help) {
    spoiler self = {.spoil = flip_last};
    ls_kernel_test *test = start(&self, "cpu", "matmul", (ls_dtype)(_i / 2));
    if (_i % 2)
        self.forwarder.device.extension = NULL;
    const ls_product product = {{M, N, K, _i & 2, _i & 4}, true};
    const ls_failure *failure = end(&self, ls_try_product(test, &product, 1));
    ck_assert(failure->failed && !failure->inconclusive);
    ck_assert_str_eq(failure->op, "matmul");
    ck_assert_int_eq(failure->index, M * N - 1);
    ck_assert_ptr_nonnull(strstr(failure->message, "in 1 row, from 299 to 299"));
}
END_TEST

START_TEST(an_error_within_the_bound_is_found_if_it_does_not_repeat) {
    spoiler self = {.spoil = flip_in_third_run};
    ls_kernel_test *test = start(&self, "cpu", "matmul", LS_F32);
    const ls_failure *failure = end(&self, ls_try_product(test, &(ls_product){{M, N, K}}, 5));
    ck_assert_str_eq(failure->judge, "replay");
    ck_assert_int_eq(failure->index, 123 * N + 45);
    ck_assert_int_eq(self.calls, 3);
    json_t *json = ls_failure_json(failure);
    ck_assert_str_eq(json_string_value(json_object_get(json, "flipped_bits")), "0x00000001");
    json_decref(json);
}
END_TEST

static void enlarge(spoiler *self, const ls_call *call) {
    (void)self;
    for (int64_t i = 0; i < ls_elements(&call->outputs[0].type); i++)
        ls_tensor_set(call->outputs, i, 1.02 * ls_tensor_get(call->outputs, i));
}

START_TEST(a_long_bf16_sum_that_is_two_percent_too_large_fails) {
    spoiler self = {.spoil = enlarge};
    ls_kernel_test *test = start(&self, "cpu", "matmul", LS_BF16);
    const ls_product product = {{16, 16, 131072}, _i};
    const ls_failure *failure = end(&self, ls_try_product(test, &product, 1));
    ck_assert(failure->failed && !failure->inconclusive);
    ck_assert_str_eq(failure->op, "matmul");
}
END_TEST

static void find_nothing(spoiler *self, const ls_call *call) {
    (void)self;
    memset(call->outputs[0].data, 0xff, ls_bytes(&call->outputs[0].type));
}

static void spoil_first_operand(spoiler *self, const ls_call *call) {
    if (self->calls == 1)
        ls_tensor_set(call->outputs, 7, ls_tensor_get(call->outputs, 7) + 1);
}

START_TEST(the_devices_own_checking_is_checked) {
    spoiler self = {.op = _i ? "spread" : "spread_check",
                    .spoil = _i ? spoil_first_operand : find_nothing};
    ls_kernel_test *test = start(&self, "cpu", "matmul", LS_F32);
    const ls_failure *failure = end(&self, ls_try_product(test, &(ls_product){{M, N, K}, true}, 1));
    ck_assert(failure->failed);
    ck_assert_str_eq(failure->op, self.op);
}
END_TEST

/* Also that the numbers reach the ends of the type's range, and that no result is lost there. */
static void expect_numbers(spoiler *self, const ls_call *call) {
    double largest[2] = {0};
    for (int side = 0; side < 2; side++) {
        const ls_tensor *x = side ? call->outputs : call->inputs;
        for (int64_t i = 0; i < ls_elements(&x->type); i++)
            largest[side] = fmax(largest[side], fabs(ls_tensor_get(x, i)));
    }
    ck_assert(isfinite(largest[1]) && largest[1] >= ls_smallest_normal(self->test.dtype));
    self->kinds[0][0] |= (largest[0] > pow(ls_largest(self->test.dtype), 0.4)) |
                         (largest[0] < pow(ls_smallest_normal(self->test.dtype), 0.1)) << 1;
}

START_TEST(a_sound_device_passes_on_every_kind_and_scale_of_numbers) {
    spoiler self = {.spoil = expect_numbers};
    ls_kernel_test *test = start(&self, _i < 4 ? "cpu" : "sim:h100", "matmul", (ls_dtype)(_i % 4));
    static const int exponents[][2] = {{0, 0}, {2000, 0}, {-2000, 0}, {2000, 2000}, {-2000, -2000}};
    bool ok = true;
    for (int i = 0; ok && i < LS_LENGTH(exponents) * (LS_DATA_KINDS + 1); i++) {
        const int kind = i / LS_LENGTH(exponents), *wanted = exponents[i % LS_LENGTH(exponents)];
        const ls_product product = {
            {1 + i * 7 % 90, 1 + i * 11 % 80, 20 + i * 13 % 200, i & 1, i & 2},
            kind == LS_DATA_KINDS,
            (ls_data_kind)(kind % LS_DATA_KINDS),
            {wanted[0], wanted[1]}};
        ok = ls_try_product(test, &product, 2);
        ls_arena_free(&test->check.arena);
    }
    const ls_failure *failure = end(&self, ok);
    ck_assert_msg(!failure->failed, "%s", failure->message);
    ck_assert_int_eq(self.kinds[0][0], 3);
}
END_TEST

START_TEST(a_product_that_does_not_fit_is_refused_with_its_size) {
    spoiler self = {.spoil = flip_last};
    ls_kernel_test *test = start(&self, "cpu", "matmul", LS_F32);
    const ls_card card = {"small", "", 1 << 30};
    self.forwarder.device.extension =
        &(ls_extension){sizeof(ls_extension), &card, 1, self.forwarder.inner->extension->features};
    ck_assert(
        !ls_end_kernel_test(test, ls_try_product(test, &(ls_product){{32768, 32768, 1}, true}, 1)));
    ck_assert_msg(strstr(self.error.message, "needs 4.1 GiB"), "%s", self.error.message);
    ck_assert_int_eq(self.calls, 0);
    self.forwarder.inner->close(self.forwarder.inner);
}
END_TEST

static void note_lengths(spoiler *self, const ls_call *call) {
    for (int axis = 0; axis < 2; axis++) {
        const int64_t length = call->inputs[0].type.shape[axis];
        const int octave = ilogb((double)length);
        const int64_t quarter = octave < 2 ? 1 : INT64_C(1) << (octave - 2);
        self->kinds[axis][octave] |=
            (length % quarter == 0) | (length == (1 << octave) + 1) << 1 | (length % 2) << 2;
    }
}

START_TEST(the_sweep_meets_every_octave_of_every_axis_in_three_ways) {
    spoiler self = {.spoil = note_lengths};
    ls_kernel_test *test = start(&self, "cpu", "softmax", LS_F16);
    test->seed = (uint64_t)_i;
    ck_assert(!end(&self, ls_try_sweep(test, 1 << OCTAVES, 3))->failed);
    for (int axis = 0; axis < 2; axis++)
        for (int octave = 1; octave <= OCTAVES; octave++)
            ck_assert_int_eq(self.kinds[axis][octave], 7);
}
END_TEST

static void drop_last_term(spoiler *self, const ls_call *call) {
    (void)self;
    const int64_t count = ls_elements(&call->inputs[0].type);
    if (count > 1 << 16 && count % 2 && ls_elements(&call->outputs[0].type) == 1)
        ls_tensor_set(call->outputs, 0,
                      ls_tensor_get(call->outputs, 0) -
                          pow(ls_tensor_get(call->inputs, count - 1), 2));
}

START_TEST(the_sweep_sees_one_lost_term_of_a_long_16_bit_sum) {
    spoiler self = {.spoil = drop_last_term};
    ls_kernel_test *test = start(&self, "cpu", "squared_norm", LS_BF16);
    ck_assert(end(&self, ls_try_sweep(test, 1 << 16, 1))->failed);
}
END_TEST

static void choke_on_masked_block(spoiler *self, const ls_call *call) {
    (void)self;
    const int64_t n = call->inputs[0].type.shape[1];
    for (int64_t first = 0; n > 64 && first < ls_elements(&call->inputs[0].type); first += n) {
        int masked = 0;
        while (masked < 64 && ls_tensor_get(call->inputs, first + masked) == -INFINITY)
            masked++;
        if (masked == 64)
            ls_tensor_set(call->outputs, first + n - 1, NAN);
    }
}

START_TEST(a_masked_first_block_is_drawn_on_every_seed) {
    spoiler self = {.spoil = choke_on_masked_block};
    ls_kernel_test *test = start(&self, "cpu", "softmax", (ls_dtype)(_i % 4));
    test->seed = (uint64_t)_i;
    ck_assert(end(&self, _i % 3 ? ls_try_patterns(test) : ls_try_sweep(test, 128, 2))->failed);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, one_bit_of_one_element_is_found_with_and_without_the_devices_help, 0,
                        8);
    tcase_add_test(tests, an_error_within_the_bound_is_found_if_it_does_not_repeat);
    tcase_add_loop_test(tests, a_long_bf16_sum_that_is_two_percent_too_large_fails, 0, 2);
    tcase_add_loop_test(tests, the_devices_own_checking_is_checked, 0, 2);
    tcase_add_loop_test(tests, a_sound_device_passes_on_every_kind_and_scale_of_numbers, 0, 8);
    tcase_add_test(tests, a_product_that_does_not_fit_is_refused_with_its_size);
    tcase_add_loop_test(tests, the_sweep_meets_every_octave_of_every_axis_in_three_ways, 0, 4);
    tcase_add_test(tests, the_sweep_sees_one_lost_term_of_a_long_16_bit_sum);
    tcase_add_loop_test(tests, a_masked_first_block_is_drawn_on_every_seed, 0, 12);
}

/* The tensor-core models against their rules, where recorded results do not reach. */
#include "kernels/cpu/device.h"
#include "kernels/cpu/tensor_core.h"
#include "reference/base/tests/suite.h"
#include "reference/graph/tensor.h"
#include "reference/number/random.h"
#include "reference/number/round.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *gpu;
    ls_dtype input;
} modes[] = {
    {"v100", LS_F16}, {"a100", LS_F16},  {"a100", LS_BF16}, {"a100", LS_F32},
    {"h100", LS_F16}, {"h100", LS_BF16}, {"h100", LS_F32},
};

static float dot(const ls_core_mode *mode, const float *a, const float *b, int64_t k, float c) {
    ck_assert(ls_tensor_core_gemm(mode, &(ls_gemm){.m = 1, .n = 1, .k = k}, a, b, &c));
    return c;
}

static int exponent_of(double x, int lowest) {
    return ilogb(x) > lowest ? ilogb(x) : lowest;
}

/* The rules again, one number at a time and with libm, for finite values. */
static double plain_dot(const ls_core_mode *mode, const float *a, const float *b, int k) {
    const ls_tensor_core *core = mode->core;
    const int block = mode->input == LS_F32 ? core->tf32_block : core->half_block;
    const int lowest = mode->input == LS_F16 ? -14 : -126;
    double c = 0;
    for (int first = 0; first < k; first += block) {
        int top = c == 0 ? core->lowest_exponent : exponent_of(c, -126);
        for (int i = first; i < first + block && i < k; i++)
            if (a[i] != 0 && b[i] != 0)
                top = (int)fmax(top, exponent_of(a[i], lowest) + exponent_of(b[i], lowest));
        const double unit = ldexp(1, top - core->fraction_bits);
        double sum = trunc(c / unit);
        for (int i = first; i < first + block && i < k; i++)
            sum += trunc((double)a[i] * b[i] / unit);
        const double spacing = ls_ulp(LS_F32, sum * unit);
        c = trunc(sum * unit / spacing) * spacing;
    }
    return c;
}

/* Numbers of the input type, from subnormal up to 2^top, and an eighth of them zero. */
static void draw(float *x, int count, ls_dtype input, int top, uint64_t seed) {
    for (int i = 0; i < count; i++) {
        const uint64_t bits = ls_hash_word(seed, (uint64_t)i);
        const double value = ldexp((double)(bits % 4095) - 2047, top - 11 - (int)(bits >> 32 & 15));
        x[i] = bits >> 61 == 0 ? 0 : (float)ls_round(input, value);
    }
}

START_TEST(whole_products_follow_the_rules) {
    enum { M = 5, N = 37, K = 43 };
    const ls_core_mode mode = {ls_find_tensor_core(modes[_i].gpu), modes[_i].input};
    for (int trial = 0; trial < 12; trial++) {
        const int tops[2][3] = {{3, -12, 15}, {3, -66, 55}};
        const int top = tops[mode.input != LS_F16][trial / 4];
        const ls_gemm gemm = {M, N, K, trial & 1, trial & 2};
        float a[M * K], b[N * K], stored_a[M * K], stored_b[N * K], c[M * N] = {0};
        draw(a, M * K, mode.input, top, 2 * (uint64_t)trial);
        draw(b, N * K, mode.input, top, 2 * (uint64_t)trial + 1);
        for (int i = 0; i < M * K; i++)
            stored_a[gemm.transpose_a ? i % K * M + i / K : i] = a[i];
        for (int i = 0; i < N * K; i++)
            stored_b[gemm.transpose_b ? i : i % K * N + i / K] = b[i];
        ck_assert(ls_tensor_core_gemm(&mode, &gemm, stored_a, stored_b, c));
        for (int i = 0; i < M * N; i++)
            ck_assert_double_eq(c[i], plain_dot(&mode, a + i / N * K, b + i % N * K, K));
    }
}
END_TEST

/* What recorded results leave open: blocks in a chain, and two FP8 types together. */
START_TEST(fp8_blocks_are_chained) {
    const ls_core_mode h100 = {ls_find_tensor_core("h100"), LS_E5M2, .fp8_b = LS_E4M3};
    const ls_core_mode b200 = {ls_find_tensor_core("b200"), LS_E5M2, .fp8_b = LS_E4M3};
    float a[64] = {1, [32] = 0x1p-7F, 0x1p-8F}, b[64] = {1, [32] = 0x1p-6F, 0x1p-6F};
    ck_assert(dot(&h100, a, b, 64, 0) == 1 + 0x1p-13F);
    ck_assert(dot(&b200, a, b, 64, 0) == 1 + 0x3p-14F);
    ck_assert(dot(&h100, a + 32, b + 32, 32, 2) == 2);
    ck_assert(dot(&b200, a + 32, b + 32, 32, 0x1p11F) == 0x1p11F + 0x1p-12F);

    for (int i = 0; i < 32; i++) { /* the fullest block there is */
        a[i] = 1.75F;
        b[i] = 1.875F;
    }
    ck_assert(dot(&b200, a, b, 32, 0) == 105 && dot(&h100, a, b, 32, 0) == 105);
}
END_TEST

START_TEST(extremes) {
    const ls_core_mode bf16 = {ls_find_tensor_core("h100"), LS_BF16};
    const ls_core_mode tf32 = {bf16.core, LS_F32}, f16 = {bf16.core, LS_F16};
    ck_assert(dot(&bf16, (float[]){INFINITY, 1}, (float[]){-2, 1}, 2, 0) == -INFINITY);
    ck_assert(isnan(dot(&bf16, (float[]){0, 1}, (float[]){INFINITY, 1}, 2, 0)));
    ck_assert(isnan(dot(&bf16, (float[]){INFINITY, 1}, (float[]){1, -INFINITY}, 2, 0)));
    ck_assert(isnan(dot(&bf16, (float[]){1}, (float[]){NAN}, 1, 0)));
    ck_assert(dot(&bf16, (float[]){0x1p100F}, (float[]){0x1p100F}, 1, 0) == INFINITY);
    ck_assert(dot(&bf16, (float[]){1}, (float[]){1}, 1, -INFINITY) == -INFINITY);
    ck_assert(dot(&tf32, (float[]){0x1.007ffep0F}, (float[]){1}, 1, 0) == 0x1.004p0F);

    float largest[16]; /* the fullest block there is */
    for (int i = 0; i < 16; i++)
        largest[i] = 0x1.ffcp0F;
    ck_assert(dot(&f16, largest, largest, 16, 1.5F) == 16 * 0x1.ffcp0 * 0x1.ffcp0 + 1.5);
}
END_TEST

/* 2^12 + 15 * 2^-14 - 2^12, through a device. Tensor cores lose the small terms.
 */
static bool small_terms(const char *gpu, const ls_property *option, ls_dtype dtype, double *sum,
                        ls_error *error) {
    const ls_device_config config = {.options = option, .n_options = option != NULL};
    ls_device *device = ls_open_simulated_device(gpu, &config, error);
    if (!device)
        return false;
    ck_assert(device->simulated && !device->gpu && device->liberties.truncating_matmul);
    double a[32] = {0x1p6, [31] = -0x1p6}, b[32] = {0x1p6, [31] = 0x1p6}, data[3][32];
    for (int i = 1; i < 16; i++)
        a[i] = b[i] = 0x1p-7;
    const ls_tensor inputs[] = {{{dtype, 2, {1, 32}}, data[0]}, {{dtype, 2, {32, 1}}, data[1]}};
    const ls_tensor output = {{dtype, 2, {1, 1}}, data[2]};
    ls_encode(data[0], dtype, a, 32);
    ls_encode(data[1], dtype, b, 32);
    const bool ran = device->run(device, 0, &(ls_call){"matmul", 2, 1, inputs, &output}, error);
    if (ran)
        *sum = ls_tensor_get(&output, 0);
    device->close(device);
    return ran;
}

START_TEST(devices_use_the_model_where_the_gpu_would) {
    const ls_property tf32 = {"tf32", "on"};
    double sum = NAN;
    ls_error error;
    ck_assert(small_terms("h100", NULL, LS_F16, &sum, &error) && sum == 0);
    ck_assert(small_terms("a100", NULL, LS_BF16, &sum, &error) && sum == 0);
    ck_assert(small_terms("b200", &tf32, LS_F32, &sum, &error) && sum == 0);
    ck_assert(small_terms("h100", &tf32, LS_F64, &sum, &error) && sum == 15 * 0x1p-14);

    ck_assert(!small_terms("v100", NULL, LS_BF16, &sum, &error) && error.status == LS_UNSUPPORTED);
    ck_assert(!small_terms("v100", &tf32, LS_F32, &sum, &error) && error.status == LS_INVALID);
    ck_assert(!small_terms("h100", &(ls_property){"tf32", "2"}, LS_F32, &sum, &error));
    ck_assert(!small_terms("h100", &(ls_property){"fp8", "on"}, LS_F32, &sum, &error));
    ck_assert(!small_terms("t4", NULL, LS_F16, &sum, &error) && strstr(error.message, "sim:b200"));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, whole_products_follow_the_rules, 0, LS_LENGTH(modes));
    tcase_add_test(tests, fp8_blocks_are_chained);
    tcase_add_test(tests, extremes);
    tcase_add_test(tests, devices_use_the_model_where_the_gpu_would);
}

/* The device's conversions against the reference's, with which they share no code. */
#include "kernels/cpu/convert.h"
#include "reference/base/error.h"
#include "reference/base/tests/suite.h"
#include "reference/number/round.h"

#include <math.h>

static const ls_dtype narrow_dtypes[] = {LS_F16, LS_BF16, LS_E4M3, LS_E5M2};

static void check(double got, double want, double x) {
    if (isnan(want) ? !isnan(got) : got != want || signbit(got) != signbit(want))
        ck_abort_msg("%a became %a, not %a", x, got, want);
}

static double through(ls_dtype dtype, const void *x, ls_dtype from) {
    double stored = 0, value = 0;
    ls_cpu_convert(&stored, dtype, x, from, 1);
    ls_decode(&value, &stored, dtype, 1);
    return value;
}

START_TEST(every_value_and_midpoint) {
    const ls_dtype dtype = narrow_dtypes[_i];
    for (uint32_t bits = 0; bits >> 8 * ls_dtype_size(dtype) == 0; bits++) {
        const uint16_t half = (uint16_t)bits;
        double x = 0;
        ls_decode(&x, &half, dtype, 1);
        for (ls_dtype to = LS_F64; (int)to < LS_DTYPES; to++)
            if (ls_is_float(to))
                check(through(to, &half, dtype), ls_round(to, x), x);

        const double middle = isfinite(x) ? x + copysign(ls_ulp(dtype, x) / 2, x) : x;
        const double wide[] = {middle, nextafter(middle, 0), nextafter(middle, 2 * middle),
                               x * 0x1p200, x * 0x1p-200};
        const float narrow[] = {(float)middle, nextafterf((float)middle, 0),
                                nextafterf((float)middle, (float)(2 * middle))};
        for (int i = 0; i < 5; i++)
            check(through(dtype, &wide[i], LS_F64), ls_round(dtype, wide[i]), wide[i]);
        for (int i = 0; i < 3; i++)
            check(through(dtype, &narrow[i], LS_F32), ls_round(dtype, narrow[i]), narrow[i]);
    }
}
END_TEST

/* Just past a tie that f64 cannot tell from the tie itself. */
START_TEST(large_integers_are_rounded_once) {
    const int64_t top = INT64_C(1) << 62;
    const int64_t past_bf16 = top + (top >> 8) + 1, past_f32 = -(top + (top >> 24) + 1);
    const int64_t tie = past_bf16 - 1, lowest = INT64_MIN, zero = 0;
    check(through(LS_BF16, &past_bf16, LS_I64), 0x1.02p62, 0);
    check(through(LS_BF16, &tie, LS_I64), 0x1p62, 0);
    check(through(LS_F32, &past_f32, LS_I64), -0x1.000002p62, 0);
    check(through(LS_BF16, &lowest, LS_I64), -0x1p63, 0);
    check(through(LS_F16, &lowest, LS_I64), -INFINITY, 0);
    check(through(LS_F16, &zero, LS_I64), 0, 0);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_value_and_midpoint, 0, LS_LENGTH(narrow_dtypes));
    tcase_add_test(tests, large_integers_are_rounded_once);
}

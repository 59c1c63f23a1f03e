/* Holding a traced tensor to what the update judge expects of it. */
#include "harness/judge/update/update.h"
#include "reference/number/round.h"

#include <math.h>

bool ls_expect(ls_updating *updating, const char *name, const ls_type *shape,
               ls_expected *expected) {
    ls_trace_check *check = updating->check;
    expected->got = ls_read_traced(check, check->step, name, shape);
    if (!expected->got.x)
        return false;
    expected->want = LS_NEW(&check->arena, double, expected->got.count);
    expected->slack = LS_NEW(&check->arena, double, expected->got.count);
    return (expected->want && expected->slack) || ls_out_of_memory(check->error);
}

static void reject(ls_updating *updating, const ls_values *got, const double *want, int64_t index,
                   double bound, const char *rule) {
    ls_trace_check *check = updating->check;
    ls_failure failure = ls_new_failure("update", check->step, "%s is not %s", got->name, rule);
    ls_reject_element(check, &failure, got, want, index, bound, updating->program);
}

void ls_check_expected(ls_updating *updating, const ls_expected *expected, const char *rule) {
    const ls_values *got = &expected->got;
    const ls_dtype dtype = got->type.dtype;
    const bool is_float = ls_is_float(dtype);
    const double tiny = is_float ? ls_smallest_normal(ls_compute_dtype(dtype)) : 0;
    const double largest = is_float ? ls_largest(dtype) : INFINITY;
    double share = 0;
    for (int64_t i = 0; i < got->count; i++) {
        const double x = got->x[i], want = expected->want[i];
        if (x == want || (!isfinite(x) && !isfinite(want)))
            continue;
        double bound = expected->slack[i] + tiny;
        if (ls_is_half(dtype) && isfinite(want))
            bound += ls_ulp(dtype, fabs(want) + bound) / 2;
        if (isinf(x) && signbit(x) == signbit(want) && fabs(want) + bound > largest)
            continue;
        const double used = fabs(x - want) / bound;
        if (!(used <= 1)) {
            reject(updating, got, expected->want, i, bound, rule);
            share = isnan(used) ? INFINITY : used;
            break;
        }
        share = used > share ? used : share;
    }
    ls_verdict_share(updating->check->verdict, LS_JUDGE_UPDATE, share);
}

void ls_check_scalar(ls_updating *updating, const char *name, double want, double slack,
                     const char *rule) {
    const ls_trace_check *check = updating->check;
    const ls_expected expected = {ls_read_traced(updating->check, check->step, name, &(ls_type){0}),
                                  &want, &slack};
    if (expected.got.x)
        ls_check_expected(updating, &expected, rule);
}

void ls_check_copy(ls_updating *updating, const char *name, const ls_values *want,
                   const char *rule) {
    ls_trace_check *check = updating->check;
    ls_tensor got, rounded;
    if (!want->x)
        return;
    if (!ls_step_find(&check->trace->steps[check->step], name)) {
        ls_read_traced(check, check->step, name, NULL);
        return;
    }
    if (!ls_step_gather(&check->trace->steps[check->step], name, &got, &check->arena,
                        check->error) ||
        !ls_tensor_new(&rounded, &got.type, &check->arena, check->error))
        return;
    int64_t index = 0;
    if (ls_same_shape(&got.type, &want->type)) {
        ls_encode(rounded.data, got.type.dtype, want->x, want->count);
        index = ls_first_difference(&got, &rounded);
    }
    if (index < 0)
        return;
    const ls_values values = ls_read_traced(check, check->step, name, &want->type);
    const double *exact = ls_tensor_doubles(&rounded, &check->arena, check->error);
    if (values.x && exact)
        reject(updating, &values, exact, index, 0, rule);
}

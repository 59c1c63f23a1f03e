/* The update judge: is the initial state the job's, and does each step's state follow from its
 * gradients? The formulas are written out here anew; none comes from the op table. */
#include "harness/judge/update/update.h"

#include "reference/base/glob.h"
#include "reference/number/round.h"
#include "reference/run/feeder.h"

#include <math.h>
#include <string.h>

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

/* State that a framework keeps in a form of its own. Its effects are judged all the same. */
static bool is_optional(const char *name) {
    return ls_glob_matches("state/*/beta?_power", name) || strcmp(name, "rng") == 0 ||
           strcmp(name, "scaler/bad") == 0;
}

/* lockstep's programs give `dtype` to this state; a policy may give it its weight's instead. */
static ls_dtype stored_dtype(ls_trace_check *check, const char *name, ls_dtype dtype) {
    const char *param = ls_after_prefix(name, "state/");
    if (!param || is_optional(name) || !check->backend->policy.updates_in_weight_type)
        return dtype;
    const ls_piece *weight = ls_step_find(
        &check->trace->steps[0],
        ls_check_text(check, "weight/%.*s", (int)(strrchr(param, '/') - param), param));
    return weight ? weight->tensor.type.dtype : dtype;
}

static void check_initial_state(ls_updating *updating, const ls_program *start) {
    ls_trace_check *check = updating->check;
    ls_feeder feeder = {&(ls_execution){.job = check->job, .policy = &check->backend->policy}};
    LS_EACH_OP(op, start) {
        const char *name = op->args.name;
        const ls_piece *piece = ls_step_find(&check->trace->steps[0], name);
        if (!ls_op_is(op, "fetch") || (!piece && is_optional(name)))
            continue;
        ls_tensor first;
        ls_fed fed;
        if (!ls_feed(&feeder, op->inputs[0]->producer, 0, &fed, check->error) ||
            !ls_tensor_new(&first, &fed.type, &check->arena, check->error))
            break;
        first.data = (void *)ls_read_fed(&fed, 0, ls_elements(&fed.type), first.data);
        const ls_dtype dtype = stored_dtype(check, name, first.type.dtype);
        if (piece && piece->tensor.type.dtype != dtype) {
            ls_failure failure =
                ls_new_failure("update", 0, "%s is %s, but the job stores it in %s", name,
                               ls_dtype_name(piece->tensor.type.dtype), ls_dtype_name(dtype));
            snprintf(failure.tensor, sizeof failure.tensor, "%s", name);
            ls_verdict_fail(check->verdict, &failure);
        }
        const ls_values want = {name, first.type, ls_elements(&first.type),
                                ls_tensor_doubles(&first, &check->arena, check->error)};
        ls_check_copy(updating, name, &want, "what the job starts with");
    }
    ls_feeder_reset(&feeder, 0);
}

/* Each dropout takes one stream, however often it is recomputed or split. */
static void check_random_offset(ls_updating *updating) {
    const ls_trace_check *check = updating->check;
    if (!ls_step_find(&check->trace->steps[0], "rng"))
        return;
    int draws = 0;
    LS_EACH_OP(op, check->job->graph)
        draws += ls_op_is(op, "dropout");
    ls_check_scalar(updating, "rng", (double)draws * check->step, 0,
                    "the number of dropouts so far");
}

bool ls_judge_update(ls_trace_check *check) {
    const ls_job plain = ls_plain_job(check->job);
    ls_arena arena = {0};
    ls_plan plan;
    if (ls_compile(&plain, &(ls_compile_options){&check->backend->policy}, &plan, &arena,
                   check->error)) {
        ls_updating updating = {check, plan.programs[0]};
        ls_verdict_share(check->verdict, LS_JUDGE_UPDATE, 0);
        for (check->step = -1; ls_next_step(check);) {
            if (check->step == 0) {
                check_initial_state(&updating, plan.starts[0]);
                continue;
            }
            ls_check_unscale(&updating);
            ls_check_clip(&updating);
            ls_check_optimizer(&updating);
            check_random_offset(&updating);
        }
    }
    ls_arena_free(&arena);
    return check->error->status == LS_OK;
}

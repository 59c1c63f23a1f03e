/* The update judge's bounds: wide enough for any order of correct f32 operations, and no wider for
 * large tensors than for small ones. */
#include "harness/judge/update/formulas.h"
#include "reference/number/random.h"
#include "reference/passes/tests/model.h"

#include <math.h>

static double power_of_two(uint64_t *random, int lowest, int highest) {
    *random = ls_hash_word(*random, 1);
    return exp2(lowest + (highest - lowest) * (double)(*random >> 11) * 0x1p-53);
}

START_TEST(adam_passes_in_any_order_at_any_scale) {
    static ls_rule_tile tile = {.count = 1};
    uint64_t random = 0;
    int sharp = 0;
    for (int trial = 0; trial < 30000; trial++) {
        const float rate = (float)power_of_two(&random, -20, 12);
        const ls_optimizer adamw = {LS_ADAMW, .beta1 = 0.875, .beta2 = 0.99609375,
                                    .eps = (double[]){0, 0x1p-100, 0x1p-27}[trial / 3 % 3],
                                    .weight_decay = 0.3};
        const float w = trial / 9 % 2 ? 0 : (float)power_of_two(&random, -10, 10);
        const float m = (float)power_of_two(&random, -149, 0),
                    v = (float)power_of_two(&random, -149, 0);
        const float first = (float)(1 - pow(adamw.beta1, 2)),
                    second = (float)(1 - pow(adamw.beta2, 2));
        const float eps = (float)adamw.eps, denominator = sqrtf(v) / sqrtf(second) + eps;
        const float changes[] = {rate / first * m / denominator, m / denominator * (rate / first),
                                 rate * m / first / (sqrtf(v / second) + eps)};
        tile.x[LS_OLD_WEIGHT][0] = w;
        tile.x[LS_NEW_FIRST][0] = m;
        tile.x[LS_NEW_SECOND][0] = v;
        tile.x[LS_OLD_FIRST][0] = m / adamw.beta1;
        tile.x[LS_OLD_SECOND][0] = v / adamw.beta2;
        tile.got[0] = w * (1 - rate * 0.3F) - changes[trial % 3];
        const ls_param_update update = {&adamw, 2,      rate,    0,       LS_F32,
                                        LS_F32, LS_F32, 0x1p-24, 0x1p-149};
        ls_adam_weight(&update, &tile);
        if (!(fabs(tile.got[0] - tile.want[0]) <= fabs(tile.slack[0]) + 0x1p-126))
            ck_abort_msg("rate %g, w %g, m %g, v %g, eps %g", rate, w, m, v, eps);
        sharp += tile.slack[0] >= 0 && tile.slack[0] < 1e-4 * fabs(tile.want[0]);
    }
    ck_assert_int_gt(sharp, 25000);
}
END_TEST

/* The weight is 1e38, and lr * weight_decay is 4 or 2: both leave a result that f32 holds. */
START_TEST(an_infinite_weight_passes_only_if_a_term_overflows) {
    static ls_rule_tile tile = {.count = 1, .x[LS_OLD_WEIGHT] = {1e38}, .x[LS_NEW_SECOND] = {1}};
    const bool overflows = _i % 2, adamw = _i / 2;
    const ls_optimizer optimizer = {adamw ? LS_ADAMW : LS_SGD, .weight_decay = 1};
    const ls_param_update update = {&optimizer, 1,      overflows ? 4 : 2, !adamw, LS_F32, LS_F32,
                                    LS_F32,     0x1p-24};
    (adamw ? ls_adam_weight : ls_descent_weight)(&update, &tile);
    ck_assert(isfinite((float)tile.want[0]));
    ck_assert_int_eq(tile.slack[0] < 0, overflows);
}
END_TEST

typedef struct {
    ls_backend backend;
    ls_backend *honest;
    int64_t first; /* of the elements that are changed */
    double factor;
} forger;

static ls_trace *run_forged(ls_backend *backend, const ls_job *job, ls_error *error) {
    const forger *self = (const forger *)backend;
    ls_trace *trace = self->honest->run(self->honest, job, error);
    ck_assert_ok(trace, *error);
    ls_tensor *clipped = (ls_tensor *)&ls_step_find(&trace->steps[1], "clipped_grad/w0")->tensor;
    for (int64_t i = self->first; i < ls_elements(&clipped->type); i++)
        ls_tensor_set(clipped, i, ls_tensor_get(clipped, i) * self->factor);
    return trace;
}

/* A bound that grew with the million terms of this norm would allow 3%. */
START_TEST(a_large_norm_that_is_a_little_short_fails_at_its_first_element) {
    const int64_t first = (int64_t[]){0, 0, 700001}[_i];
    ls_error error;
    forger backend = {{.run = run_forged},
                      ls_open_backend(&(ls_backend_config){"cpu"}, &error),
                      first,
                      _i ? 1.001 : 1};
    test_model *model = model_new(1);
    ls_value *w = model_leaf(model, LS_PARAM, LS_TYPE(LS_F32, 1024, 1024), -1, 0);
    ls_job *job = model_finish(model, model_mean(model, OP(model, "mul", NULL, w, w)));
    job->clip = (ls_clip){LS_GLOBAL_NORM, 1e-5};
    ls_run *run = ls_run_job(&backend.backend, job,
                             &(ls_judging){.skipped = ~(1U << LS_JUDGE_UPDATE)}, &error);
    ck_assert_ok(run, error);
    const ls_failure *failure = &run->verdict.failure;
    ck_assert_str_eq(failure->tensor, _i ? "clipped_grad/w0" : "");
    ck_assert_int_eq(failure->index, first);
    ck_assert(!_i || failure->map.cells[LS_MAP_SIDE * LS_MAP_SIDE - 1] > 0);
    ls_run_free(run);
    model_free(model);
    backend.honest->close(backend.honest);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, adam_passes_in_any_order_at_any_scale);
    tcase_add_loop_test(tests, an_infinite_weight_passes_only_if_a_term_overflows, 0, 4);
    tcase_add_loop_test(tests, a_large_norm_that_is_a_little_short_fails_at_its_first_element, 0,
                        3);
}

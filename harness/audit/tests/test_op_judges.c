/* The audit, the probes and the replay pass a sound device, and name the op of a broken one. */
#include "harness/audit/kernel_test.h"
#include "harness/audit/replay.h"
#include "harness/audit/tests/broken_device.h"
#include "harness/backend/device_backend.h"
#include "harness/format/safetensors.h"
#include "harness/judge/judge.h"
#include "harness/lua/tests/support.h"
#include "reference/passes/tests/model.h"

#include <math.h>
#include <string.h>

enum { STEPS = 3, WIDTH = 8, SHORT = 67, LONG = 8193 };

#define ONLY(judge) (~(1U << (judge)))
#define OP_JUDGES (ONLY(LS_JUDGE_AUDIT) & ONLY(LS_JUDGE_PROBE) & ONLY(LS_JUDGE_REPLAY))
#define assert_has(text, part) ck_assert_msg(strstr(text, part), "no '%s' in: %s", part, text)

/* mean(tanh(x[WIDTH, k] w[k, WIDTH] / 256)), with the product in `dtype`. */
static test_model *layer(ls_dtype dtype, int64_t k, int dp) {
    test_model *model = model_new(1);
    ls_value *x = model_leaf(model, LS_INPUT, LS_TYPE(LS_F32, WIDTH, k), -1, 0);
    ls_value *w = model_leaf(model, LS_PARAM, LS_TYPE(LS_F32, k, WIDTH), -1, 0);
    model->builder.site.scope = "layer";
    model->builder.site.source = "layer.lua:7";
    ls_value *y = OP(model, "matmul", NULL, x, w);
    y = OP(model, "div", NULL, y, ls_emit_scalar(&model->builder, LS_F32, 256));
    ls_job *job = model_finish(model, model_mean(model, OP(model, "tanh", NULL, y)));
    job->steps = STEPS;
    job->parallel.dp = dp;
    if (dtype != LS_F32) {
        job->amp.level = LS_O1;
        job->amp.dtype = dtype;
    }
    return model;
}

/* Closes the device and frees the model. */
static ls_verdict judge(broken_device *device, test_model *model, ls_judging judging) {
    ls_error error;
    ls_backend *backend = ls_new_device_backend(&device->device, NULL, &error);
    ck_assert_ok(backend, error);
    ls_run *run = ls_run_job(backend, &model->job, &judging, &error);
    ck_assert_ok(run, error);
    const ls_verdict verdict = run->verdict;
    ls_run_free(run);
    backend->close(backend);
    model_free(model);
    return verdict;
}

static void assert_passed(const ls_verdict *verdict) {
    ck_assert_msg(!verdict->failure.failed, "%s", verdict->failure.message);
}

static void assert_blamed(const ls_failure *failure, const char *judge_name, const char *op,
                          const char *hint) {
    ck_assert(failure->failed);
    ck_assert_msg(strcmp(failure->judge, judge_name) == 0, "%s: %s", failure->judge,
                  failure->message);
    ck_assert_str_eq(failure->op, op);
    if (*hint)
        assert_has(failure->hint, hint);
    else
        ck_assert_str_eq(failure->hint, "");
}

static const ls_dtype dtypes[] = {LS_F32, LS_F16, LS_BF16};

START_TEST(a_sound_device_passes) {
    const ls_verdict verdict =
        judge(open_broken_device(SOUND, ""), layer(dtypes[_i], SHORT, 4), (ls_judging){0});
    assert_passed(&verdict);
    for (int i = LS_JUDGE_AUDIT; i <= LS_JUDGE_REPLAY; i++)
        ck_assert(verdict.judges[i].ran);
    ck_assert_double_gt(verdict.judges[LS_JUDGE_AUDIT].share, 0);
    ck_assert_double_le(verdict.judges[LS_JUDGE_AUDIT].share, 1);
}
END_TEST

/* A long sum may hide the defect in the audit's bound, so there the probe must find it alone. */
static const struct {
    defect defect;
    const char *op;
    ls_dtype dtype;
    int64_t k;
    const char *judge, *hint;
} defects[] = {
    {TF32, "matmul", LS_F32, SHORT, "audit", "TF32"},
    {TF32, "matmul", LS_F32, LONG, "probe", "TF32"},
    {HALF_ACCUMULATOR, "matmul", LS_F16, SHORT, "audit", "16-bit accumulator"},
    {HALF_ACCUMULATOR, "matmul", LS_BF16, SHORT, "audit", "16-bit accumulator"},
    {HALF_ACCUMULATOR, "matmul", LS_F16, LONG, "probe", "16-bit accumulator"},
    {HALF_SPLIT_K, "matmul", LS_F16, SHORT, "audit", "16-bit split-K"},
    {HALF_SPLIT_K, "matmul", LS_BF16, LONG, "probe", "16-bit split-K"},
    {DROPPED_TAIL, "matmul", LS_F32, SHORT, "audit", "tail"},
    {DROPPED_TAIL, "matmul", LS_F32, LONG, "probe", "tail"},
    {DROPPED_TAIL, "matmul", LS_BF16, LONG, "probe", "tail"},
    {TRUNCATED_PRODUCT, "matmul", LS_BF16, SHORT, "audit", "truncating"},
    {TRUNCATED_PRODUCT, "matmul", LS_F16, LONG, "probe", "truncating"},
    {TRUNCATING_CAST, "cast", LS_F16, SHORT, "audit", "truncating cast"},
    {TRUNCATING_CAST, "cast", LS_BF16, SHORT, "audit", "truncating cast"},
    {UNWRITTEN, "tanh", LS_F32, SHORT, "audit", "never written"},
    {UNWRITTEN, "matmul", LS_F16, SHORT, "audit", "never written"},
    {FLUSH, "cast", LS_F16, LONG, "audit", "subnormal"},
    {DAMAGED_INPUT, "tanh", LS_F32, SHORT, "audit", ""},
};

START_TEST(a_defect_is_named) {
    const unsigned skipped = strcmp(defects[_i].judge, "probe") == 0 ? 1U << LS_JUDGE_AUDIT : 0;
    const ls_verdict verdict =
        judge(open_broken_device(defects[_i].defect, defects[_i].op),
              layer(defects[_i].dtype, defects[_i].k, 1), (ls_judging){.skipped = skipped});
    const ls_failure *failure = &verdict.failure;
    assert_blamed(failure, defects[_i].judge, defects[_i].op, defects[_i].hint);
    ck_assert_int_eq(failure->step, 1);
    ck_assert_int_eq(failure->rank, 0);
    ck_assert_str_eq(failure->phase, "forward");
    ck_assert_str_eq(failure->scope, "layer");
    ck_assert_str_eq(failure->source, "layer.lua:7");
    ck_assert(failure->has_values);
    ck_assert(!(fabs(failure->got - failure->want) <= failure->bound));
}
END_TEST

static const struct {
    defect defect;
    ls_dtype dtype;
    ls_liberties liberties;
    bool passes;
} declarations[] = {
    {TF32, LS_F32, {.tf32 = true}, true},
    {HALF_ACCUMULATOR, LS_F16, {.half_accumulator = true}, true},
    {HALF_ACCUMULATOR, LS_BF16, {.half_accumulator = true}, true},
    {HALF_SPLIT_K, LS_BF16, {.half_split_k = true}, true},
    {DROPPED_TAIL, LS_F32, {.tf32 = true}, false},
    {DROPPED_TAIL, LS_BF16, {.half_accumulator = true}, false},
};

START_TEST(a_liberty_excuses_only_itself) {
    broken_device *device = open_broken_device(declarations[_i].defect, "matmul");
    device->device.liberties = declarations[_i].liberties;
    device->device.liberties.ulps = device->cpu->liberties.ulps;
    const ls_judging judging = {.skipped =
                                    declarations[_i].passes ? OP_JUDGES : ONLY(LS_JUDGE_PROBE)};
    const ls_verdict verdict = judge(device, layer(declarations[_i].dtype, 2049, 1), judging);
    if (declarations[_i].passes)
        assert_passed(&verdict);
    else
        assert_blamed(&verdict.failure, "probe", "matmul", "tail");
}
END_TEST

/* tanh runs once a step: STEPS times in the first run, then as often in the second. */
static ls_verdict judge_flip(defect which, int strike, const char *const *unrepeatable, bool slow) {
    broken_device *device = open_broken_device(which, "tanh");
    device->strike = strike;
    device->device.liberties.unrepeatable = unrepeatable;
    return judge(device, layer(LS_F32, SHORT, 1), (ls_judging){slow, OP_JUDGES});
}

START_TEST(a_flip_in_either_run_is_named) {
    const ls_failure failure =
        judge_flip(FLIP, _i % (2 * STEPS) + 1, NULL, _i >= 2 * STEPS).failure;
    assert_blamed(&failure, "replay", "tanh", "");
    ck_assert_int_eq(failure.step, _i % STEPS + 1);
    ck_assert_int_eq(failure.index, WIDTH * WIDTH / 2);
    ck_assert_double_eq(nextafterf((float)failure.got, (float)failure.want), failure.want);
    ck_assert_double_ne(failure.got, failure.want);
}
END_TEST

START_TEST(many_flips_name_the_op_but_no_element) {
    const ls_failure failure = judge_flip(FLIPS, 2, NULL, false).failure;
    assert_blamed(&failure, "replay", "tanh", "");
    ck_assert(!failure.has_values);
}
END_TEST

START_TEST(an_unrepeatable_op_is_only_noted) {
    const ls_verdict verdict = judge_flip(FLIP, 2, (const char *[]){"tanh", NULL}, false);
    assert_passed(&verdict);
    assert_has(verdict.judges[LS_JUDGE_REPLAY].note, "tanh");
    ck_assert(judge_flip(FLIP, 2, (const char *[]){"matmul", NULL}, false).failure.failed);
}
END_TEST

START_TEST(a_bad_copy_fails_the_replay) {
    broken_device *device = open_broken_device(BAD_DOWNLOAD, "");
    device->strike = 1; /* of the initial state, which no op makes */
    const ls_failure failure =
        judge(device, layer(LS_F32, SHORT, 1), (ls_judging){.skipped = OP_JUDGES}).failure;
    assert_blamed(&failure, "replay", "", "");
    ck_assert_int_eq(failure.step, 0);
    ck_assert_int_eq(failure.index, 0);
}
END_TEST

START_TEST(the_first_run_adds_no_waiting) {
    broken_device *device = open_broken_device(SOUND, "");
    test_model *model = layer(LS_F32, SHORT, 2);
    ls_error error;
    ls_backend *backend = ls_new_device_backend(&device->device, NULL, &error);
    ls_trace_free(backend->run(backend, &model->job, &error));
    const int unwatched = device->finishes;
    ls_recording recording = {0};
    ls_trace_free(ls_record_run(ls_backend_target(backend), &model->job, &recording, &error));
    ck_assert_int_gt(recording.count, 0);
    ck_assert_int_eq(device->finishes, 2 * unwatched);
    ls_arena_free(&recording.arena);
    backend->close(backend);
    model_free(model);
}
END_TEST

START_TEST(a_broken_collective_is_named) {
    ls_failure failure = judge(open_broken_device(DISAGREEMENT, "all_reduce"),
                               layer(LS_F32, SHORT, 4), (ls_judging){0})
                             .failure;
    assert_blamed(&failure, "audit", "all_reduce", "");
    ck_assert_int_eq(failure.rank, 3);
    failure = judge(open_broken_device(HALF_HOPS, "all_reduce"), layer(LS_F32, SHORT, 2),
                    (ls_judging){.skipped = ONLY(LS_JUDGE_PROBE)})
                  .failure;
    assert_blamed(&failure, "probe", "all_reduce", "");
}
END_TEST

START_TEST(a_judge_that_is_off_finds_nothing) {
    const ls_verdict verdict = judge(open_broken_device(TF32, "matmul"), layer(LS_F32, SHORT, 1),
                                     (ls_judging){.skipped = ONLY(LS_JUDGE_REPLAY)});
    assert_passed(&verdict);
    ck_assert(!verdict.judges[LS_JUDGE_AUDIT].ran && !verdict.judges[LS_JUDGE_PROBE].ran);
    ck_assert_str_eq(verdict.judges[LS_JUDGE_AUDIT].note, "turned off");
}
END_TEST

START_TEST(the_evidence_shows_the_failure_again) {
    ls_arena arena = {0};
    const char *folder = new_folder(&arena);
    const ls_judging judging = {.evidence = ls_arena_format(&arena, "%s/evidence", folder)};
    const ls_failure failure =
        judge(open_broken_device(TRUNCATING_CAST, "cast"), layer(LS_F16, SHORT, 1), judging)
            .failure;
    ls_archive archive;
    ls_error error;
    ck_assert_ok(ls_safetensors_read(failure.saved, &archive, &arena, &error), error);
    ck_assert_str_eq(ls_archive_metadata(&archive, "op"), "cast");
    const double input = ls_tensor_get(ls_archive_find(&archive, "input/0"), failure.index);
    ck_assert_double_eq(ls_tensor_get(ls_archive_find(&archive, "output/0"), failure.index),
                        failure.got);
    ck_assert_double_eq(ls_tensor_get(ls_archive_find(&archive, "want"), failure.index),
                        failure.want);
    ck_assert(fabs(failure.got) < fabs(input) && fabs(input) < fabs(failure.want));
    remove_folder(folder);
    ls_arena_free(&arena);
}
END_TEST

static const struct {
    defect defect;
    const char *op, *kernel;
    ls_dtype dtype;
    bool every_input;
    const char *words; /* of the message or the hint */
} kernel_defects[] = {
    {OVERRUN, "relu", "relu", LS_F32, false, "past the end"},
    {UNDERRUN, "neg", "neg", LS_F16, false, "before the start"},
    {DAMAGED_INPUT, "exp", "exp", LS_F64, false, "changed an input"},
    {UNWRITTEN, "transpose", "transpose", LS_U8, false, "never written"},
    {FLUSH, "neg", "neg", LS_BF16, true, "subnormal"},
    {TRUNCATING_CAST, "cast", "cast to bf16", LS_F32, true, "truncating cast"},
    {TF32, "matmul", "matmul", LS_F32, false, "TF32"},
    {DISAGREEMENT, "all_gather", "all_gather on 3 ranks", LS_I64, false, "all_gather of i64[]"},
    {HALF_HOPS, "reduce_scatter", "reduce_scatter on 8 ranks", LS_F32, false, "on 8 ranks"},
    {BAD_DOWNLOAD, "relu", "relu", LS_F32, false, "input"},
};

START_TEST(a_broken_kernel_fails_its_test) {
    for (int broken = 0; broken < 2; broken++) {
        const char *op = kernel_defects[_i].op, *name = kernel_defects[_i].kernel;
        broken_device *device = open_broken_device(broken ? kernel_defects[_i].defect : SOUND, op);
        device->strike = 1;
        ls_error error;
        ls_kernel_test test = {ls_find_op(op), name, kernel_defects[_i].dtype,
                               .check = {&device->device, .error = &error}};
        const bool ok =
            kernel_defects[_i].every_input ? ls_try_every_input(&test) : ls_try_kernel(&test, 2);
        ck_assert_ok(ls_end_kernel_test(&test, ok), error);
        const ls_failure *failure = &test.verdict.failure;
        ck_assert_msg(failure->failed == broken, "%s", failure->message);
        ck_assert_msg(!broken || strstr(failure->message, kernel_defects[_i].words) ||
                          strstr(failure->hint, kernel_defects[_i].words),
                      "%s; %s", failure->message, failure->hint);
        device->device.close(&device->device);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_sound_device_passes, 0, LS_LENGTH(dtypes));
    tcase_add_loop_test(tests, a_defect_is_named, 0, LS_LENGTH(defects));
    tcase_add_loop_test(tests, a_liberty_excuses_only_itself, 0, LS_LENGTH(declarations));
    tcase_add_loop_test(tests, a_flip_in_either_run_is_named, 0, 4 * STEPS);
    tcase_add_test(tests, many_flips_name_the_op_but_no_element);
    tcase_add_test(tests, an_unrepeatable_op_is_only_noted);
    tcase_add_test(tests, a_bad_copy_fails_the_replay);
    tcase_add_test(tests, the_first_run_adds_no_waiting);
    tcase_add_test(tests, a_broken_collective_is_named);
    tcase_add_test(tests, a_judge_that_is_off_finds_nothing);
    tcase_add_test(tests, the_evidence_shows_the_failure_again);
    tcase_add_loop_test(tests, a_broken_kernel_fails_its_test, 0, LS_LENGTH(kernel_defects));
}

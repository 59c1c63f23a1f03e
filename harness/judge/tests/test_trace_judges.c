/* Each judge of traces passes a true run, and fails one that was changed behind its back. */
#include "harness/assert/equivalent.h"
#include "harness/judge/judge.h"
#include "reference/passes/tests/model.h"

#include <math.h>
#include <string.h>

typedef struct {
    ls_judge judge; /* the only one that is asked */
    const char *name;
    int step, rank; /* rank -1 for all */
    double factor;  /* 0 drops the tensor */
    bool when_wide; /* only in the widened run */
    const char *hint;
} forgery;

typedef struct {
    ls_backend backend;
    ls_backend *honest;
    const forgery *forgery;
    void (*misread)(ls_job *job);
} forger;

static bool is_kept(const char *name) {
    return strcmp(name, "dropped") != 0;
}

static void forge(const forgery *change, ls_trace *trace) {
    ls_step *step = &trace->steps[change->step];
    ls_error error;
    for (ls_piece *piece = step->pieces; piece < step->pieces + step->n_pieces; piece++) {
        if (strcmp(piece->name, change->name) != 0 ||
            (change->rank >= 0 && piece->rank != change->rank))
            continue;
        if (change->factor == 0)
            piece->name = "dropped";
        const ls_tensor shared = piece->tensor;
        ck_assert_ok(ls_tensor_new(&piece->tensor, &shared.type, &trace->arena, &error), error);
        for (int64_t i = 0; i < ls_elements(&shared.type); i++)
            ls_tensor_set(&piece->tensor, i, ls_tensor_get(&shared, i) * change->factor);
    }
    ck_assert_ok(ls_step_select(*step, is_kept, step, &trace->arena, &error), error);
}

static ls_trace *run_forged(ls_backend *backend, const ls_job *job, ls_error *error) {
    const forger *self = (forger *)backend;
    ls_job misread = *job;
    if (self->misread)
        self->misread(&misread);
    ls_trace *trace = self->honest->run(self->honest, &misread, error);
    const bool wide = job->leaves[0].type.dtype == LS_F64;
    if (trace && self->forgery && self->forgery->when_wide == wide)
        forge(self->forgery, trace);
    return trace;
}

static forger open_forger(const forgery *change) {
    ls_error error;
    ls_backend *cpu = ls_open_backend(&(ls_backend_config){"cpu"}, &error);
    ck_assert_ok(cpu, error);
    return (forger){{cpu->policy, cpu->liberties, .run = run_forged}, cpu, change};
}

static test_model *full_job(void) {
    static const double rates[] = {0.01, 0.02};
    test_model *model = model_mlp(1, LS_F32);
    ls_job *job = &model->job;
    job->steps = 3;
    job->amp = (ls_amp){LS_O2,
                        LS_F16,
                        {LS_DYNAMIC_SCALE, 256, 2, 0.5, 2, 1},
                        .cast_params = true,
                        .master_weights = true,
                        .master_grad = true};
    job->optimizer = (ls_optimizer){LS_ADAMW, rates, 2, 0, 0.9, 0.99, 1e-6, 0.1};
    job->clip = (ls_clip){LS_GLOBAL_NORM, 0.1};
    job->parallel = (ls_parallel){2, 2, 1, 1};
    return model;
}

static ls_run *judged(ls_backend *backend, const ls_job *job, unsigned skipped) {
    ls_error error;
    ls_run *run = ls_run_job(backend, job, &(ls_judging){.skipped = skipped}, &error);
    ck_assert_ok(run, error);
    return run;
}

START_TEST(a_true_run_passes_every_judge) {
    forger backend = open_forger(NULL);
    test_model *model = full_job();
    ls_run *run = judged(&backend.backend, &model->job, 0);
    ck_assert_msg(!run->verdict.failure.failed, "%s", run->verdict.failure.message);
    for (ls_judge judge = LS_JUDGE_REPLICAS; judge < LS_JUDGES; judge++)
        ck_assert(run->verdict.judges[judge].ran && run->verdict.judges[judge].share <= 1);
    ck_assert(run->verdict.steps[3].conclusive);
    ls_run_free(run);
    model_free(model);
    backend.honest->close(backend.honest);
}
END_TEST

static const forgery forgeries[] = {
    {LS_JUDGE_REPLICAS, "weight/w2", 2, 3, 1 + 0x1p-22},
    {LS_JUDGE_REPLICAS, "raw_grad/w1", 1, 2, 0},
    {LS_JUDGE_ENVELOPE, "raw_grad/w1", 2, -1, 1.03, .hint = "times what it should be"},
    {LS_JUDGE_ENVELOPE, "raw_grad/w4", 1, -1, 2, .hint = "too large by a factor of 2"},
    {LS_JUDGE_ENVELOPE, "raw_grad/w4", 3, -1, NAN},
    {LS_JUDGE_ENVELOPE, "raw_grad/w3", 1, -1, 0},
    {LS_JUDGE_ENVELOPE, "loss", 3, -1, 1.01},
    {LS_JUDGE_ENVELOPE, "loss", 1, -1, INFINITY},
    {LS_JUDGE_TWIN, "raw_grad/w1", 2, -1, 1 + 1e-8, true},
    {LS_JUDGE_TWIN, "loss", 1, -1, 1 + 1e-9, true},
    {LS_JUDGE_UPDATE, "weight/w1", 0, -1, 1 + 0x1p-22},
    {LS_JUDGE_UPDATE, "scale", 0, -1, 2},
    {LS_JUDGE_UPDATE, "grad/w1", 1, -1, 1 + 1e-6},
    {LS_JUDGE_UPDATE, "clipped_grad/w4", 2, -1, 1.001},
    {LS_JUDGE_UPDATE, "state/w1/m", 1, -1, 1.0001},
    {LS_JUDGE_UPDATE, "state/w1/v", 2, -1, 1.001},
    {LS_JUDGE_UPDATE, "state/w1/beta2_power", 2, -1, 0.99},
    {LS_JUDGE_UPDATE, "weight/w4", 3, -1, 1 + 1e-5},
    {LS_JUDGE_UPDATE, "weight/w4", 3, -1, NAN},
    {LS_JUDGE_UPDATE, "param/w4", 1, -1, 1 + 0x1p-10},
    {LS_JUDGE_UPDATE, "scale", 2, -1, 0.5},
    {LS_JUDGE_UPDATE, "scaler/good", 1, -1, 2},
    {LS_JUDGE_UPDATE, "lr", 2, -1, 0.5},
    {LS_JUDGE_UPDATE, "updates", 1, -1, 2},
    {LS_JUDGE_UPDATE, "rng", 1, -1, 2},
};

START_TEST(a_forged_tensor_is_named) {
    const forgery *change = &forgeries[_i];
    forger backend = open_forger(change);
    test_model *model = full_job();
    ls_run *run = judged(&backend.backend, &model->job, ~(1U << change->judge));
    const ls_failure *failure = &run->verdict.failure;
    ck_assert(failure->failed);
    ck_assert_str_eq(failure->judge, ls_judge_name(change->judge));
    ck_assert_str_eq(failure->tensor, change->name);
    ck_assert_int_eq(failure->step, change->step);
    if (change->rank >= 0)
        ck_assert_int_eq(failure->rank, change->rank);
    if (change->hint)
        ck_assert_msg(strstr(failure->hint, change->hint), "the hint is '%s'", failure->hint);
    ls_run_free(run);
    model_free(model);
    backend.honest->close(backend.honest);
}
END_TEST

START_TEST(an_overflow_in_the_backward_pass_is_no_excuse_for_the_loss) {
    const forgery change = {LS_JUDGE_ENVELOPE, "loss", 1, -1, NAN};
    forger backend = open_forger(&change);
    test_model *model = full_job();
    model->job.amp.scaler.init = 0x1p40;
    ls_run *run = judged(&backend.backend, &model->job, ~(1U << LS_JUDGE_ENVELOPE));
    ck_assert(run->verdict.steps[1].skipped);
    ck_assert_str_eq(run->verdict.failure.tensor, "loss");
    ls_run_free(run);
    model_free(model);
    backend.honest->close(backend.honest);
}
END_TEST

static void drop_masters(ls_job *job) {
    job->amp.master_weights = false;
}

static void drop_master_gradients(ls_job *job) {
    job->amp.master_grad = false;
}

static void drop_decay(ls_job *job) {
    job->optimizer.weight_decay = 0;
}

static void double_eps(ls_job *job) {
    job->optimizer.eps *= 2;
}

static void clip_each_tensor(ls_job *job) {
    job->clip.kind = LS_TENSOR_NORM;
}

static void change_seed(ls_job *job) {
    job->seed++;
}

static void run_in_bf16(ls_job *job) {
    job->amp.dtype = LS_BF16;
}

static void overflow_unasked(ls_job *job) {
    static const ls_overflow overflow = {2, 1, "w1"};
    job->overflows = &overflow;
    job->n_overflows = job->amp.scaler.kind != LS_NO_SCALER;
}

static void (*const misreadings[])(ls_job *job) = {drop_masters, drop_master_gradients, drop_decay,
                                                   double_eps,   clip_each_tensor,      change_seed,
                                                   run_in_bf16,  overflow_unasked};

START_TEST(a_backend_that_runs_another_job_fails) {
    forger backend = open_forger(NULL);
    backend.misread = misreadings[_i];
    test_model *model = full_job();
    ls_run *run = judged(&backend.backend, &model->job, 0);
    ck_assert(run->verdict.failure.failed);
    ls_run_free(run);
    model_free(model);
    backend.honest->close(backend.honest);
}
END_TEST

/* The run's gradients would follow from such a mask, so only the mask itself can be faulted. */
START_TEST(a_relu_that_is_off_far_from_zero_fails) {
    const forgery change = {LS_JUDGE_ENVELOPE, "relu/4", 1, -1, 1e-30};
    forger backend = open_forger(&change);
    test_model *model = full_job();
    ls_run *run = judged(&backend.backend, &model->job, 0);
    ck_assert_str_eq(run->verdict.failure.tensor, "relu/4");
    ck_assert_str_eq(run->verdict.failure.op, "relu");
    ls_run_free(run);
    model_free(model);
    backend.honest->close(backend.honest);
}
END_TEST

START_TEST(equivalence_sees_through_plans_but_not_through_changes_of_meaning) {
    static void (*const changes[])(ls_job * job) = {NULL, drop_decay, double_eps, clip_each_tensor,
                                                    change_seed};
    forger backend = open_forger(NULL);
    test_model *model = full_job();
    ls_job other = ls_plain_job(&model->job);
    other.amp = (ls_amp){0};
    if (changes[_i])
        changes[_i](&other);
    ls_run *a = judged(&backend.backend, &model->job, 0), *b = judged(&backend.backend, &other, 0);
    const ls_selection all = {0, {(const char *[]){"loss", "grad/*", "weight/*"}, 3}};
    ls_failure failure;
    ck_assert_ok(ls_check_equivalent(a, b, &all, &failure, &model->error), model->error);
    ck_assert_str_eq(failure.judge, changes[_i] ? "equivalent" : "");
    ls_run_free(a);
    ls_run_free(b);
    model_free(model);
    backend.honest->close(backend.honest);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_true_run_passes_every_judge);
    tcase_add_loop_test(tests, a_forged_tensor_is_named, 0, LS_LENGTH(forgeries));
    tcase_add_loop_test(tests, a_backend_that_runs_another_job_fails, 0, LS_LENGTH(misreadings));
    tcase_add_test(tests, an_overflow_in_the_backward_pass_is_no_excuse_for_the_loss);
    tcase_add_test(tests, a_relu_that_is_off_far_from_zero_fails);
    tcase_add_loop_test(tests, equivalence_sees_through_plans_but_not_through_changes_of_meaning, 0,
                        5);
}

/* The adapter backend, against adapters that are a line of shell. */
#include "harness/backend/adapter.h"
#include "harness/backend/adapter_process.h"
#include "harness/base/folder.h"
#include "harness/format/tests/sample_job.h"
#include "harness/format/trace_file.h"
#include "reference/base/tests/suite.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define GREETING(more) "echo '{\"status\":\"ok\",\"format\":\"lockstep-adapter\"," more "}'; "
#define HELLO GREETING("\"version\":1")
#define ANSWER(matmul)                                                                             \
    "echo '{\"status\":\"ok\",\"types\":{\"3\":\"" matmul                                          \
    "\",\"4\":\"bf16\",\"6\":\"f32\",\"7\":\"f32\"}}'; "
#define COPY "cp \"$PLACE/trace\" \"$folder/trace.safetensors\"; "
#define EACH_JOB(work) "while read -r folder; do " work "done"

typedef struct {
    char place[32]; /* a folder, which the adapters know as $PLACE */
    ls_arena arena;
    ls_job job;
    ls_trace *trace; /* a sound one */
    ls_backend *backend;
    ls_error error;
} fixture;

static const char *in_place(fixture *test, const char *name) {
    return ls_arena_format(&test->arena, "%s/%s", test->place, name);
}

static void offer_trace(fixture *test) {
    ck_assert_ok(ls_trace_write(in_place(test, "trace"), test->trace, &test->error), test->error);
}

static void set_up(fixture *test) {
    *test = (fixture){"/tmp/lockstep-test-XXXXXX"};
    ck_assert_ptr_nonnull(mkdtemp(test->place));
    setenv("PLACE", test->place, 1);
    test->job = ls_sample_job(&test->arena);
    test->trace = ls_sample_trace(&test->job);
    offer_trace(test);
}

static bool open_script(fixture *test, const char *script, double seconds) {
    const ls_backend_config config = {.name = ls_arena_format(&test->arena, "adapter:%s", script),
                                      .timeout_seconds = seconds};
    test->backend = ls_open_adapter(&config, &test->error);
    return test->backend != NULL;
}

static bool runs(fixture *test) {
    ls_trace *trace = test->backend->run(test->backend, &test->job, &test->error);
    if (trace)
        ck_assert_uint_eq(ls_trace_digest(trace), ls_trace_digest(test->trace));
    const bool ran = trace != NULL;
    ls_trace_free(trace);
    return ran;
}

static void assert_error(const fixture *test, ls_status status, const char *text) {
    ck_assert_msg(strstr(test->error.message, text), "%s", test->error.message);
    ck_assert_int_eq(test->error.status, status);
}

static void tear_down(fixture *test) {
    if (test->backend)
        test->backend->close(test->backend);
    ls_remove_tree(test->place);
    ls_trace_free(test->trace);
    ls_arena_free(&test->arena);
}

START_TEST(one_process_serves_every_job_and_its_declarations_count) {
    fixture test;
    set_up(&test);
    const char *script = "mkdir \"$PLACE/once\" || exit; " GREETING(
        "\"version\":1,\"policy\":{\"clip_epsilon\":0.5},\"liberties\":{\"tf32\":true},"
        "\"properties\":{\"version\":\"1.2\",\"gpu\":\"yes\"}")
        EACH_JOB("test -s \"$folder/job.json\" && " COPY ANSWER("bf16"));
    ck_assert_ok(open_script(&test, script, 60), test.error);
    ck_assert_ok(runs(&test) && runs(&test), test.error);
    ck_assert(test.backend->policy.clip_epsilon == 0.5 && test.backend->liberties.tf32);
    json_t *described = test.backend->describe(test.backend);
    ck_assert_str_eq(json_string_value(json_object_get(described, "version")), "1.2");
    ck_assert(json_is_false(json_object_get(described, "gpu")));
    json_decref(described);
    tear_down(&test);
}
END_TEST

typedef struct {
    const char *script;
    ls_status status;
    const char *complaint;
} mishap;

static const mishap at_start[] = {
    {"", LS_INVALID, "a command must follow"},
    {"echo no module named jax >&2; exit 7", LS_UNAVAILABLE,
     "status 7 before it answered\nits stderr:\nno module named jax"},
    {"echo Welcome; sleep 300", LS_UNAVAILABLE, "not one JSON object: Welcome"},
    {"echo '{\"status\":\"unavailable\",\"message\":\"no GPU\"}'", LS_UNAVAILABLE, "no GPU"},
    {GREETING("\"version\":2"), LS_UNAVAILABLE, "version 2"},
    {GREETING("\"version\":1,\"policy\":{\"clip_eps\":1}"), LS_UNAVAILABLE,
     "unknown key 'clip_eps'"},
    {GREETING("\"version\":1,\"policy\":{\"low\":[\"mm\"]}"), LS_UNAVAILABLE, "no op 'mm'"},
    {GREETING("\"version\":1,\"liberties\":{\"ulps\":\"inf\"}"), LS_UNAVAILABLE, "finite"},
};

START_TEST(an_adapter_that_cannot_start_says_why) {
    fixture test;
    set_up(&test);
    ck_assert(!open_script(&test, at_start[_i].script, 60));
    assert_error(&test, at_start[_i].status, at_start[_i].complaint);
    tear_down(&test);
}
END_TEST

/* What the adapter does with the first job that it is given, in any of its lives. */
static const mishap at_work[] = {
    {"echo last words >&2; sleep 300 & kill -KILL $$; ", LS_FAILED,
     "signal 9 (Killed)\nits stderr:\nlast words"},
    {"echo '{\"status\":\"unsupported\",\"message\":\"no bf16\"}'; ", LS_UNSUPPORTED, "no bf16"},
    {"echo why >&2; echo '{\"status\":\"failed\",\"message\":\"broke\"}'; ", LS_FAILED,
     "broke\nits stderr:\nwhy"},
    {"yes 'a long line' | head -n 999999 >&2; exit 1; ", LS_FAILED,
     "its stderr:\n...\na long line\n"},
    {"echo '{\"status\":\"invalid\"}'; ", LS_FAILED, "no reason"},
    {COPY "echo '{}'; ", LS_FAILED, "no known \"status\""},
    {COPY "echo '{\"status\":\"ok\"}'; ", LS_FAILED, "lack op 3 (matmul)"},
    {COPY ANSWER("f32"), LS_FAILED,
     "sample.lua:3: matmul gave f32, but the backend's declared policy gives bf16"},
    {ANSWER("bf16"), LS_FAILED, "trace is broken: cannot read"},
    {"head -c 9999 \"$PLACE/trace\" >\"$folder/trace.safetensors\"; " ANSWER("bf16"), LS_FAILED,
     "cut short"},
};

START_TEST(a_mishap_costs_one_job) {
    fixture test;
    set_up(&test);
    const char *script = ls_arena_format(
        &test.arena,
        HELLO EACH_JOB("if mkdir \"$PLACE/once\"; then %s else " COPY ANSWER("bf16") "fi; "),
        at_work[_i].script);
    ck_assert_ok(open_script(&test, script, 60), test.error);
    ck_assert(!runs(&test));
    assert_error(&test, at_work[_i].status, at_work[_i].complaint);
    ck_assert_ok(runs(&test), test.error);
    tear_down(&test);
}
END_TEST

START_TEST(a_widened_result_must_be_f32) {
    fixture test;
    set_up(&test);
    const char *script = GREETING("\"version\":1,\"policy\":{\"widened\":[\"matmul\"]}")
        EACH_JOB(COPY ANSWER("bf16"));
    ck_assert_ok(open_script(&test, script, 60), test.error);
    ck_assert(!runs(&test));
    assert_error(&test, LS_FAILED, "matmul gave bf16, but the backend's declared policy gives f32");
    tear_down(&test);
}
END_TEST

START_TEST(a_newer_option_goes_only_to_an_adapter_that_names_it) {
    fixture test;
    set_up(&test);
    ls_optimizer *optimizer = &test.job.optimizer;
    optimizer->groups = &(ls_param_group){optimizer->rates, optimizer->n_rates};
    optimizer->n_groups = 1;
    const char *script = ls_arena_format(
        &test.arena, GREETING("\"version\":1,\"features\":[\"%s\"]") EACH_JOB(COPY ANSWER("bf16")),
        _i ? "groups" : "frozen");
    ck_assert_ok(open_script(&test, script, 60), test.error);
    ck_assert_int_eq(runs(&test), _i);
    if (!_i)
        assert_error(&test, LS_UNSUPPORTED, "does not name groups");
    tear_down(&test);
}
END_TEST

START_TEST(a_job_is_not_given_the_trace_of_the_one_before) {
    fixture test;
    set_up(&test);
    ck_assert_ok(open_script(&test,
                             HELLO "read -r folder; " COPY ANSWER("bf16") EACH_JOB(ANSWER("bf16")),
                             60),
                 test.error);
    ck_assert_ok(runs(&test), test.error);
    ck_assert(!runs(&test));
    tear_down(&test);
}
END_TEST

static void rename_pieces(ls_step *step, int rank, const char *name, const char *new_name) {
    for (int i = 0; i < step->n_pieces; i++)
        if (step->pieces[i].rank == rank && strcmp(step->pieces[i].name, name) == 0)
            step->pieces[i].name = new_name;
}

static const char *spoil(ls_trace *trace, int how) {
    static const ls_region taller = {{4, 2}};
    ls_step *step = &trace->steps[1];
    ls_piece *gradient = (ls_piece *)ls_step_find(step, "grad/w");
    switch (how) {
    case 0:
        trace->n_steps = 1;
        return "it has 1 steps";
    case 1:
        rename_pieces(step, 1, "grad/w", "raw_grad/w");
        return "step 1: rank 1 has no grad/w";
    case 2:
        gradient->name = "gradient/w";
        return "the job has no gradient/w";
    case 3:
        gradient->tensor.type.dtype = LS_F16;
        return "grad/w is f16[3, 2], not f32[3, 2]";
    case 4:
        gradient->region = &taller;
        return "grad/w is f32[4, 2]";
    case 5:
        ((ls_piece *)ls_step_find(step, "relu/4"))->tensor.type.shape[0] = 1;
        return "only a part of relu/4";
    default:
        trace->steps[0] = (ls_step){0};
        return "step 0: rank 0 has no";
    }
}

START_TEST(a_trace_that_does_not_fit_the_job_is_an_error) {
    fixture test;
    set_up(&test);
    const char *complaint = spoil(test.trace, _i);
    offer_trace(&test);
    ck_assert_ok(open_script(&test, HELLO EACH_JOB(COPY ANSWER("bf16")), 60), test.error);
    ck_assert(!runs(&test));
    assert_error(&test, LS_FAILED, complaint);
    tear_down(&test);
}
END_TEST

/* The adapter and a child of its own hold a pipe open, so its end shows that both have ended. */
#define STUBBORN                                                                                   \
    "trap '' TERM; exec 3>\"$PLACE/pipe\"; sleep 300 & echo stuck >&2; " HELLO "sleep 300"

static int open_pipe(fixture *test) {
    ck_assert_int_eq(mkfifo(in_place(test, "pipe"), 0600), 0);
    const int pipe = open(in_place(test, "pipe"), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    fcntl(pipe, F_SETFL, 0);
    return pipe;
}

START_TEST(a_hung_adapter_is_ended_with_its_children) {
    fixture test;
    set_up(&test);
    const int pipe = open_pipe(&test);
    ck_assert_ok(open_script(&test, STUBBORN, 0.2), test.error);
    ck_assert(!runs(&test));
    assert_error(&test, LS_FAILED, "no answer within 0.2 s");
    ck_assert_int_eq(read(pipe, &(char){0}, 1), 0);
    tear_down(&test);
}
END_TEST

START_TEST(an_adapter_does_not_outlive_a_killed_lockstep) {
    fixture test;
    set_up(&test);
    const int pipe = open_pipe(&test);
    const char *scratch = in_place(&test, "scratch");
    mkdir(scratch, 0700);
    const pid_t child = fork();
    if (child == 0) {
        setenv("TMPDIR", scratch, 1);
        raise(open_script(&test, STUBBORN, 60) ? SIGKILL : SIGABRT);
    }
    int status = 0;
    waitpid(child, &status, 0);
    ck_assert_int_eq(WTERMSIG(status), SIGKILL);
    ck_assert_int_eq(read(pipe, &(char){0}, 1), 0);
    ck_assert_msg(rmdir(scratch) == 0, "its folder was left behind");
    tear_down(&test);
}
END_TEST

START_TEST(a_kept_job_runs_without_lockstep) {
    fixture test;
    set_up(&test);
    ck_assert_ok(
        open_script(&test, HELLO EACH_JOB("cp \"$folder/job.json\" \"$PLACE/seen\"; "), 60),
        test.error);
    ls_failure failure = {0};
    test.backend->keep(test.backend, &test.job, in_place(&test, "evidence/a case"), &failure);
    setenv("KEPT", failure.saved, 1);
    ck_assert_int_eq(system("\"$KEPT/rerun\" >/dev/null && grep -q lockstep-job \"$PLACE/seen\""),
                     0);
    tear_down(&test);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, one_process_serves_every_job_and_its_declarations_count);
    tcase_add_loop_test(tests, an_adapter_that_cannot_start_says_why, 0, LS_LENGTH(at_start));
    tcase_add_loop_test(tests, a_mishap_costs_one_job, 0, LS_LENGTH(at_work));
    tcase_add_test(tests, a_widened_result_must_be_f32);
    tcase_add_loop_test(tests, a_newer_option_goes_only_to_an_adapter_that_names_it, 0, 2);
    tcase_add_test(tests, a_job_is_not_given_the_trace_of_the_one_before);
    tcase_add_loop_test(tests, a_trace_that_does_not_fit_the_job_is_an_error, 0, 7);
    tcase_add_test(tests, a_hung_adapter_is_ended_with_its_children);
    tcase_add_test(tests, an_adapter_does_not_outlive_a_killed_lockstep);
    tcase_add_test(tests, a_kept_job_runs_without_lockstep);
}

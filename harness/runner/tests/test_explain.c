/* Finding out why, as a user does: explain, a failed t:identical, and the kernel cases. */
#include "harness/runner/tests/scratch.h"

#define RUN "lockstep run --backend cpu "
#define ON_EXAMPLE "lockstep run --backend \"$LOCKSTEP_BUILD/kernels/example/example.so\" "

/* The block is on line 5, and the body on line 10. */
static void write_case(const char *body) {
    char text[2048];
    snprintf(text, sizeof text,
             "local function model(m)\n"
             "  local x = m:input('x', {4, 8}, ls.normal(0, 1))\n"
             "  x = m:block('b\\27', function()\n"
             "    return ls.tanh(ls.dropout(ls.nn.linear(m, 'fc', x, 8), 0.5)) end)\n"
             "  return ls.mean(x)\n"
             "end\n"
             "local job = {model = model, steps = 2, optimizer = ls.sgd{lr = 0.1}}\n"
             "local wrong = {recompute = {blocks = {'b\\27'}, preserve_rng = false}, expect_fail = "
             "true}\n"
             "ls.case('a', function(t) %s end)\n",
             body);
    write_cases("a.lua", text);
}

START_TEST(explain_prints_each_pass_and_rank) {
    write_case("t:identical(t:train(job), t:train(job)) t:compile(job, {parallel = {dp = 2}})");
    const char *output = shell(0, "lockstep explain a.lua --job 1 --pass amp");
    assert_contains(output, "f32[4, 8] = matmul(");
    assert_lacks(output, "tanh_grad");
    assert_lacks(output, "\x1b");
    output = shell(0, "lockstep explain a.lua --id a.lua::a --rank 1");
    assert_contains(output, "has no rank 1");
    assert_contains(output, "f32[2, 8] = tanh_grad(");
    assert_contains(output, "all_reduce(");
    output = shell(0, "lockstep explain a.lua --summary --job 1 | tr -s ' '");
    assert_contains(output, "\n matmul 0 2 0 0 0 0 0 0 2\n");
    assert_lacks(output, "matmul(");
}
END_TEST

START_TEST(explain_gives_the_peak_that_a_run_measures) {
    write_case("print('measured ' .. t:train(job):peak_bytes()) t:check(true)");
    shell(0, "peak=$(" RUN "a.lua | sed -n 's/.*measured //p'); test -n \"$peak\" && "
             "lockstep explain a.lua | grep \": $peak bytes\"");
}
END_TEST

START_TEST(explain_refuses_what_it_cannot_show) {
    write_case("t:train(job)");
    assert_contains(shell(2, "lockstep explain a.lua --pass fuse"), "the passes are amp,");
    assert_contains(shell(2, "lockstep explain a.lua --job 2"), "no job with that number");
    shell(3, "lockstep explain a.lua --filter other");
    shell(2, "lockstep explain");
    write_case("t:train{modle = 1}");
    assert_contains(shell(2, "lockstep explain a.lua"), "a.lua:10");
}
END_TEST

static const struct {
    const char *body, *place, *words;
} divergences[] = {
    {"t:identical(t:train(job), t:train(job, wrong))", "op dropout, phase recompute",
     "in the forward op that it recomputes"},
    {"t:identical(t:train(job, wrong), t:train(job))", "op dropout, phase recompute", "a.lua:5"},
    {"t:identical(t:train(job), t:train(job, {optimizer = ls.sgd{lr = {0.1, 0.25}}}))",
     "op schedule", "at step 2 on rank 0, its output is 0.100000001, but 0.25"},
    {"t:identical(t:train(job), t:train(job, {optimizer = ls.sgd{lr = 0.25}}), 'loss')",
     "op schedule", "at step 1 on rank 0"},
    {"local run = t:train(job) t:identical(run:at{step = 2}, run:at{step = 1})", "op matmul",
     "at step 2 on rank 0"},
};

START_TEST(a_failed_identical_leads_with_the_first_op_to_differ) {
    write_case(divergences[_i].body);
    const char *output = shell(1, RUN "a.lua");
    assert_contains(output, divergences[_i].place);
    assert_contains(output, divergences[_i].words);
    shell(0, "ls results/latest/evidence/*/*/identical-*.safetensors");
}
END_TEST

START_TEST(a_device_passes_the_kernels_that_it_has) {
    shell(0, ON_EXAMPLE "\"$LOCKSTEP_SOURCE/cases/kernels/ops.lua\" --filter 'add[dtype=f32' "
                        "--filter 'add[dtype=f16' --filter 'matmul[dtype=f32' "
                        "--filter 'batches[dtype=f32' --filter '::tanh[dtype=f32'");
    ck_assert_str_eq(column(report_in("results/latest"), "status"),
                     "pass unsupported pass unsupported unsupported");
}
END_TEST

static const struct {
    const char *body, *words;
} mistakes[] = {
    {"t:kernel('matmull', 'f32')", "there is no kernel"},
    {"t:kernel('tanh', 'i64')", "tanh does not take i64"},
    {"t:every_input('add', 'f16')", "add is not unary"},
    {"t:every_input('tanh', 'f32')", "tanh has no such inputs in f32"},
    {"t:probe{dtype = 'f32', m = 2, n = 2}", "shape.k"},
    {"t:probe{dtype = 'f32', m = 1 << 20, n = 2, k = 1 << 20}", "elements"},
};

START_TEST(a_mistaken_kernel_call_is_named) {
    write_case(mistakes[_i].body);
    const char *output = shell(2, RUN "a.lua");
    assert_contains(output, mistakes[_i].words);
    assert_contains(output, "a.lua:10");
}
END_TEST

START_TEST(a_kernel_cannot_pass_with_its_judge_off) {
    write_cases("a.lua", "ls.case('a', function(t) t:kernel('add', 'f32') end) ls.case('b', ok)");
    shell(0, RUN "a.lua --skip-judges audit");
    ck_assert_str_eq(column(report_in("results/latest"), "status"), "unsupported pass");
}
END_TEST

void add_tests(TCase *tests) {
    use_scratch_folders(tests);
    tcase_add_test(tests, explain_prints_each_pass_and_rank);
    tcase_add_test(tests, explain_gives_the_peak_that_a_run_measures);
    tcase_add_test(tests, explain_refuses_what_it_cannot_show);
    tcase_add_loop_test(tests, a_failed_identical_leads_with_the_first_op_to_differ, 0,
                        LS_LENGTH(divergences));
    tcase_add_test(tests, a_device_passes_the_kernels_that_it_has);
    tcase_add_loop_test(tests, a_mistaken_kernel_call_is_named, 0, LS_LENGTH(mistakes));
    tcase_add_test(tests, a_kernel_cannot_pass_with_its_judge_off);
}

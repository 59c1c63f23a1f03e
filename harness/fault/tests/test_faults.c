/* `lockstep faults` and `run --fault`, as a user sees them. */
#include "harness/runner/tests/scratch.h"

#define FAULTS "lockstep faults --backend cpu "
#define RUN "lockstep run --backend cpu "

#define TRAIN(options)                                                                             \
    "ls.case('trains', function(t) local run = t:train{model = require 'models.mlp'(), steps = 2," \
    " optimizer = ls.sgd{lr = 0.1}, " options                                                      \
    "} t:check(#run:values('loss') == 1, 'no loss') end)"

static void write_fault(const char *path, const char *fields) {
    char text[2048];
    snprintf(text, sizeof text, "local ls = require 'lockstep'\nls.fault{title = 'mine', %s}",
             fields);
    write_file(path, text);
}

static const json_t *first_fault(void) {
    return json_array_get(json_object_get(report_in("results/latest"), "faults"), 0);
}

START_TEST(a_rewrite_is_caught_and_located) {
    write_cases("a.lua", "ls.case('idle', ok)\n" TRAIN(""));
    write_fault("mine/late.lua",
                "rewrite = function(program) for _, op in ipairs(program:find{kind "
                "= 'sgd'}) do op:change_input(3, function(lr) return lr * 1.001 "
                "end) end end");
    write_file("mine/module.lua", "return {}");
    const char *output = shell(0, FAULTS "a.lua --fault mine --full");
    assert_contains(output,
                    "located late\n  by a.lua::trains\n  as update, step 1, op sgd, weight/");
    assert_contains(output, "1 of 2 cases failed under no fault\n  a.lua::idle\n");
    ck_assert(ls_flag_at(first_fault(), "located"));
    assert_contains(shell(0, "tr -d ' \\n' <results/latest/faults.json"),
                    "\"caught_by\":[\"a.lua::trains\"]");

    assert_contains(shell(1, RUN "a.lua --fault mine/late.lua"), "--fault mine/late.lua");
    assert_contains(shell(0, "cat results/latest/summary.md"), "A fault was planted");
    shell(0, RUN "a.lua");
}
END_TEST

START_TEST(a_failure_that_names_no_place_locates_nothing) {
    write_cases("a.lua", "ls.case('one', function(t) t:equal(t:train{model = function(m) return "
                         "ls.sum(m:param('w', {2}, ls.fill(1))) end}:values('loss'), {2}) end)");
    write_fault("f.lua", "ops = {sum = function(call) call:give(1, call.outputs[1] * 2) end}");
    assert_contains(shell(0, FAULTS "a.lua --fault f.lua"), "located f\n");
    assert_contains(shell(0, FAULTS "a.lua --fault f.lua --skip-judges audit,envelope,twin"),
                    "caught  f\n  by a.lua::one\n  as equal\n");
    ck_assert(!ls_flag_at(first_fault(), "located"));
}
END_TEST

START_TEST(an_escape_fails) {
    write_cases("a.lua", TRAIN("amp = {dtype = 'bf16'}"));
    assert_contains(shell(1, FAULTS "a.lua --fault cast-truncates --skip-judges audit,envelope"),
                    "ESCAPED cast-truncates");
    ck_assert_uint_eq(json_array_size(json_object_get(first_fault(), "caught_by")), 0);
}
END_TEST

START_TEST(a_case_that_fails_anyway_catches_nothing) {
    write_cases("a.lua", TRAIN("") "\nls.case('broken', function(t) t:equal(1, 2) end)");
    assert_contains(shell(1, FAULTS "a.lua"), "must first pass without one");
}
END_TEST

START_TEST(ranks_that_never_meet_are_no_catch) {
    write_cases("a.lua", TRAIN("parallel = {dp = 2}"));
    write_fault("f.lua", "rewrite = function(program) if program.rank == 1 then "
                         "program:find{kind = 'all_reduce'}[1]:bypass() end end");
    const char *output = shell(1, FAULTS "a.lua --fault f.lua");
    assert_contains(output, "ESCAPED f\n");
    assert_contains(output, "never reach this collective");
}
END_TEST

START_TEST(an_endless_fault_is_no_catch) {
    write_cases("a.lua", TRAIN(""));
    write_fault("f.lua", "rewrite = function() while true do end end");
    assert_contains(shell(1, FAULTS "a.lua --fault f.lua --timeout 3"), "timed out");
}
END_TEST

START_TEST(the_state_of_a_fault_is_hidden) {
    write_cases("a.lua", "ls.case('one', function(t) local run = t:train{model = require "
                         "'models.mlp'(), steps = 2, optimizer = ls.sgd{lr = 0.1}} "
                         "t:raises('state/*', function() t:differs(run, run, {'state/*'}) end) "
                         "end)");
    write_fault("f.lua", "rewrite = function(program) local op = program:find{kind = 'mse'}[1] "
                         "op:after() program:remember('loss', op.outputs[1]) end");
    assert_contains(shell(2, RUN "a.lua --fault f.lua"), "1 passed");
}
END_TEST

static const char *const summed_in_f32[] = {
    TRAIN("amp = {dtype = 'bf16'}, accumulate = 4"),
    TRAIN("amp = {dtype = 'f16', loss_scale = 64}, accumulate = 2"),
};

START_TEST(a_sum_that_passed_through_16_bits_is_seen_in_any_job) {
    write_cases("a.lua", summed_in_f32[_i]);
    shell(0, RUN "a.lua");
    assert_contains(shell(1, RUN "a.lua --fault grads-accumulated-in-bf16"), "but holds only");
}
END_TEST

START_TEST(bucket_faults_see_past_the_casts_of_reduce_dtype) {
    write_cases("a.lua", "ls.case('one', function(t) t:check(t:train{model = require 'models.mlp'{"
                         "widths = {4, 4, 4, 4, 4}}, parallel = {dp = 2, sync = 'buckets', "
                         "bucket_bytes = 96, reduce_dtype = 'bf16'}}:peak_bytes() > 0) end)");
    assert_contains(
        shell(0, FAULTS "a.lua --fault dp-bucket-order-mismatch --fault dp-bucket-reuse-race"),
        "2 of 2 faults caught, 2 located");
}
END_TEST

#define MATMUL "local op = program:find{kind = 'matmul'}[1] "

static const struct {
    const char *fields, *message;
} mistakes[] = {
    {"rewrite = function() end", "changed nothing"},
    {"rewrite = function(program) " MATMUL "op:change_input(1, function(x) return x * 1 end) end",
     "changed nothing"},
    {"ops = {matmul = function(call) call:give(1, call.outputs[1]) end}", "changed nothing"},
    {"rewrite = function(program) " MATMUL "op:change_input(1, op.outputs[1]) end",
     "the verifier refuses"},
    {"rewrite = function(program) " MATMUL "op:change_input(3, op.inputs[1]) end",
     "f.lua:2: matmul has no input 3"},
    {"rewrite = function(program) " MATMUL "op:set{transpose_c = 1} end", "transpose_a"},
    {"rewrite = function(program) " MATMUL "op:set{dtype = 'f16'} end", "cannot change a result's"},
    {"rewrite = function(program) " MATMUL "op:before() "
     "op.inputs[1]:apply('all_gather', {}, {axis = 1, size = 2}) end",
     "all_gather needs the axis and size"},
    {"ops = {matmul = function(call) local y = call.outputs[1] local row = y:slice(0, 0, 1) "
     "row.shape[1] = y.shape[1] call:give(1, row) end}",
     "reshapes nothing"},
    {"rewrite = function(program) " MATMUL "op:bypass() op:bypass() end", "has been removed"},
    {"rewrite = function(program) " MATMUL "local _ = op.inputs[1] * 2 end", "op:before()"},
    {"rewrite = function(program) " MATMUL "op:before() op:move() end", "changed nothing"},
    {"rewrite = function(program) " MATMUL "KEPT = KEPT or op; KEPT:before() end",
     "after its function has returned"},
    {"rewrite = function(program) program:find{kind = 'matmull'} end", "matmul"},
    {"ops = {matmul = function(call) call:give(1, call.inputs[1]) end}", "f.lua:2: output 1"},
    {"ops = {matmul = function(call) call.outputs[1]:with_bits{} end}", "not an integer"},
    {"ops = {matmul = function(call) call.outputs[1]:values(1 << 40) end}", "cannot list"},
    {"ops = {matmul = function(call) call.outputs[1]:bits(2, 1 << 62) end}", "cannot list"},
    {"ops = {matmul = function(call) call.outputs[1]:with_values({1}, 1 << 40) end}", "cannot put"},
    {"ops = {matmul = function(call) call.outputs[1]:apply('reshape') end}", "has no kernel"},
    {"ops = {matmull = print}", "f.lua:2: there is no op"},
    {"rewrit = print", "f.lua:2:"},
    {"", "needs rewrite, restore or ops"},
};

START_TEST(a_mistake_in_a_fault_is_an_error) {
    write_cases("a.lua", TRAIN(""));
    write_fault("f.lua", mistakes[_i].fields);
    assert_contains(shell(2, FAULTS "a.lua --fault f.lua"), mistakes[_i].message);
    assert_contains(shell(2, RUN "a.lua --fault f.lua"), mistakes[_i].message);
}
END_TEST

START_TEST(a_fault_must_exist_and_have_a_device) {
    write_cases("a.lua", TRAIN(""));
    assert_contains(shell(2, RUN "a.lua --fault nonsense"), "there is no fault 'nonsense'");
    assert_contains(shell(2, RUN "a.lua --fault a.lua"), "does not call ls.fault");
    assert_contains(shell(2, RUN "a.lua --fault unscale-twice --launcher local"), "own process");
    assert_contains(shell(0, "lockstep faults --list"), "unscale-twice: The optimizer");
}
END_TEST

START_TEST(the_manual_s_faults_are_located) {
    shell(0, "awk '/^```/ { file = /lua fault/ ? \"fault\" ++count \".lua\" : \"\"; next } "
             "file { print > file }' \"$LOCKSTEP_SOURCE/docs/faults.md\"");
    assert_contains(shell(0, FAULTS "--fault . --tags ops"), "2 of 2 faults caught, 2 located");
}
END_TEST

void add_tests(TCase *tests) {
    use_scratch_folders(tests);
    tcase_add_test(tests, a_rewrite_is_caught_and_located);
    tcase_add_test(tests, a_failure_that_names_no_place_locates_nothing);
    tcase_add_test(tests, an_escape_fails);
    tcase_add_test(tests, a_case_that_fails_anyway_catches_nothing);
    tcase_add_test(tests, ranks_that_never_meet_are_no_catch);
    tcase_add_test(tests, an_endless_fault_is_no_catch);
    tcase_add_test(tests, the_state_of_a_fault_is_hidden);
    tcase_add_loop_test(tests, a_sum_that_passed_through_16_bits_is_seen_in_any_job, 0,
                        LS_LENGTH(summed_in_f32));
    tcase_add_test(tests, bucket_faults_see_past_the_casts_of_reduce_dtype);
    tcase_add_loop_test(tests, a_mistake_in_a_fault_is_an_error, 0, LS_LENGTH(mistakes));
    tcase_add_test(tests, the_manual_s_faults_are_located);
    tcase_add_test(tests, a_fault_must_exist_and_have_a_device);
}

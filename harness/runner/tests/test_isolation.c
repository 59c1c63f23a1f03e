/* Whatever a device or a user does to a run, it costs no more than it must. */
#include "harness/runner/tests/scratch.h"

#include <signal.h>
#include <stdlib.h>

#define RUN "lockstep run --backend \"$LOCKSTEP_BUILD/harness/runner/troubled.so\" "
/* Starts a run in the background as $run, and waits until its last case is under way. */
#define START(arguments)                                                                           \
    RUN arguments " >log 2>&1 & run=$!\n"                                                          \
                  "until [ -f pids ]; do kill -0 $run || exit 99; sleep 0.02; done\n"
#define ANY_RUNNING "grep -qs '^State:.[^ZX]' $(sed -E 's|[0-9]+|/proc/&/status|g' pids)"

/* `troubles` lists case names, which troubled_device.c knows by these lengths. */
static void write_troubles(const char *path, const char *troubles) {
    char text[1024];
    snprintf(text, sizeof text,
             "local lengths = {fine = 4, crash = 101, hang = 102, hog = 103, abandon = 104,\n"
             "  ['break'] = 105, wrong = 106, exercise = 107, quit = 108, babble = 109}\n"
             "local number = 0\n"
             "for name in ('%s'):gmatch('%%S+') do\n"
             "  number = number + 1\n"
             "  local endless = name == 'hang' or name == 'babble'\n"
             "  ls.case(name .. number, {timeout = endless and 0.3 or nil}, function(t)\n"
             "    local run = t:eval(function(m)\n"
             "      return ls.relu(m:input('x', {lengths[name]}, ls.uniform(1, 2)))\n"
             "    end)\n"
             "    t:equal(#run:values('out'), lengths[name])\n"
             "  end)\n"
             "end",
             troubles);
    write_cases(path, text);
}

static const char *message_at(const json_t *record, size_t index) {
    return ls_text_at(json_object_get(result_at(record, index), "failure"), "message");
}

START_TEST(each_trouble_costs_one_case) {
    write_troubles("a.lua", "crash fine hang fine break fine quit fine wrong fine babble fine");
    const char *output = shell(1, RUN "a.lua --jobs %d --out out", _i);
    const json_t *record = report_in("out");
    ck_assert_str_eq(column(record, "status"),
                     "error pass timeout pass error pass error pass fail pass timeout pass");
    ck_assert(ls_flag_at(record, "complete"));
    assert_contains(message_at(record, 0), "signal 9");
    assert_contains(message_at(record, 0), "last words");
    assert_contains(message_at(record, 2), "timed out after 0.3 s; see --timeout");
    assert_contains(message_at(record, 4), "the context is lost");
    assert_contains(message_at(record, 6), "exited without an answer");
    assert_contains(output, "6 passed, 1 failed, 3 in error, 2 timed out");
    assert_lacks(output, "\033");
}
END_TEST

START_TEST(runaway_memory_is_that_cases_error) {
    write_troubles("a.lua", "hog fine");
    shell(1, RUN "a.lua --jobs 2 --memory 300 --out out");
    const json_t *record = report_in("out");
    ck_assert_str_eq(column(record, "status"), "error pass");
    assert_contains(message_at(record, 0), "out of memory");
}
END_TEST

START_TEST(an_interrupt_leaves_the_results_so_far_and_no_process) {
    const int number = (int[]){SIGINT, SIGTERM}[_i];
    write_troubles("a.lua", "fine abandon fine");
    shell(128 + number, "%s\n" START("a.lua --jobs 1 --out out") "kill -%d $run; wait $run",
          number == SIGTERM ? "export IGNORE_SIGTERM=1" : "", number);
    shell(0, "! " ANY_RUNNING);
    const json_t *record = report_in("out");
    ck_assert_str_eq(column(record, "status"), "pass");
    ck_assert(!ls_flag_at(record, "complete"));
    shell(0, "grep 'incomplete: 2 of 3' log");
}
END_TEST

START_TEST(an_interrupt_before_the_first_case_replaces_a_passing_report) {
    write_troubles("a.lua", "fine");
    write_file("endless.lua", "while true do end");
    shell(0, RUN "a.lua --out out");
    shell(128 + SIGTERM,
          "lockstep run %s --out out & run=$!\n"
          "until grep -qs \"^PPid:.$run$\" /proc/[0-9]*/status; do sleep 0.02; done\n"
          "sleep 0.2; kill $run; wait $run",
          _i ? "endless.lua" : "a.lua --backend 'adapter:sleep 60'");
    ck_assert(!ls_flag_at(report_in("out"), "complete"));
    ck_assert_str_eq(column(report_in("out"), "status"), "");
}
END_TEST

START_TEST(a_killed_run_leaves_the_last_report_and_no_process) {
    write_troubles("a.lua", "wrong");
    write_troubles("b.lua", "abandon");
    shell(1, RUN "a.lua --out out");
    shell(0, "cp -r out before\n" START("b.lua --out out") ANY_RUNNING " && kill -9 $run");
    shell(0, "while " ANY_RUNNING "; do sleep 0.02; done");
    shell(0, "cd before; find . -type f | while read -r f; do cmp $f ../out/$f || exit; done");
}
END_TEST

START_TEST(a_report_that_cannot_be_written_leaves_the_last_one) {
    write_troubles("a.lua", "fine");
    shell(0, RUN "a.lua --out out && cp -r out before");
    assert_contains(shell(1, "ulimit -f 4; " RUN "a.lua --seed 1 --out out"), "cannot write out/");
    shell(0, "diff -r before out");
}
END_TEST

START_TEST(two_runs_into_one_folder_do_not_mix) {
    write_troubles("first.lua", "fine abandon");
    write_troubles("second.lua", "fine");
    shell(128 + SIGTERM, START("first.lua --jobs 1 --out out") "%s; %s; kill $run; wait $run",
          "touch $(echo out/evidence/run-*)/saved; mkdir out/evidence/mine",
          RUN "second.lua --out out; cp out/report.json second.json");
    ck_assert_str_eq(column(report_in("out"), "id"), "first.lua::fine1");
    ck_assert_str_eq(column(report_in("second.json"), "id"), "second.lua::fine1");
    shell(1, "grep -rl second.lua out");
    /* Evidence outlasts another run's report only while its own run is under way. */
    shell(0, "test -f out/evidence/run-*/saved");
    shell(0, RUN "second.lua --out out");
    ck_assert_str_eq(shell(0, "ls out/evidence"), "mine\n");
}
END_TEST

START_TEST(the_backend_is_described_as_all_workers_left_it) {
    write_troubles("a.lua", "fine exercise crash fine fine");
    shell(0, RUN "a.lua --filter fine --out out");
    ck_assert_str_eq(ls_text_at(json_object_get(report_in("out"), "backend"), "link"), "idle");
    shell(1, RUN "a.lua --jobs 1 --out out");
    ck_assert_str_eq(ls_text_at(json_object_get(report_in("out"), "backend"), "link"), "exercised");
}
END_TEST

static long threads_in(const char *folder) {
    return strtol(ls_text_at(json_object_get(report_in(folder), "backend"), "threads"), NULL, 10);
}

START_TEST(threads_follow_from_the_case_and_not_from_jobs) {
    write_troubles("a.lua", "fine fine fine");
    write_cases("b.lua", "ls.case('one', {tags = {'large'}, matrix = {n = {1, 2}}}, ok)");
    for (int jobs = 1; jobs <= 3; jobs += 2) {
        shell(0, RUN "a.lua --jobs %d --out out", jobs);
        ck_assert_int_eq(threads_in("out"), 1);
        shell(0, RUN "b.lua --jobs %d --out out", jobs);
        ck_assert_int_eq(threads_in("out"),
                         ls_integer_at(json_object_get(report_in("out"), "host"), "cores"));
    }
    shell(0, "OMP_NUM_THREADS=3 " RUN "a.lua --jobs 2 --out out");
    ck_assert_int_eq(threads_in("out"), 3);
}
END_TEST

START_TEST(ops_that_ran_on_the_cpu_are_named) {
    write_cases("a.lua",
                "ls.case('a', {matrix = {op = {'relu', 'exp'}}}, function(t, p) ok(t)\n"
                "t:eval(function(m) return ls[p.op](ls.relu(m:input('x', {2}, {1, 2}))) end) end)");
    assert_contains(shell(0, RUN "a.lua --missing-ops cpu --skip-judges twin --out out"),
                    "In 1 case, some ops ran on the CPU");
    const json_t *record = report_in("out"),
                 *ops = json_object_get(json_object_get(record, "backend"), "ops");
    ck_assert_str_eq(
        json_string_value(json_array_get(json_object_get(result_at(record, 1), "on_cpu"), 0)),
        "exp");
    ck_assert_str_eq(ls_text_at(json_object_get(ops, "relu"), "f32"), "module");
    ck_assert_str_eq(ls_text_at(json_object_get(ops, "exp"), "f32"), "cpu");
    shell(2, RUN "a.lua --missing-ops cpu --strict");
}
END_TEST

START_TEST(each_device_names_the_bad_card) {
    write_troubles("a.lua", "fine fine");
    shell(1, RUN "a.lua --devices good,bad,absent --each-device --out out");
    const json_t *record = report_in("out");
    ck_assert_str_eq(column(record, "device"), "good good bad bad absent absent");
    ck_assert_str_eq(column(record, "status"), "pass pass fail fail error error");
    assert_contains(message_at(record, 4), "no such card");
    shell(1, "%s", ls_text_at(result_at(record, 2), "rerun"));
    shell(0, "%s", ls_text_at(result_at(record, 0), "rerun"));
    shell(1, RUN "--rerun-failed --out out");
    ck_assert_str_eq(column(report_in("out"), "device"), "bad bad absent absent");
    assert_contains(shell(2, "lockstep run --backend cpu --rerun-failed --out out"), "troubled");
}
END_TEST

START_TEST(an_unavailable_backend_replaces_a_passing_report) {
    write_troubles("a.lua", "fine");
    write_file("b.lua", "not lua");
    shell(0, RUN "a.lua --out out");
    assert_contains(shell(3, RUN "a.lua --devices absent --out out"), "no such card");
    ck_assert_str_eq(column(report_in("out"), "status"), "");
    assert_contains(shell(2, RUN "a.lua b.lua --devices absent --out out"), "b.lua:1:");
}
END_TEST

START_TEST(expected_failures_keep_a_run_green) {
    write_troubles("a.lua", "wrong fine crash");
    write_file("known.json", "{\"schema\": 1, \"expectations\": [{\"backend\": \"troubled\", "
                             "\"versions\": {\"from\": \"2.9\"}, \"cases\": [\"a.lua::*\"], "
                             "\"reason\": \"a known bug\"}]}");
    shell(1, RUN "a.lua --expectations known.json --out out");
    ck_assert_str_eq(column(report_in("out"), "status"), "xfail xpass error");
    assert_contains(shell(0, RUN "a.lua --filter wrong --expectations known.json"), "a known bug");
    assert_contains(shell(2, RUN "a.lua --expectations a.lua"), "a.lua: line 1");
}
END_TEST

void add_tests(TCase *tests) {
    use_scratch_folders(tests);
    tcase_add_loop_test(tests, each_trouble_costs_one_case, 1, 3);
    tcase_add_test(tests, runaway_memory_is_that_cases_error);
    tcase_add_loop_test(tests, an_interrupt_leaves_the_results_so_far_and_no_process, 0, 2);
    tcase_add_loop_test(tests, an_interrupt_before_the_first_case_replaces_a_passing_report, 0, 2);
    tcase_add_test(tests, a_killed_run_leaves_the_last_report_and_no_process);
    tcase_add_test(tests, a_report_that_cannot_be_written_leaves_the_last_one);
    tcase_add_test(tests, two_runs_into_one_folder_do_not_mix);
    tcase_add_test(tests, the_backend_is_described_as_all_workers_left_it);
    tcase_add_test(tests, threads_follow_from_the_case_and_not_from_jobs);
    tcase_add_test(tests, ops_that_ran_on_the_cpu_are_named);
    tcase_add_test(tests, each_device_names_the_bad_card);
    tcase_add_test(tests, an_unavailable_backend_replaces_a_passing_report);
    tcase_add_test(tests, expected_failures_keep_a_run_green);
}

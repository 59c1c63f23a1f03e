/* Exit 0 means that all that was asked for ran and passed, and --out tells of the latest command.
 */
#include "harness/runner/tests/scratch.h"

#define RUN "lockstep run --backend cpu --out out "
#define TROUBLED "lockstep run --backend \"$LOCKSTEP_BUILD/harness/runner/troubled.so\" "

static void write_pair(bool first_passes) {
    write_cases("a.lua", first_passes
                             ? "ls.case('one', ok) ls.case('two', function(t) t:equal(1, 2) end)"
                             : "ls.case('one', function(t) t:equal(1, 3) end)\n"
                               "ls.case('two', function(t) t:equal(1, 2) end)");
}

/* On the troubled device, `wrong` fails the audit and saves evidence, and `gap` is unsupported. */
static void write_jobs(const char *path) {
    write_cases(path,
                "for name, op in pairs{fine = ls.relu, wrong = ls.relu, gap = ls.exp} do\n"
                "  ls.case(name, function(t) ok(t) t:eval(function(m)\n"
                "    return op(m:input('x', {name == 'wrong' and 106 or 4}, ls.uniform(1, 2)))\n"
                "  end) end)\n"
                "end");
}

static void write_expectation(const char *keys) {
    shell(0,
          "echo \"{'schema': 1, 'expectations': [{'reason': 'known', %s}]}\" | tr \"'\" '\"' "
          ">known.json",
          keys);
}

START_TEST(a_tag_or_filter_that_matches_nothing_is_refused) {
    write_cases("a.lua", "ls.case('x', {tags = {'red'}}, ok) ls.case('z', {tags = {'slow'}}, ok)");
    assert_contains(shell(2, RUN "a.lua --tags red,rde"), "no case has the tag 'rde'");
    assert_contains(shell(2, RUN "a.lua --filter ::x --filter ::y"), "contains '::y'");
    assert_contains(shell(2, RUN "a.lua --filter ::x --filter ::z"), "only slow");
    shell(0, RUN "a.lua --tags red,slow --shard 1/2");
    assert_contains(shell(2, RUN "a.lua --fault unscale-twice --fault cast-truncates"),
                    "one fault");
    assert_contains(shell(0, RUN "a.lua --seed 1 --seed 2"), "--seed is given again");
}
END_TEST

static const char *const refusals[] = {
    "run a.lua --colour --out out",
    "run missing.lua --out out",
    "run a.lua --backend cpus --out out",
    "run a.lua --backend cpu --fault unscale-twice --out out",
    "faults a.lua --fault absent --out out",
    "merge absent --out out",
};

START_TEST(a_refused_command_leaves_no_pass_and_loses_none) {
    write_cases("a.lua", "ls.case('one', ok)");
    shell(0, RUN "a.lua && cp out/report.json before.json");
    for (int times = 0; times < 2; times++)
        shell(2, "lockstep %s", refusals[_i]);
    shell(1, "grep -l '<h1>Passed\\|lockstep: Passed' out/index.html out/summary.md");
    shell(0, "grep -q '<error' out/junit.xml && cmp before.json out/report.previous.json");
    shell(0, RUN "a.lua && test ! -e out/report.previous.json");
}
END_TEST

START_TEST(a_rerun_takes_up_what_never_ran) {
    write_pair(false);
    shell(1, RUN "a.lua --fail-fast --jobs 1 --repeat 3");
    write_pair(true);
    shell(1, RUN "--rerun-failed --filter ::one");
    ck_assert_str_eq(column(report_in("out"), "seed"), "0 1 2");
    ck_assert(!ls_flag_at(report_in("out"), "complete"));
    shell(1, RUN "--rerun-failed");
    ck_assert_str_eq(column(report_in("out"), "status"), "fail fail fail");
    ck_assert(ls_flag_at(report_in("out"), "complete"));
}
END_TEST

START_TEST(a_failure_stands_until_it_is_run_again_in_the_same_way) {
    write_pair(false);
    shell(1, RUN "a.lua");
    write_pair(true);
    assert_contains(shell(2, RUN "--rerun-failed --skip-judges audit"), "--skip-judges");
    assert_contains(shell(1, RUN "--rerun-failed --filter ::one"), "still stand");
    ck_assert_str_eq(column(report_in("out"), "status"), "pass fail");
    write_file("a.lua", "(");
    shell(2, RUN "--rerun-failed");
    write_cases("a.lua", "ls.case('one', ok) ls.case('renamed', ok)");
    shell(1, RUN "--rerun-failed");
    ck_assert_str_eq(column(report_in("out"), "name"), "one renamed two");

    shell(1, RUN "--filter accumulate=1,sync=buckets --fault dp-sum-not-mean");
    assert_contains(shell(2, RUN "--rerun-failed"), "--fault");
}
END_TEST

/* The first case waits until the test has edited the file. */
START_TEST(a_file_that_changes_during_the_run_is_a_mistake) {
    write_file("values.lua", "return {'slow', 'good', 'bad'}");
    write_cases("a.lua", "ls.case('m', {matrix = {x = require 'values'}}, function(t, p)\n"
                         "  while p.x == 'slow' and not pcall(require, 'go') do end\n"
                         "  t:check(p.x ~= 'bad')\n"
                         "end)");
    shell(2,
          RUN "a.lua --jobs 1 >log & run=$!\n"
              "until grep -qs Running log; do sleep 0.02; done\n"
              "sed -i %s; echo >go.lua; wait $run",
          _i ? "\"s/, 'bad'//\" values.lua" : "s/~=/==/ a.lua");
    assert_contains(
        ls_text_at(json_object_get(result_at(report_in("out"), 2), "failure"), "message"),
        "the file has changed");
}
END_TEST

START_TEST(shards_must_share_their_flags) {
    static const char *const flags[] = {"--seed 1", "--repeat 2", "--strict", "--skip-judges twin"};
    write_cases("a.lua", "ls.case('one', ok) ls.case('two', ok)");
    shell(0, RUN "a.lua --shard 1/2 && mv out first");
    for (int i = 0; i < LS_LENGTH(flags); i++) {
        shell(0, RUN "a.lua --shard 2/2 %s", flags[i]);
        assert_contains(shell(2, "lockstep merge first out --out all"),
                        "shards 1 and 2 of cpu differ in --");
    }
    shell(0, RUN "./a.lua --shard 2/2 --jobs 1 --timeout 9 && lockstep merge first out --out all");
}
END_TEST

START_TEST(a_report_is_held_against_its_request) {
    write_pair(true);
    shell(1, RUN "a.lua");
    shell(0, "sed -i '/\"id\": \"a.lua::two/d; /\"id\": \"a.lua::one/s/,$//' out/report.json");
    assert_contains(shell(1, "lockstep merge out --out all"), "Incomplete");
}
END_TEST

START_TEST(a_later_run_inherits_no_faults) {
    write_cases("a.lua", "ls.case('one', ok)");
    shell(0, "lockstep faults --filter accumulate=1,sync=buckets --backend cpu --fault "
             "dp-sum-not-mean --out out && cp out/faults.json .");
    shell(0, RUN "a.lua && test ! -e out/faults.json");
    shell(1, "cp faults.json out; lockstep merge out --out all && grep Planted all/summary.md");
}
END_TEST

static void assert_evidence_in(const char *folder, size_t index) {
    shell(0, "test -s '%s/%s'", folder,
          ls_text_at(json_object_get(result_at(report_in(folder), index), "failure"), "saved"));
}

START_TEST(evidence_goes_where_its_report_goes) {
    write_jobs("a.lua");
    assert_contains(shell(1, TROUBLED "a.lua --filter wrong --out out"),
                    "saved    out/evidence/run-");
    shell(1, "mv out moved; ! grep -r out/evidence moved && " TROUBLED
             "a.lua --filter wrong --seed 1 --out out");
    assert_evidence_in("moved", 0);
    shell(1, "lockstep merge moved out --out out");
    shell(0, "rm -r moved && lockstep report out --out copy && lockstep report copy");
    for (size_t i = 0; i < 2; i++) {
        assert_evidence_in("out", i);
        assert_evidence_in("copy", i);
    }
}
END_TEST

START_TEST(strict_fails_an_unexpected_pass_and_allows_a_known_gap) {
    write_jobs("a.lua");
    const char *run = TROUBLED "a.lua --filter fine --filter gap --expectations known.json";
    write_expectation("'backend': 'troubled', 'cases': ['*::gap'], 'status': 'unsupported'");
    assert_contains(shell(0, "%s --strict", run), "a known gap: known");
    write_expectation("'backend': 'troubled', 'cases': ['*'], 'status': 'unsupported'");
    shell(0, "%s", run);
    assert_contains(shell(1, "%s --strict", run), "1 passed unexpectedly, which --strict fails");
}
END_TEST

START_TEST(an_expectation_for_any_failure_is_said_to_be_loose) {
    write_jobs("a.lua");
    const char *run = TROUBLED "a.lua --filter wrong --expectations known.json";
    write_expectation("'backend': 'troubled', 'cases': ['*'], 'judge': 'audit'");
    assert_contains(shell(0, "%s", run), "may hide a second bug");
    assert_contains(shell(2, "sed -i 's/: 1,/: 2,/' known.json; %s", run),
                    "would match any failure");
    write_expectation("'backend': 'troubled', 'cases': ['*'], 'judge': 'audit', 'op': 'relu'");
    assert_lacks(shell(0, "%s", run), "second bug");
}
END_TEST

static const char *const names[][2] = {
    {"'backend': 'cpuu', 'cases': ['*']", "no backend is named 'cpuu'"},
    {"'backend': 'cpu', 'cases': ['*'], 'judge': 'audti'", "no judge or assertion"},
    {"'backend': 'cpu', 'cases': ['a.lua::on']", "no case matches"},
    {"'backend': 'cpu', 'cases': ['c.lua::*']", "no case matches"},
    {"'backend': 'cpu', 'cases': ['amp/scaler.lua::absent']", "no case matches"},
    {"'backend': 'torch*', 'cases': ['b.lua::other', 'amp/scaler.lua::*'], 'judge': 'identical'"},
};

START_TEST(an_expectation_names_only_what_exists) {
    write_cases("a.lua", "ls.case('one', ok)");
    write_cases("b.lua", "ls.case('other', ok)");
    write_expectation(names[_i][0]);
    assert_contains(shell(names[_i][1] ? 2 : 0, RUN "a.lua --expectations known.json"),
                    names[_i][1] ? names[_i][1] : "1 passed");
}
END_TEST

START_TEST(the_bundled_expectations_name_only_what_exists) {
    shell(3, RUN "--filter 'no such case' $(printf ' --expectations %%s' "
                 "\"$LOCKSTEP_SOURCE\"/results/expectations/*.json)");
}
END_TEST

START_TEST(advice_is_a_near_word_or_else_the_choices) {
    write_cases("a.lua", "ls.case('a', {tgas = {}}, ok)");
    write_cases("b.lua", "ls.case('b', {colour = {}}, ok)");
    const char *output = shell(2, "lockstep list a.lua b.lua");
    assert_contains(output, "\"tgas\"; did you mean \"tags\"?");
    assert_contains(output, "\"colour\"; the choices are tags, matrix, allow, timeout");
}
END_TEST

void add_tests(TCase *tests) {
    use_scratch_folders(tests);
    tcase_add_test(tests, a_tag_or_filter_that_matches_nothing_is_refused);
    tcase_add_loop_test(tests, a_refused_command_leaves_no_pass_and_loses_none, 0,
                        LS_LENGTH(refusals));
    tcase_add_test(tests, a_rerun_takes_up_what_never_ran);
    tcase_add_test(tests, a_failure_stands_until_it_is_run_again_in_the_same_way);
    tcase_add_loop_test(tests, a_file_that_changes_during_the_run_is_a_mistake, 0, 2);
    tcase_add_test(tests, shards_must_share_their_flags);
    tcase_add_test(tests, a_report_is_held_against_its_request);
    tcase_add_test(tests, a_later_run_inherits_no_faults);
    tcase_add_test(tests, evidence_goes_where_its_report_goes);
    tcase_add_test(tests, strict_fails_an_unexpected_pass_and_allows_a_known_gap);
    tcase_add_test(tests, an_expectation_for_any_failure_is_said_to_be_loose);
    tcase_add_loop_test(tests, an_expectation_names_only_what_exists, 0, LS_LENGTH(names));
    tcase_add_test(tests, the_bundled_expectations_name_only_what_exists);
    tcase_add_test(tests, advice_is_a_near_word_or_else_the_choices);
}

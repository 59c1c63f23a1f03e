/* run, list and new, as a user sees them. */
#include "harness/runner/tests/scratch.h"

#define RUN "lockstep run --backend cpu "

START_TEST(a_mistake_costs_its_file_and_comes_first_among_statuses) {
    write_cases("suite/a.lua", "ls.case('one', ok)");
    write_cases("suite/b.lua", "ls.case('one' ok)");
    write_cases("suite/c.lua", "ls.case('one', function(t) t:equal(1, 2) end)");
    write_cases("suite/d.lua", "ls.case('one', function(t) t:train{modle = 1} end)");
    const char *output = shell(2, RUN "suite");
    assert_contains(output, "suite/b.lua:2:");
    assert_contains(output, "suite/d.lua:2");
    const json_t *record = report_in("results/latest");
    ck_assert_str_eq(column(record, "id"), "a.lua::one b.lua c.lua::one d.lua::one");
    ck_assert_str_eq(column(record, "status"), "pass error fail error");
    shell(0, "cd results/latest && ls junit.xml summary.md index.html");
    shell(2, "lockstep list suite");
    shell(2, RUN "suite/d.lua");
    shell(1, RUN "suite/a.lua suite/c.lua");
    shell(0, RUN "suite/a.lua");
    shell(0, RUN "suite/a.lua <&- >&- 2>&-");
    shell(3, RUN "suite/a.lua --filter two");
    shell(3, "mkdir empty; " RUN "empty");
}
END_TEST

START_TEST(loading_has_a_deadline) {
    write_cases("a.lua", "while true do pcall(function() while true do end end) end");
    assert_contains(shell(2, "lockstep list a.lua --timeout 0.2"),
                    "a.lua: while loading: timed out after 0.2 s");
}
END_TEST

static const struct {
    const char *arguments, *message;
} misuses[] = {
    {"", "Usage"},
    {"rnu", "unknown command 'rnu'"},
    {"run --job 2", "unknown flag --job"},
    {"run --jobs", "needs a value"},
    {"run --jobs 0", "from 1 to"},
    {"run --seed=1x", "not '1x'"},
    {"run --seed 99999999999999999999", "whole number"},
    {"run --timeout nan", "positive number"},
    {"run --all=yes", "takes no value"},
    {"run --tags a,,b", "empty item"},
    {"run --shard 3/2", "I/N"},
    {"run --shard 0/2", "I/N"},
    {"run --option tf32", "KEY=VALUE"},
    {"run --skip-judges twins", "the judges are audit"},
    {"run --each-device --backend cpu", "needs --devices"},
    {"run --for 10min", "30s, 10m or 8h"},
    {"run --for 1m --repeat 2", "neither"},
    {"run --rerun-failed", "results/latest"},
    {"run missing.lua", "cannot read missing.lua"},
    {"run a.lua --id a.lua::two", "no case has the id"},
    {"run a.lua --backend cpus", "cpus"},
    {"run a.lua --backend cpu --option colour=red", "colour"},
    {"run a.lua --out a.lua/out", "a.lua/out"},
    {"new", "expected NAME"},
    {"new a", "already exists"},
    {"new b c", "unexpected argument 'c'"},
    {"case-worker", "only lockstep itself"},
};

START_TEST(bad_usage_is_named) {
    write_cases("a.lua", "ls.case('one', ok)");
    assert_contains(shell(2, "lockstep %s", misuses[_i].arguments), misuses[_i].message);
}
END_TEST

START_TEST(ids_do_not_depend_on_how_a_file_is_reached) {
    write_cases("my project/cases/amp/a.lua", "require 'helper' ls.case('one', ok)");
    write_cases("my project/cases/b/a.lua", "ls.case('one', ok)");
    write_file("my project/cases/amp/helper.lua", "return {}");
    write_file("my project/cases/faults/f.lua", "not a case file");
    write_file("my project/cases/.hidden/f.lua", "not a case file");
    shell(0, "ln -s 'my project/cases' link && ln -s .. link/b/loop");
    const char *both = "amp/a.lua::one\nb/a.lua::one\n";
    ck_assert_str_eq(shell(0, "lockstep list 'my project'"), both);
    ck_assert_str_eq(shell(0, "lockstep list link/amp/a.lua \"$PWD\""), both);
    ck_assert_str_eq(shell(0, "cd link/amp && lockstep list a.lua ../b/"), both);
    assert_contains(shell(2, "lockstep list link/amp/helper.lua"), "defines no case");
}
END_TEST

START_TEST(a_duplicate_id_is_a_mistake) {
    write_cases("x/a.lua", "ls.case('one', ok)");
    write_cases("y/a.lua", "ls.case('one', ok)");
    assert_contains(shell(2, RUN "x y"), "'a.lua::one' is already taken in x/a.lua");
}
END_TEST

START_TEST(flags_choose_cases) {
    write_cases("a.lua", "ls.case('x', {tags = {'red'}}, ok) ls.case('xy', {tags = {'blue'}}, ok)\n"
                         "ls.case('z', {tags = {'red', 'slow'}}, ok)");
    static const char *const choices[][2] = {
        {"", "x xy "},
        {"--all", "x xy z "},
        {"--tags red", "x "},
        {"--tags blue,slow", "xy z "},
        {"--filter y --filter z --all", "xy z "},
        {"--id a.lua::x --id a.lua::z", "x z "},
        {"--all --shard 1/2", "x z "},
        {"--all --shard 2/2", "xy "},
    };
    for (int i = 0; i < LS_LENGTH(choices); i++)
        ck_assert_str_eq(
            shell(0, "lockstep list a.lua %s | cut -d: -f3 | tr '\\n' ' '", choices[i][0]),
            choices[i][1]);
    assert_contains(shell(3, "lockstep list a.lua --filter z"), "--all would add 1");
    assert_contains(shell(0, "lockstep list a.lua --json"), "\"source\": \"a.lua:2\"");
    shell(0, RUN "a.lua --shard 2/2 --seed 5 --repeat 3 --out out");
    ck_assert_str_eq(column(report_in("out"), "seed"), "5 6 7");
    ck_assert_int_eq(ls_integer_at(json_object_get(report_in("out"), "shard"), "index"), 2);
}
END_TEST

START_TEST(large_and_burn_cases_must_be_asked_for) {
    write_cases("s/a.lua", "ls.case('x', ok) ls.case('l', {tags = {'large', 'red'}}, ok)\n"
                           "ls.case('b', {tags = {'burn'}}, ok)");
    static const char *const choices[][2] = {
        {"s", "x "},           {"s --all", "x l "},       {"s --tags large,burn", "l b "},
        {"s/a.lua", "x l b "}, {"s --id a.lua::b", "b "}, {"s --tags burn", "b "},
    };
    for (int i = 0; i < LS_LENGTH(choices); i++)
        ck_assert_str_eq(shell(0, "lockstep list %s | cut -d: -f3 | tr '\\n' ' '", choices[i][0]),
                         choices[i][1]);
    ck_assert_str_eq(shell(0, "lockstep list s --tags red"), "a.lua::l\n");
    ck_assert_str_eq(shell(0, "lockstep list s --all --skip-tags red"), "a.lua::x\n");
    assert_contains(shell(0, RUN "s"), "Left out: 2 tagged large or burn");
}
END_TEST

START_TEST(strict_counts_what_is_unsupported) {
    write_cases("a.lua", "ls.case('one', ok) ls.case('two', function(t)\n"
                         "t:eval(function(m) return ls.exp(m:input('x', {2}, {1, 2})) end) end)");
    const char *run = "lockstep run a.lua --backend \"$LOCKSTEP_BUILD/harness/runner/troubled.so\"";
    assert_contains(shell(0, "%s", run), "1 passed, 0 failed, 1 unsupported");
    assert_contains(shell(1, "%s --strict", run), "1 unsupported, which --strict fails");
    shell(1, "%s --rerun-failed", run);
    shell(3, "%s --filter two", run);
}
END_TEST

START_TEST(a_case_does_not_see_what_another_left) {
    write_cases("a.lua", "local runs = 0 ls.case('one', function(t)\n"
                         "runs = runs + 1 print('runs', runs) t:equal(runs, 1) end)");
    assert_contains(shell(0, RUN "a.lua --repeat 3 --jobs 1"), "\n  | runs 1\n");
}
END_TEST

START_TEST(failures_can_be_rerun_alone) {
    write_cases("a.lua", "ls.case('one', ok) ls.case('two', function(t) t:equal(1, 2) end)");
    write_cases("b.lua", "(");
    write_cases("c.lua", "ls.case('one', ok)");
    shell(2, RUN ". --seed 7 --repeat 2");
    write_cases("b.lua", "ls.case('one', ok)");
    shell(1, RUN "--rerun-failed");
    const json_t *record = report_in("results/latest");
    ck_assert_str_eq(column(record, "id"), "a.lua::two a.lua::two b.lua::one b.lua::one");
    ck_assert_str_eq(column(record, "seed"), "7 8 7 8");
    write_cases("a.lua", "ls.case('two', ok)");
    shell(0, RUN "--rerun-failed");
    assert_contains(shell(3, RUN "--rerun-failed"), "nothing failed");
}
END_TEST

START_TEST(fail_fast_stops_at_the_first_failure) {
    write_cases("a.lua", "ls.case('one', ok) ls.case('two', function(t) t:equal(1, 2) end)\n"
                         "ls.case('three', ok)");
    shell(1, RUN "a.lua --fail-fast --jobs 1 --out out");
    ck_assert_str_eq(column(report_in("out"), "status"), "pass fail");
    ck_assert(!ls_flag_at(report_in("out"), "complete"));
}
END_TEST

START_TEST(the_rerun_command_survives_any_name) {
    write_cases("-odd 'dir' $(touch gotcha)/caf\xc3\xa9 \xff\033\n%s\\.lua",
                "for _, name in ipairs{'<script>]]>', '\\'\"|`touch gotcha`', '\\27[2J\\n',\n"
                "  '\\255\\0x', '\\u{202e}\\u{e9}', '--all', '<'} do\n"
                "  ls.case(name, function(t) t:check(false, name) end)\nend");
    const char *output = shell(1, RUN "--seed 3 --out out -- -odd*");
    assert_lacks(output, "\033");
    assert_lacks(output, "\xff");
    const json_t *record = report_in("out");
    for (size_t i = 0; i < 7; i++) {
        const char *rerun = ls_text_at(json_object_get(result_at(record, i), "failure"), "rerun");
        assert_contains(output, rerun);
        shell(1, "%s --out again", rerun);
        ck_assert_str_eq(column(report_in("again"), "id"), ls_text_at(result_at(record, i), "id"));
        ck_assert_str_eq(column(report_in("again"), "seed"), "3");
    }
    shell(0, "test ! -e gotcha");
}
END_TEST

START_TEST(only_a_terminal_gets_colour) {
    write_cases("a.lua", "ls.case('one', ok)");
    const char *on_terminal = "TERM=xterm script -qec '" RUN "a.lua' /dev/null </dev/null";
    assert_contains(shell(0, "%s", on_terminal), "\033[32m1 passed");
    const char *plain = shell(0, "NO_COLOR=1 %s", on_terminal);
    assert_contains(plain, "1 of 1 done");
    assert_lacks(plain, "\033[32m");
    assert_contains(shell(0, "TERM=xterm " RUN "a.lua"), "\npass    a.lua::one  (");
}
END_TEST

START_TEST(a_new_case_passes) {
    assert_contains(shell(0, "lockstep new 'my cases/first'"), "lockstep run 'my cases/first.lua'");
    assert_contains(shell(0, RUN "'my cases/first.lua'"), "2 passed, 0 failed");
}
END_TEST

START_TEST(the_reference_gives_the_same_bits_however_it_is_run) {
    write_cases(
        "a.lua",
        "ls.case('bits', {matrix = {dtype = {'f32', 'f16', 'bf16'}}}, function(t, p)\n"
        "  ok(t) t:train{dtype = p.dtype, optimizer = ls.sgd{lr = 0.1}, model = function(m)\n"
        "    local x = m:input('x', {257, 300}, ls.normal(0, 1))\n"
        "    local y = ls.matmul(x, m:param('w', {300, 300}, ls.xavier()))\n"
        "    return ls.mse(ls.gelu(y), x)\n"
        "  end}\n"
        "end)");
    const char *run = "lockstep run a.lua --backend reference --out out "
                      "--skip-judges audit,probe,replay,envelope,twin";
    assert_contains(shell(0, "OMP_NUM_THREADS=1 %s --jobs 1", run), "turned off: audit, probe");
    const char *digests = column(report_in("out"), "digest");
    static const char *const ways[][2] = {
        {"", "--jobs 3"},
        {"OMP_NUM_THREADS=3", "--jobs 1"},
#ifdef __x86_64__
        {"OPENBLAS_CORETYPE=Nehalem", ""},
#endif
    };
    for (int i = 0; i < LS_LENGTH(ways); i++) {
        shell(0, "%s %s %s", ways[i][0], run, ways[i][1]);
        ck_assert_str_eq(column(report_in("out"), "digest"), digests);
    }
    shell(0, "%s --seed 1", run);
    ck_assert_str_ne(column(report_in("out"), "digest"), digests);
}
END_TEST

START_TEST(the_version_is_printed) {
    assert_contains(shell(0, "lockstep --version"), "lockstep 0.");
}
END_TEST

void add_tests(TCase *tests) {
    use_scratch_folders(tests);
    tcase_add_test(tests, a_mistake_costs_its_file_and_comes_first_among_statuses);
    tcase_add_test(tests, loading_has_a_deadline);
    tcase_add_loop_test(tests, bad_usage_is_named, 0, LS_LENGTH(misuses));
    tcase_add_test(tests, ids_do_not_depend_on_how_a_file_is_reached);
    tcase_add_test(tests, a_duplicate_id_is_a_mistake);
    tcase_add_test(tests, flags_choose_cases);
    tcase_add_test(tests, large_and_burn_cases_must_be_asked_for);
    tcase_add_test(tests, strict_counts_what_is_unsupported);
    tcase_add_test(tests, a_case_does_not_see_what_another_left);
    tcase_add_test(tests, failures_can_be_rerun_alone);
    tcase_add_test(tests, fail_fast_stops_at_the_first_failure);
    tcase_add_test(tests, the_rerun_command_survives_any_name);
    tcase_add_test(tests, only_a_terminal_gets_colour);
    tcase_add_test(tests, a_new_case_passes);
    tcase_add_test(tests, the_reference_gives_the_same_bits_however_it_is_run);
    tcase_add_test(tests, the_version_is_printed);
}

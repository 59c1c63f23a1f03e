/* Real processes, under the local launcher (loop index 0) and under mpirun (1), on loopback. */
#include "harness/runner/tests/scratch.h"

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef LS_TEST_MPI
enum { LAUNCHERS = 2 };
#else
enum { LAUNCHERS = 1 };
#endif

static const char *const launchers[] = {"local", "mpirun -np {ranks}"};

static void prepare(void) {
    static const char *const variables[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "self,tcp"},
        {"OMPI_MCA_btl_tcp_if_include", "lo"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        {"OMPI_MCA_mpi_yield_when_idle", "1"},
        /* Open MPI leaks in plug-ins that it has unloaded by the time of the report, so no rule
         * can name them. The ranks' own code is checked for leaks under the local launcher. */
        {"OMPI_MCA_mca_base_env_list", "LSAN_OPTIONS=detect_leaks=0"},
    };
    for (int index = 0; index < LS_LENGTH(variables); index++)
        setenv(variables[index][0], variables[index][1], 1);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    write_cases("model.lua",
                "return function(activation, options)\n"
                "  options.optimizer, options.steps = ls.adam{lr = 0.01}, 2\n"
                "  options.model = function(m)\n"
                "    local x = m:input('x', {12, 8}, ls.normal(0, 1))\n"
                "    local w0 = m:param('w0', {8, 12}, ls.xavier(), {tp = 1})\n"
                "    local w1 = m:param('w1', {12, 4}, ls.xavier(), {tp = 0})\n"
                "    local y = activation(ls.matmul(ls.sigmoid(ls.matmul(x, w0)), w1))\n"
                "    return ls.mse(y, m:input('y', {12, 4}, ls.uniform(0, 1)))\n"
                "  end\n"
                "  return options\n"
                "end");
}

/* Orphans become children of this process. One that has just been killed needs a moment to go. */
static void assert_none_left(void) {
    for (int polls = 0; polls < 1000; polls++) {
        const pid_t child = waitpid(-1, NULL, WNOHANG);
        if (child < 0)
            return;
        if (child == 0)
            usleep(10000);
    }
    ck_abort_msg("a process was left behind");
}

static const char *backend_text(const json_t *record, const char *key) {
    return ls_text_at(json_object_get(record, "backend"), key);
}

static void write_plans(void) {
    write_cases(
        "plans.lua",
        "local job = require 'model'\n"
        "ls.case('plans', {matrix = {plan = {{dp = 2, tp = 2}, {dp = 3, zero = 2}, {}},\n"
        "  dtype = {'f16', 'bf16'}}}, function(t, p)\n"
        "  local run = t:train(job(ls.gelu, {parallel = p.plan, restart_after = 1,\n"
        "    amp = {level = 'O2', dtype = p.dtype}}))\n"
        "  t:check(run:peak_bytes() > 0 and run:count{op = 'adam'} > 0, 'the census')\n"
        "end)\n"
        "ls.case('stages and experts', function(t)\n"
        "  local run = t:train{model = require 'models.moe'{batch = 4}, accumulate = 2,\n"
        "    parallel = {pp = 2, ep = 2}}\n"
        "  t:check(run:count{op = 'send'} * run:count{op = 'all_to_all'} > 0, 'the census')\n"
        "end)");
}

START_TEST(jobs_pass_on_one_process_per_rank) {
    write_plans();
    setenv("LAUNCHER", launchers[_i], 1);
    shell(0, "lockstep run plans.lua --backend cpu --launcher \"$LAUNCHER\" --out ranks");
    const json_t *record = report_in("ranks");
    ck_assert_str_eq(column(record, "status"), "pass pass pass pass pass pass pass");
    ck_assert_str_eq(backend_text(record, "launcher"), launchers[_i]);
    ck_assert_int_eq(strcmp(backend_text(record, "launcher_collectives"), "MPI") == 0, _i == 1);
    assert_none_left();
}
END_TEST

START_TEST(the_reference_gives_the_bits_of_one_process) {
    write_plans();
    shell(0, "lockstep run plans.lua --backend reference --out one");
    shell(0, "lockstep run plans.lua --backend reference --launcher '%s' --out ranks",
          launchers[_i]);
    ck_assert_str_eq(column(report_in("ranks"), "digest"), column(report_in("one"), "digest"));
}
END_TEST

/* The first case has a tanh, and the second has none. */
static const char *sabotage(int status, const char *launcher, int timeout, int victim,
                            const char *deed) {
    write_cases("trouble.lua",
                "local job = require 'model'\n"
                "for name, activation in ipairs{ls.tanh, ls.gelu} do\n"
                "  ls.case('case ' .. name, function(t)\n"
                "    t:check(t:train(job(activation, {parallel = {tp = 2}})) ~= nil, 'ran')\n"
                "  end)\n"
                "end");
    return shell(status,
                 "lockstep run trouble.lua --launcher '%s' --timeout %d --out out "
                 "--backend \"$LOCKSTEP_BUILD/harness/backend/ranks/saboteur.so\" "
                 "--option victim=%d --option deed=%s",
                 launcher, timeout, victim, deed);
}

START_TEST(each_rank_audits_its_own_ops_and_collectives) {
    sabotage(1, "local", 60, 1, _i ? "missum" : "miscompute");
    const json_t *record = report_in("out");
    ck_assert_str_eq(column(record, "status"), _i ? "fail fail" : "fail pass");
    const json_t *failure = json_object_get(result_at(record, 0), "failure");
    ck_assert_str_eq(ls_text_at(failure, "judge"), "audit");
    ck_assert_str_eq(ls_text_at(failure, "op"), _i ? "all_reduce" : "tanh");
    ck_assert_int_eq(ls_integer_at(failure, "rank"), 1);
}
END_TEST

static const struct {
    const char *deed;
    int victim;
    const char *statuses, *message;
} troubles[] = {
    {"kill", 1, "error pass", "rank 1 died of signal 9 (Killed)"},
    {"stop", 0, "error pass", "rank 0 stopped responding"},
    {"abort", 0, "error pass", "rank 0 died of signal 6"},
    {"orphan", 1, "error pass", "rank 1 died without a report"},
    {"exit", 1, "error pass", "rank 1 died with exit status 0"},
    {"fail", 0, "error pass", "step 1, rank 0, tanh: the card fell off the bus"},
    {"refuse", 1, "unsupported pass", "this card has no tanh"},
    {"hang", 1, "error pass", "rank 1 did not finish within the deadline"},
};

/* Only the first is tried under mpirun too; tools/soaks/launchers tries more. */
START_TEST(trouble_names_the_rank_and_costs_one_case) {
    const int launcher = _i >= LS_LENGTH(troubles), index = _i % LS_LENGTH(troubles);
    const bool hangs = strcmp(troubles[index].deed, "hang") == 0;
    const bool fails = troubles[index].statuses[0] == 'e';
    const char *output = sabotage(fails, launchers[launcher], hangs ? 6 : 15,
                                  troubles[index].victim, troubles[index].deed);
    ck_assert_str_eq(column(report_in("out"), "status"), troubles[index].statuses);
    assert_contains(output, troubles[index].message);
    if (fails && strcmp(troubles[index].deed, "orphan") != 0) {
        assert_contains(output, "about to ");
        assert_contains(output,
                        "after collective 1, all_reduce of f32[12, 4] over ranks 0,1 in step 1");
        assert_contains(output, "rank 0 (");
        assert_contains(output, "rank 1 (");
    }
    if (strcmp(troubles[index].deed, "abort") == 0)
        assert_contains(output, "tanh of f32[12, 4] crashed with signal 6");
    assert_none_left();
}
END_TEST

START_TEST(a_launcher_that_cannot_work_says_why) {
    write_plans();
    assert_contains(shell(3, "lockstep run plans.lua --launcher 'echo no slots >&2; false'"),
                    "no slots");
    assert_contains(shell(3, "lockstep run plans.lua --launcher ./absent"), "not found");
    assert_contains(shell(2, "lockstep run plans.lua --launcher local --backend cpu --option a=b"),
                    "unknown option 'a'");
    assert_contains(shell(3, "lockstep doctor --launcher false"), "before any rank had started");
    assert_contains(shell(0, "lockstep doctor --backend cpu --launcher local"), "works");
    assert_none_left();
}
END_TEST

START_TEST(a_fixed_number_of_ranks_limits_the_jobs) {
    write_plans();
    shell(0,
          "lockstep run plans.lua --backend cpu --filter bf16 --launcher 'mpirun -np 3' --out out");
    ck_assert_str_eq(column(report_in("out"), "status"), "unsupported pass pass");
}
END_TEST

/* The job holds 120 KB of values, and the launcher's streams carry nothing that can be used. */
START_TEST(ranks_can_call_as_from_another_machine) {
    write_cases("large.lua", "ls.case('large', function(t)\n"
                             "  local values = {}\n"
                             "  for i = 1, 30000 do values[i] = i % 7 end\n"
                             "  local run = t:eval(function(m)\n"
                             "    return ls.sum(m:input('x', {30000}, values))\n"
                             "  end)\n"
                             "  t:equal(run:values('out'), {90000})\n"
                             "end)");
    write_file("far", "echo Welcome; \"$@\" --far --local 2 <&- 2>&1 | sed 's/^/[1,0]: /'");
    shell(0, "LOCKSTEP_ADDRESS=127.0.0.1 lockstep run large.lua --backend cpu --launcher 'sh far'");
    assert_contains(shell(3, "LOCKSTEP_ADDRESS=127.0.0.1 lockstep doctor --launcher "
                             "'sh -c \"exec \\$0 rank --call nonsense\"'"),
                    "only lockstep starts this command");
}
END_TEST

/* Tensors of 2 MiB stay on their rank between calls, and a wrong element there is still found. */
START_TEST(large_tensors_stay_on_their_ranks) {
    write_cases("large.lua",
                "for _, op in ipairs{'all_reduce on 2 ranks', 'relu', 'tanh'} do\n"
                "  ls.case(op, function(t) t:kernel_at(op, 'f32', {512, 1024}, {calls = 1}) end)\n"
                "end");
    shell(1, "lockstep run large.lua --launcher local --out out --option victim=0 --option "
             "deed=miscompute --backend \"$LOCKSTEP_BUILD/harness/backend/ranks/saboteur.so\"");
    ck_assert_str_eq(column(report_in("out"), "status"), "pass pass fail");
}
END_TEST

START_TEST(separate_worlds_never_pass) {
    write_plans();
    write_file("apart",
               "for i in $(seq $1); do \"$2\" \"$3\" \"$4\" \"$5\" --local 1 & done; wait");
    assert_contains(shell(1, "lockstep run plans.lua --backend cpu --filter bf16 "
                             "--launcher 'sh apart {ranks}' --out out"),
                    "as one MPI world, but a world has only 1");
    ck_assert_str_eq(column(report_in("out"), "status"), "error error pass");
    assert_none_left();
}
END_TEST

void add_tests(TCase *tests) {
    use_scratch_folders(tests);
    tcase_add_checked_fixture(tests, prepare, NULL);
    tcase_add_loop_test(tests, jobs_pass_on_one_process_per_rank, 0, LAUNCHERS);
    tcase_add_loop_test(tests, the_reference_gives_the_bits_of_one_process, 0, LAUNCHERS);
    tcase_add_loop_test(tests, trouble_names_the_rank_and_costs_one_case, 0,
                        LS_LENGTH(troubles) + LAUNCHERS - 1);
    tcase_add_loop_test(tests, each_rank_audits_its_own_ops_and_collectives, 0, 2);
    tcase_add_test(tests, a_launcher_that_cannot_work_says_why);
    tcase_add_loop_test(tests, a_fixed_number_of_ranks_limits_the_jobs, 1, LAUNCHERS);
    tcase_add_test(tests, ranks_can_call_as_from_another_machine);
    tcase_add_test(tests, large_tensors_stay_on_their_ranks);
    tcase_add_test(tests, separate_worlds_never_pass);
    if (LAUNCHERS == 1)
        puts("skipped: the tests under mpirun, since MPI was not found");
}

/* --for, --each-device and telemetry, on two stand-in cards. */
#include "harness/runner/burn.h"
#include "harness/runner/tests/scratch.h"
#include "harness/runner/timeline.h"

#include <signal.h>

#define RUN "lockstep run --backend \"$LOCKSTEP_BUILD/harness/runner/troubled.so\" --out out "
#define WITH_NVML "LD_LIBRARY_PATH=\"$LOCKSTEP_BUILD/harness/runner\" "

static void write_burn(void) {
    write_cases("s/a.lua",
                "for _, tag in ipairs{'burn', 'large', 'plain'} do\n"
                "  ls.case(tag, {tags = {tag}}, function(t) ok(t)\n"
                "    t:eval(function(m) return ls.relu(m:input('x', {4}, ls.uniform(1, 2))) end)\n"
                "  end)\n"
                "end");
}

static const json_t *card_at(const json_t *record, size_t index) {
    return json_array_get(json_object_get(json_object_get(record, "timeline"), "cards"), index);
}

static const char *telemetry_note(void) {
    return ls_text_at(json_object_get(report_in("out"), "timeline"), "note");
}

START_TEST(a_gpu_also_runs_the_large_cases) {
    write_burn();
    shell(0, "CARDS=two " RUN "s");
    ck_assert_str_eq(column(report_in("out"), "name"), "plain");
    shell(0, "CARDS=gpu " RUN "s");
    ck_assert_str_eq(column(report_in("out"), "name"), "large plain");
}
END_TEST

START_TEST(a_burn_names_the_bad_card_and_goes_on) {
    write_burn();
    const char *output =
        shell(1, "CARDS=two BAD_CARD=1 " RUN "s --tags burn --for 1s --each-device --seed 5");
    assert_contains(output, "card     GPU-second");
    assert_lacks(output, "card     GPU-first");
    const json_t *record = report_in("out"), *burn = json_object_get(record, "burn");
    ck_assert(ls_flag_at(record, "complete"));
    ck_assert_double_ge(ls_seconds_of(burn), 1);
    ck_assert_int_eq(ls_integer_at(card_at(record, 0), "errors"), 0);
    ck_assert_int_eq(ls_integer_at(card_at(record, 1), "errors"), ls_integer_at(burn, "errors"));
    ck_assert_int_eq(ls_count_status(record, "fail"), ls_integer_at(burn, "errors_kept"));
    const json_t *result = result_at(record, 1);
    if (ls_status_is(result, "pass"))
        result = result_at(record, 2);
    const json_t *failure = json_object_get(result, "failure");
    ck_assert_str_eq(ls_text_at(result, "card"), "GPU-second");
    ck_assert_str_eq(ls_text_at(failure, "flipped_bits"), "0x00100000");
    ck_assert_int_eq(ls_integer_at(failure, "index"), 2);
    assert_contains(ls_text_at(result, "time"), "Z");
    assert_contains(ls_text_at(result, "rerun"), "--devices 1");
    shell(0, "test $(ls -d out/evidence/run-*/* | wc -l) -le %d", LS_ERRORS_KEPT);
}
END_TEST

START_TEST(each_round_has_the_next_seed_and_the_first_is_always_whole) {
    write_cases("a.lua", "ls.case('a', function(t) t:check(t.seed ~= 7) end) ls.case('b', ok)");
    shell(1, RUN "a.lua --for 1h --seed 5 --fail-fast --jobs 1");
    ck_assert_str_eq(column(report_in("out"), "seed"), "5 7 5");
    shell(0, RUN "a.lua --for 0.0001 --jobs 1");
    ck_assert_str_eq(column(report_in("out"), "name"), "a b");
}
END_TEST

START_TEST(a_burn_that_can_test_nothing_ends_at_once) {
    write_cases("a.lua", "ls.case('a', function(t)\n"
                         "t:eval(function(m) return ls.exp(m:input('x', {2}, {1, 2})) end) end)");
    shell(3, RUN "a.lua --for 8h");
}
END_TEST

START_TEST(a_burn_that_is_stopped_or_killed_leaves_its_errors) {
    const int number = (int[]){SIGTERM, SIGKILL}[_i];
    write_cases("a.lua", "ls.case('a', function(t) t:check(t.seed ~= 1) end)");
    shell(128 + number,
          RUN "a.lua --for 8h --jobs 1 >log & run=$!\n"
              "until grep -qs '\"errors\": 1' out/report.json; do kill -0 $run || exit; sleep "
              "0.02; done\n"
              "kill -%d $run; wait $run",
          number);
    ck_assert_str_eq(column(report_in("out"), "status"), "pass fail");
    ck_assert(!ls_flag_at(report_in("out"), "complete"));
}
END_TEST

START_TEST(each_device_does_not_take_one_card_for_another) {
    write_burn();
    shell(1, "CARDS=deaf " RUN "s --each-device");
    ck_assert_str_eq(column(report_in("out"), "status"), "pass error");
    assert_contains(shell(2, RUN "s --each-device"), "lists no cards");
    assert_contains(shell(2, "CARDS=two " RUN "s --each-device --for 1 --jobs 1"),
                    "a worker for each");
    assert_contains(shell(0, "CARDS=two " RUN "s --for 0.01"), "1 card ran no case alone");
}
END_TEST

START_TEST(telemetry_belongs_to_its_card) {
    write_burn();
    assert_contains(shell(0, "CARDS=two " WITH_NVML RUN "s --each-device"), "1 card slowed down");
    const json_t *record = report_in("out"), *cool = card_at(record, 0), *hot = card_at(record, 1);
    ck_assert_uint_eq(json_array_size(json_object_get(json_object_get(record, "backend"), "cards")),
                      2);
    ck_assert_str_eq(ls_text_at(hot, "uuid"), "GPU-second");
    ck_assert_int_eq(ls_integer_at(hot, "celsius"), 92);
    ck_assert_int_eq(ls_integer_at(cool, "watts"), 699);
    ck_assert_int_eq(ls_integer_at(cool, "sm_mhz"), 1980);
    ck_assert_int_eq(ls_integer_at(cool, "memory_mhz"), 2619);
    ck_assert_ptr_null(json_object_get(hot, "memory_mhz"));
    ck_assert_str_eq(json_string_value(json_array_get(json_object_get(hot, "throttle"), 1)),
                     "hardware thermal");
    assert_contains(shell(1, "CARDS=two NVML=ecc " WITH_NVML RUN "s"),
                    "1 card had new uncorrected ECC errors");
}
END_TEST

START_TEST(trouble_with_nvml_is_said_and_fails_nothing) {
    write_burn();
    shell(0, "CARDS=two NVML=driver " WITH_NVML RUN "s");
    assert_contains(telemetry_note(), "Driver Not Loaded");
    shell(0, "CARDS=two NVML=crash " WITH_NVML RUN "s");
    assert_contains(telemetry_note(), "NVML crashed");
    shell(0, "echo > libnvidia-ml.so.1; CARDS=two LD_LIBRARY_PATH=$PWD " RUN "s");
    assert_contains(telemetry_note(), "NVML cannot be loaded");
}
END_TEST

/* Rounds in which the first task fails throughout, and the second only in the last. */
static json_t *burn_of(int rounds, int odd_round) {
    ls_arena arena = {0};
    ls_burn *burn = ls_new_burn(&arena, 2, 1);
    for (int i = 0; i < 2 * rounds; i++) {
        const bool failed = i % 2 == 0 || i == 2 * rounds - 1;
        bool kept = false;
        json_t *result = json_pack("{ss ss s[{sf}]}", "status", failed ? "fail" : "pass", "digest",
                                   i / 2 == odd_round ? "odd" : "even", "runs", "flops", 3.0);
        ck_assert(ls_count_round(burn, i % 2, 0, i / 2, result, failed, &kept));
        json_decref(result);
    }
    json_t *record =
        json_pack("{so so}", "burn", ls_burn_json(burn, 1), "cases",
                  ls_add_kept_results(ls_add_kept_results(json_array(), burn, 0), burn, 1));
    ls_free_burn(burn);
    ls_arena_free(&arena);
    return record;
}

static json_t *digest_at(const json_t *record, size_t group) {
    return json_array_get(json_object_get(json_object_get(result_at(record, 0), "burn"), "digests"),
                          group);
}

START_TEST(a_flood_of_errors_is_counted_and_hides_no_other) {
    json_t *record = burn_of(10000, -1), *shorter = burn_of(100, 40);
    const json_t *burn = json_object_get(record, "burn");
    ck_assert_int_eq(ls_integer_at(burn, "errors"), 10001);
    ck_assert_double_eq(json_number_value(json_object_get(burn, "flops")), 60000);
    ck_assert_uint_eq(json_array_size(json_object_get(record, "cases")), LS_ERRORS_KEPT + 2);
    ck_assert(ls_status_is(result_at(record, LS_ERRORS_KEPT + 1), "fail"));
    for (size_t group = 0; group < 6; group++) /* the last holds rounds 31 to 62 */
        ck_assert_int_eq(json_equal(digest_at(record, group), digest_at(shorter, group)),
                         group < 5);
    ck_assert_ptr_null(digest_at(shorter, 6));
    json_decref(record);
    json_decref(shorter);
}
END_TEST

START_TEST(eight_hours_fit_the_timeline_and_keep_their_worst_moment) {
    ls_arena arena = {0};
    json_t *cards = json_pack("[{}]");
    ls_timeline *timeline = ls_new_timeline(&arena, cards);
    for (int second = 0; second < 8 * 3600; second += 3) {
        json_t *readings = json_pack("[{si}]", "celsius", second == 999 ? 95 : 60);
        ls_record_readings(timeline, second, readings);
        ls_record_work(timeline, 0, second, second + 3, 3000, second == 300);
        json_decref(readings);
    }
    json_t *json = ls_timeline_json(timeline, 8 * 3600, NULL);
    const json_t *series =
        json_object_get(json_array_get(json_object_get(json, "cards"), 0), "series");
    ck_assert_double_eq(json_number_value(json_object_get(json, "interval")), 256);
    for (size_t i = 0; i < 8 * 3600 / 256; i++) {
        ck_assert_double_eq(json_number_value(json_array_get(json_object_get(series, "flops"), i)),
                            256000);
        ck_assert_int_eq(json_integer_value(json_array_get(json_object_get(series, "celsius"), i)),
                         i == 999 / 256 ? 95 : 60);
        ck_assert_int_eq(json_integer_value(json_array_get(json_object_get(series, "errors"), i)),
                         i == 303 / 256);
    }
    json_decref(json);
    json_decref(cards);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    use_scratch_folders(tests);
    tcase_add_test(tests, a_gpu_also_runs_the_large_cases);
    tcase_add_test(tests, a_burn_names_the_bad_card_and_goes_on);
    tcase_add_test(tests, each_round_has_the_next_seed_and_the_first_is_always_whole);
    tcase_add_test(tests, a_burn_that_can_test_nothing_ends_at_once);
    tcase_add_loop_test(tests, a_burn_that_is_stopped_or_killed_leaves_its_errors, 0, 2);
    tcase_add_test(tests, each_device_does_not_take_one_card_for_another);
    tcase_add_test(tests, telemetry_belongs_to_its_card);
    tcase_add_test(tests, trouble_with_nvml_is_said_and_fails_nothing);
    tcase_add_test(tests, a_flood_of_errors_is_counted_and_hides_no_other);
    tcase_add_test(tests, eight_hours_fit_the_timeline_and_keep_their_worst_moment);
}

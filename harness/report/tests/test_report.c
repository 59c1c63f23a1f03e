#include "harness/report/compare.h"
#include "harness/report/text.h"
#include "reference/base/tests/suite.h"

#include <stdlib.h>

/* JSON with ' for ", which reads better in C. */
static json_t *parse(const char *text) {
    char *copy = strdup(text);
    for (char *quote = strchr(copy, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    json_error_t problem;
    json_t *json = json_loads(copy, 0, &problem);
    free(copy);
    ck_assert_msg(json, "%s", problem.text);
    return json;
}

static void assert_explained(const char *result_text, const char *expected) {
    json_t *result = parse(result_text);
    char *text = ls_failure_text(result);
    ck_assert_str_eq(text, expected);
    free(text);
    json_decref(result);
}

START_TEST(a_failure_leads_with_its_cause_and_ends_with_the_rerun) {
    assert_explained(
        "{'failure': {'judge': 'audit', 'message': 'matmul is wrong', 'step': 2, 'rank': 0,"
        " 'op': 'matmul', 'phase': 'backward', 'scope': 'block1.fc', 'source': 'nn.lua:12',"
        " 'tensor': 'grad/w', 'dtype': 'f16', 'shape': [8, 64], 'element': [3, 17], 'index': 209,"
        " 'got': 1.5, 'want': 1, 'bound': 0.125, 'hint': 'a dropped tail', 'saved': 'out/op',"
        " 'case_source': 'a.lua:7', 'job': '{\\n  steps = 2,\\n}\\n', 'rerun': 'lockstep run'}}",
        "  audit: matmul is wrong\n"
        "  at       step 2, rank 0, op matmul, phase backward, scope block1.fc\n"
        "  line     nn.lua:12\n"
        "  tensor   grad/w f16[8, 64], element [3, 17]\n"
        "  got      1.5\n"
        "  want     1\n"
        "  error    0.5, allowed 0.125 (4 times as much)\n"
        "  hint     a dropped tail\n"
        "  case     a.lua:7\n"
        "  saved    out/op\n"
        "  job      {\n"
        "             steps = 2,\n"
        "           }\n"
        "  rerun    lockstep run\n");
}
END_TEST

START_TEST(unknown_parts_are_left_out_and_close_values_stay_apart) {
    assert_explained("{'reason': 'no bf16', 'failure': null}", "  reason   no bf16\n");
    assert_explained("{'failure': {'message': 'a\\n\\tb', 'step': null, 'got': 'nan', 'want': 0}}",
                     "  a\n      b\n  got      nan\n  want     0\n");
    assert_explained("{'failure': {'message': 'x', 'got': 1.0000000000000002, 'want': 1,"
                     " 'bound': 0}}",
                     "  x\n  got      1.0000000000000002\n  want     1\n"
                     "  error    2.22e-16, allowed 0\n");
}
END_TEST

START_TEST(bytes_that_are_not_text_become_escapes) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    ls_print_text(out, "é<\n\x1b\xff\xc2\x9b\xed\xa0\x80\xe6\xa8");
    fclose(out);
    ck_assert_str_eq(text, "é<\\x0a\\x1b\\xff\\u009b\\xed\\xa0\\x80\\xe6\\xa8");
    free(text);
}
END_TEST

START_TEST(the_exit_status_is_the_first_that_applies) {
    static const struct {
        const char *record;
        int status;
    } rows[] = {
        {"{'complete': true, 'cases': [{'status': 'fail'}, {'status': 'error', 'mistake': true}]}",
         2},
        {"{'complete': true, 'cases': [{'status': 'pass'}, {'status': 'timeout'}]}", 1},
        {"{'complete': true, 'cases': [{'status': 'pass'}, {'status': 'unheard of'}]}", 1},
        {"{'complete': false, 'cases': [{'status': 'pass'}]}", 1},
        {"{'complete': true, 'strict': true, 'cases': [{'status': 'unsupported'}]}", 1},
        {"{'complete': true, 'cases': [{'status': 'unsupported'}]}", 3},
        {"{'complete': true, 'cases': []}", 3},
        {"{'complete': true, 'cases': [{'status': 'pass'}, {'status': 'unsupported'}]}", 0},
        {"{'complete': true, 'cases': [{'status': 'xfail'}, {'status': 'xpass'}]}", 0},
    };
    for (int i = 0; i < LS_LENGTH(rows); i++) {
        json_t *record = parse(rows[i].record);
        ck_assert_msg(ls_report_status(record) == rows[i].status, "%s", rows[i].record);
        json_decref(record);
    }
}
END_TEST

static long allocations_left; /* before the one that fails */

static void *failing_malloc(size_t size) {
    return allocations_left-- == 0 ? NULL : malloc(size);
}

static json_t *compute(int what, const json_t *reports) {
    if (what == 0)
        return ls_overview(json_array_get(reports, 0));
    if (what == 1)
        return ls_merge_reports(reports, &(ls_error){0});
    return ls_diff_reports(json_array_get(reports, 0), json_array_get(reports, 1));
}

/* A lost case or a lost regression would be a false pass. */
START_TEST(a_failed_allocation_gives_nothing_rather_than_less) {
    json_t *reports =
        parse("[{'lockstep': '1', 'complete': true, 'shard': {'index': 1, 'count': 2},"
              "  'backend': {'name': 'cuda', 'gpu': true, 'nccl': 'exercised'},"
              "  'cases': [{'id': 'a', 'status': 'pass'}, {'id': 'b', 'status': 'pass'}]},"
              " {'lockstep': '1', 'complete': true, 'backend': {'name': 'cpu', 'gpu': false},"
              "  'cases': [{'id': 'a', 'status': 'fail'}]}]");
    json_t *whole = compute(_i, reports);
    ck_assert_ptr_nonnull(whole);
    json_set_alloc_funcs(failing_malloc, free);
    long failing = 0;
    do {
        allocations_left = failing++;
        json_t *result = compute(_i, reports);
        ck_assert_msg(!result || json_equal(result, whole), "allocation %ld", failing);
        json_decref(result);
    } while (allocations_left < 0);
    json_set_alloc_funcs(malloc, free);
    ck_assert_int_gt(failing, 10);
    json_decref(whole);
    json_decref(reports);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_failure_leads_with_its_cause_and_ends_with_the_rerun);
    tcase_add_test(tests, unknown_parts_are_left_out_and_close_values_stay_apart);
    tcase_add_test(tests, bytes_that_are_not_text_become_escapes);
    tcase_add_test(tests, the_exit_status_is_the_first_that_applies);
    tcase_add_loop_test(tests, a_failed_allocation_gives_nothing_rather_than_less, 0, 3);
}

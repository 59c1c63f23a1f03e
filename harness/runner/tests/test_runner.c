/* The runner's parts that need no worker. */
#include "harness/runner/description.h"
#include "harness/runner/expectations.h"
#include "harness/runner/quote.h"
#include "harness/runner/tests/scratch.h"

#include <stdlib.h>

/* JSON in which ' stands for ". */
static char *requote(ls_arena *arena, const char *text) {
    char *copy = ls_arena_format(arena, "%s", text);
    for (char *quote = strchr(copy, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    return copy;
}

static json_t *parse(ls_arena *arena, const char *text) {
    json_t *json = json_loads(requote(arena, text), 0, NULL);
    ck_assert_msg(json, "%s", text);
    return json;
}

static bool expect(ls_arena *arena, const char *keys, json_t *all, ls_error *error) {
    const char *file =
        requote(arena, ls_arena_format(arena, "{'schema': 1, 'expectations': [{%s}]}", keys));
    return ls_parse_expectations(file, strlen(file), all, error);
}

#define REQUIRED "'backend': 'torch*', 'cases': ['x', 'a.lua::*[n=1]'], 'reason': 'why'"

START_TEST(versions_compare_by_their_numbers) {
    ck_assert_int_lt(ls_compare_versions("2.9", "2.10"), 0);
    ck_assert_int_gt(ls_compare_versions("2.5.1", "2.5"), 0);
    ck_assert_int_eq(ls_compare_versions("2.5.0+cu121", "2.5"), 0);
    ck_assert_int_eq(ls_compare_versions("3.0.0rc1", "3"), 0);
    ck_assert_int_eq(ls_compare_versions("2.6.0.dev20250101", "2.6"), 0);
}
END_TEST

static const struct {
    const char *keys, *result, *status;
} verdicts[] = {
    {"", "'status': 'fail'", "xfail"},
    {"", "'status': 'pass'", "xpass"},
    {", 'sometimes': true", "'status': 'fail'", "xfail"},
    {", 'sometimes': true", "'status': 'pass'", "pass"},
    {"", "'status': 'error'", "error"},
    {"", "'status': 'unsupported'", "unsupported"},
    {"", "'status': 'fail', 'id': 'a.lua::one[n=2]'", "fail"},
    {", 'status': 'timeout'", "'status': 'timeout'", "xfail"},
    {", 'status': 'error'", "'status': 'error', 'mistake': true", "error"},
    {", 'versions': {'from': '2.5', 'before': '2.6'}", "'status': 'fail'", "xfail"},
    {", 'versions': {'before': '2.5'}", "'status': 'fail'", "fail"},
    {", 'versions': {'from': '2.5.1'}", "'status': 'pass'", "pass"},
    {", 'where': {'device': '*A100'}", "'status': 'fail'", "xfail"},
    {", 'where': {'device': '*H100'}", "'status': 'fail'", "fail"},
    {", 'where': {'driver': '*'}", "'status': 'fail'", "fail"},
    {", 'judge': 'twin'", "'status': 'fail', 'failure': {'judge': 'twin'}", "xfail"},
    {", 'judge': 'twin'", "'status': 'fail', 'failure': {'judge': 'update'}", "fail"},
    {", 'message': '*NaN*'", "'status': 'fail', 'failure': {'message': 'too far'}", "fail"},
    {", 'op': 'add'", "'status': 'fail', 'failure': {'op': 'add'}", "xfail"},
    {", 'op': 'add'", "'status': 'fail', 'failure': {'op': 'exp'}", "fail"},
    {", 'tensor': 'grad/*', 'step': 1",
     "'status': 'fail', 'failure': {'tensor': 'grad/w', 'step': 2}", "fail"},
    {", 'ratio': {'from': 1.9, 'to': 2.1}", "'status': 'fail', 'failure': {'got': -4, 'want': -2}",
     "xfail"},
    {", 'ratio': {'from': 1.9, 'to': 2.1}", "'status': 'fail', 'failure': {'got': 4, 'want': -2}",
     "fail"},
    {", 'ratio': {'from': 1.9, 'to': 2.1}",
     "'status': 'fail', 'failure': {'got': 'nan', 'want': 1}", "fail"},
    {"", "'status': 'fail', 'failure': {'inconclusive': true}", "fail"},
    {", 'status': 'inconclusive'", "'status': 'fail', 'failure': {'inconclusive': true}", "xfail"},
    {", 'versions': [{'before': '2'}, {'from': '2.5'}]", "'status': 'fail'", "xfail"},
    {", 'versions': [{'before': '2'}, {'from': '2.6'}]", "'status': 'fail'", "fail"},
};

START_TEST(an_expectation_covers_what_it_says_and_no_more) {
    ls_arena arena = {0};
    ls_error error;
    json_t *all = json_array();
    json_t *backend = parse(&arena, "{'name': 'torch', 'version': '2.5.0+cpu', 'device': 'A100'}");
    json_t *result = parse(
        &arena, ls_arena_format(&arena, "{'id': 'a.lua::one[n=1]', %s}", verdicts[_i].result));
    ck_assert_ok(
        expect(&arena, ls_arena_format(&arena, REQUIRED "%s", verdicts[_i].keys), all, &error),
        error);
    ck_assert(ls_apply_expectations(all, backend, result));
    ck_assert_str_eq(ls_text_at(result, "status"), verdicts[_i].status);
    ck_assert_str_eq(ls_text_at(result, "reason"), *verdicts[_i].status == 'x' ? "why" : "");
    json_decref(result);
    json_decref(backend);
    json_decref(all);
    ls_arena_free(&arena);
}
END_TEST

static const char *const malformed[][2] = {
    {"'backend': 'a', 'cases': ['*']", "reason"},
    {"'backend': 'a', 'cases': ['*'], 'reason': ''", "reason"},
    {"'backend': 'a', 'cases': '*', 'reason': 'why'", "cases"},
    {"'backend': 'a', 'cases': [1], 'reason': 'why'", "cases"},
    {REQUIRED ", 'verions': {}", "verions"},
    {REQUIRED ", 'versions': {'until': '2'}", "until"},
    {REQUIRED ", 'versions': {'from': '>=2'}", "not a version"},
    {REQUIRED ", 'versions': {'from': '2.10', 'before': '2.9'}", "no version"},
    {REQUIRED ", 'where': {'gpu': true}", "where"},
    {REQUIRED ", 'status': 'pass'", "status"},
    {REQUIRED ", 'judge': null", "\"judge\" must be a text"},
    {REQUIRED ", 'sometimes': 'yes'", "\"sometimes\" must be true or false"},
    {REQUIRED ", 'versions': {'from': 2.4}", "\"versions\": \"from\" must be a text"},
    {REQUIRED ", 'reason': 'again'", "duplicate"},
};

START_TEST(a_malformed_expectation_is_refused) {
    ls_arena arena = {0};
    ls_error error;
    json_t *all = json_array();
    ck_assert(!expect(&arena, malformed[_i][0], all, &error));
    ck_assert_int_eq(error.status, LS_INVALID);
    assert_contains(error.message, malformed[_i][1]);
    json_decref(all);
    ls_arena_free(&arena);
}
END_TEST

START_TEST(descriptions_merge_alike_in_any_order) {
    static const char *const seen[] = {"{'card': 'b', 'nccl': 'no'}", "{'card': 'a', 'gpu': true}",
                                       "{'card': 'b', 'nccl': 'yes'}"};
    ls_arena arena = {0};
    json_t *opening = parse(&arena, "{'card': 'any', 'nccl': 'no', 'gpu': false}");
    json_t *want = parse(&arena, "{'card': 'a; b', 'nccl': 'yes', 'gpu': true}");
    json_t *learned = json_object();
    for (int i = 0; i < 3; i++) {
        json_t *now = parse(&arena, seen[(i + _i) % 3]);
        ck_assert(ls_learn_description(learned, opening, now));
        json_decref(now);
    }
    json_t *merged = ls_merge_descriptions(opening, learned);
    ck_assert(json_equal(merged, want));
    json_decref(merged);
    json_decref(learned);
    json_decref(want);
    json_decref(opening);
    ls_arena_free(&arena);
}
END_TEST

START_TEST(a_shell_reads_back_every_byte) {
    ls_arena arena = {0};
    ls_names words = {0}, command = {0};
    ls_names_add(&arena, &words, "");
    for (int byte = 1; byte < 256; byte++)
        ls_names_add(&arena, &words, ls_arena_format(&arena, "%c", byte));
    for (int byte = 1; byte < 256; byte++)
        ls_names_add(&arena, &words, ls_arena_format(&arena, "%c\0011%c", byte, byte));
    ls_names_add(&arena, &command, "printf '%s/'");
    ls_names_add(&arena, &command, ls_shell_command(&arena, &words));
    ls_names_add(&arena, &words, ""); /* for the last slash */
    ck_assert_str_eq(shell(0, "%s", ls_names_join(&arena, &command, " ")),
                     ls_names_join(&arena, &words, "/"));
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    use_scratch_folders(tests);
    tcase_add_test(tests, versions_compare_by_their_numbers);
    tcase_add_loop_test(tests, an_expectation_covers_what_it_says_and_no_more, 0,
                        LS_LENGTH(verdicts));
    tcase_add_loop_test(tests, a_malformed_expectation_is_refused, 0, LS_LENGTH(malformed));
    tcase_add_loop_test(tests, descriptions_merge_alike_in_any_order, 0, 3);
    tcase_add_test(tests, a_shell_reads_back_every_byte);
}

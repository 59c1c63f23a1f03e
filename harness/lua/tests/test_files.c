/* Loading case files as people save them, listing their cases, and the record of a result. */
#include "harness/format/safetensors.h"
#include "harness/lua/tests/support.h"
#include "reference/base/glob.h"

#include <string.h>
#include <unistd.h>

#define HEAD "local ls = require 'lockstep'\n"

static ls_arena arena;
static const char *folder;
static ls_backend *backend;

static void set_up(void) {
    folder = new_folder(&arena);
    backend = open_cpu();
}

static void tear_down(void) {
    backend->close(backend);
    remove_folder(folder);
    ls_arena_free(&arena);
}

/* Long enough for Lua to shorten it in its own messages. */
static const char *write_cases(const char *text) {
    return write_text(&arena, folder, "a file with a name that goes on and on and on.lua", text);
}

static json_t *run_first(const char *text, uint64_t seed) {
    ls_case_file *file = load(write_cases(text));
    json_t *result = run_case(file, 0, backend, seed);
    ls_close_case_file(file);
    return result;
}

static void expect_pass(const char *text) {
    json_t *result = run_first(text, 0);
    ck_assert_msg(strcmp(text_at(result, "status"), "pass") == 0, "%s", message_of(result));
    json_decref(result);
}

static const struct {
    const char *text;
    int line;
    const char *cause;
} bad_files[] = {
    {HEAD "\nls.case('a' function() end)", 3, "')' expected"},
    {HEAD "ls.cse('a', print)", 2, "did you mean \"case\"?"},
    {HEAD "ls.case('a', {tag = {}}, print)", 2, "did you mean \"tags\"?"},
    {HEAD "ls.case('a', {allow = {'zeros'}}, print)", 2, "did you mean \"zero\"?"},
    {HEAD "ls.case('a', {matrix = {x = {}}}, print)", 2, "one or more values"},
    {HEAD "ls.case('a', {})", 2, "must be a function"},
    {HEAD "ls.case('a', print)\nls.case('a', print)", 3, "already a case named \"a\""},
    {HEAD "local v = {('x'):rep(50):byte(1, -1)}\n"
          "ls.case('a', {matrix = {a = v, b = v, c = v}}, print)",
     3, "125000 points; the limit is 10000"},
    {"\nlocal function f() return 1 + f() end f()", 2, "stack overflow"},
    {"local s = ('x'):rep(1 << 30)", 1, "at most 512 MiB"},
    {"\xef\xbb\xbf#!/usr/bin/env lockstep\r\n\r\nerror('late')\r\n", 3, "late"},
    {"\xff\xfel", 1, "UTF-16"},
    {"\x1bLuaT", 1, "binary chunk"},
};

START_TEST(a_bad_file_names_its_line_and_cause) {
    const char *path = write_cases(bad_files[_i].text);
    ls_error error;
    ck_assert_ptr_null(try_to_load(path, &error));
    ck_assert_int_eq(error.status, LS_INVALID);
    const char *place = ls_arena_format(&arena, "%s:%d: ", path, bad_files[_i].line);
    ck_assert_msg(ls_after_prefix(error.message, place) &&
                      strstr(error.message, bad_files[_i].cause),
                  "%s", error.message);
}
END_TEST

START_TEST(missing_and_huge_files_are_refused) {
    ls_error error;
    ck_assert_ptr_null(try_to_load(ls_arena_format(&arena, "%s/absent.lua", folder), &error));
    ck_assert_ptr_nonnull(strstr(error.message, "absent.lua:1: cannot read"));
    const char *path = write_cases("");
    ck_assert_int_eq(truncate(path, 17 << 20), 0);
    ck_assert_ptr_null(try_to_load(path, &error));
    ck_assert_ptr_nonnull(strstr(error.message, "limit of 16 MiB"));
}
END_TEST

START_TEST(cases_are_listed_in_a_fixed_order) {
    ls_case_file *file = load(write_cases(
        HEAD
        "ls.case('größe', {tags = {'a'}, timeout = 2.5, matrix = {\n"
        "  plan = {{tp = 2, dp = 1}, false}, f = {print, print}, o = {ls.fill(0.1)}}}, print)\n"
        "ls.case('plain', print)"));
    json_t *cases = ls_list_cases(file);
    static const char *const ids[] = {
        "label::größe[f=function#1,o=fill(0.1),plan={dp=1,tp=2}]",
        "label::größe[f=function#1,o=fill(0.1),plan=false]",
        "label::größe[f=function#2,o=fill(0.1),plan={dp=1,tp=2}]",
        "label::größe[f=function#2,o=fill(0.1),plan=false]",
        "label::plain",
    };
    ck_assert_uint_eq(json_array_size(cases), LS_LENGTH(ids));
    for (int i = 0; i < LS_LENGTH(ids); i++)
        ck_assert_str_eq(text_at(json_array_get(cases, i), "id"), ids[i]);
    const json_t *first = json_array_get(cases, 0);
    ck_assert_str_eq(text_at(json_object_get(first, "matrix"), "plan"), "{dp=1,tp=2}");
    ck_assert_double_eq(json_number_value(json_object_get(first, "timeout")), 2.5);
    ck_assert(json_is_null(json_object_get(json_array_get(cases, 4), "timeout")));
    json_decref(cases);
    ls_close_case_file(file);
}
END_TEST

START_TEST(modules_and_tensors_are_found_beside_the_case) {
    float weights[] = {1.5F, -2};
    int64_t ids[] = {1, 1, 0};
    ls_named_tensor tensors[] = {{"w", {{LS_F32, 2, {2, 1}}, weights}},
                                 {"ids", {{LS_I64, 1, {3}}, ids}}};
    ls_error error;
    ck_assert_ok(ls_safetensors_write(ls_arena_format(&arena, "%s/data.safetensors", folder),
                                      &(ls_archive){tensors, LS_LENGTH(tensors)}, &error),
                 error);
    write_text(&arena, folder, "lookup.lua",
               "\xef\xbb\xbf" HEAD "return function(shape) return function(m)\r\n"
               "  return ls.embedding(m:param('w', shape, ls.file('data.safetensors', 'w')),\r\n"
               "    m:input('ids', {3}, ls.file('data.safetensors', 'ids'))) end end");
    expect_pass(HEAD "ls.case('a', function(t)\n"
                     "  t:equal(t:eval(require 'lookup'{2, 1}):values('out'), {-2, -2, 1.5})\n"
                     "  t:raises('lookup.lua:3: \"w\" has the shape [1, 2], but',\n"
                     "    function() t:eval(require 'lookup'{1, 2}) end)\n"
                     "end)");
}
END_TEST

START_TEST(the_seed_decides_the_digest) {
    static const char text[] = HEAD "ls.case('a', function(t)\n"
                                    "  t:check(t:train{model = require 'models.mlp'(), seed = 5})\n"
                                    "end)";
    json_t *first = run_first(text, 1), *again = run_first(text, 1), *other = run_first(text, 2);
    ck_assert_str_eq(text_at(first, "digest"), text_at(again, "digest"));
    ck_assert_str_ne(text_at(first, "digest"), text_at(other, "digest"));
    json_decref(first);
    json_decref(again);
    json_decref(other);
}
END_TEST

START_TEST(a_failure_records_its_earliest_step_and_element) {
    json_t *result = run_first(
        HEAD "local function model(m) return ls.sum(m:param('w', {2}, {0, 4}) * "
             "m:constant('x', {2}, {0, 1})) end\n"
             "ls.case('a', function(t)\n"
             "  local job = {model = model, steps = 3, optimizer = ls.sgd{lr = 1}}\n"
             "  t:identical(t:train(job), t:train(job, {optimizer = ls.sgd{lr = {1, 2}}}))\n"
             "end)",
        0);
    const char *judge = NULL, *tensor = NULL, *precision = NULL, *plan = NULL;
    int step = 0, index = 0;
    double got = 0, want = 0;
    ck_assert_int_eq(json_unpack(result, "{s{ss ss si si sF sF} s[{ss ss}]}", "failure", "judge",
                                 &judge, "tensor", &tensor, "step", &step, "index", &index, "got",
                                 &got, "want", &want, "runs", "precision", &precision, "plan",
                                 &plan),
                     0);
    ck_assert_str_eq(ls_arena_format(&arena, "%s %s %d %d %g %g %s %s", judge, tensor, step, index,
                                     got, want, precision, plan),
                     "identical weight/w 2 1 2 1 f32 single");
    json_decref(result);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_bad_file_names_its_line_and_cause, 0, LS_LENGTH(bad_files));
    tcase_add_test(tests, missing_and_huge_files_are_refused);
    tcase_add_test(tests, cases_are_listed_in_a_fixed_order);
    tcase_add_test(tests, modules_and_tensors_are_found_beside_the_case);
    tcase_add_test(tests, the_seed_decides_the_digest);
    tcase_add_test(tests, a_failure_records_its_earliest_step_and_element);
}

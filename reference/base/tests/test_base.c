#include "reference/base/arena.h"
#include "reference/base/glob.h"
#include "reference/base/index.h"
#include "reference/base/tests/suite.h"

START_TEST(a_grown_array_keeps_its_items) {
    ls_arena arena = {0};
    int *items = NULL;
    for (int count = 0; count < 10000; count++) {
        items = ls_arena_grow(&arena, items, count, sizeof *items);
        items[count] = count;
    }
    for (int i = 0; i < 10000; i += 97)
        ck_assert_int_eq(items[i], i);
    ck_assert_ptr_null(ls_arena_alloc(&arena, SIZE_MAX / 2, 4));
    ls_arena_free(&arena);
}
END_TEST

START_TEST(globs_match_whole_names) {
    ck_assert(ls_glob_matches("grad/*", "grad/layer0.w"));
    ck_assert(ls_glob_matches("*.w?", "a.b.w1"));
    ck_assert(ls_glob_matches("x[0]", "x[0]"));
    ck_assert(!ls_glob_matches("grad/*", "local_grad/w"));
    ck_assert(!ls_glob_matches("loss", "loss2"));
    ck_assert(ls_glob_covers("block1", "block1.fc"));
    ck_assert(!ls_glob_covers("block1", "block10.fc"));
}
END_TEST

START_TEST(context_goes_in_front_of_an_error) {
    ls_error error;
    ls_error_set(&error, LS_INVALID, "no axis %d", 3);
    ls_error_prefix(&error, "case.lua:%d", 7);
    ck_assert_int_eq(error.status, LS_INVALID);
    ck_assert_str_eq(error.message, "case.lua:7: no axis 3");
}
END_TEST

START_TEST(an_index_keeps_the_first_number_of_each_name) {
    enum { NAMES = 1000 };
    ls_arena arena = {0};
    ls_index index = {0};
    ck_assert_int_eq(ls_index_find(&index, ""), -1);
    for (int i = 0; i < 2 * NAMES; i++)
        ck_assert(ls_index_add(&index, ls_arena_format(&arena, "w%d", i % NAMES), i, &arena));
    for (int i = 0; i < 2 * NAMES; i++)
        ck_assert_int_eq(ls_index_find(&index, ls_arena_format(&arena, "w%d", i)),
                         i < NAMES ? i : -1);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, an_index_keeps_the_first_number_of_each_name);
    tcase_add_test(tests, a_grown_array_keeps_its_items);
    tcase_add_test(tests, globs_match_whole_names);
    tcase_add_test(tests, context_goes_in_front_of_an_error);
}

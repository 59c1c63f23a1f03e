/* Every unit test program is main.c and one file that defines this function. */
#ifndef LS_TESTS_SUITE_H
#define LS_TESTS_SUITE_H

#include <check.h>

void add_tests(TCase *tests);

/* Asserts that a call succeeded, and shows its ls_error if it did not. */
#define ck_assert_ok(call, error) ck_assert_msg(call, "%s: %s", #call, (error).message)

#endif

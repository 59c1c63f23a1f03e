/* For tests that use the program as a user would: from a shell, in a folder of their own. */
#ifndef LS_TESTS_SCRATCH_H
#define LS_TESTS_SCRATCH_H

#include "harness/report/record.h"
#include "reference/base/tests/suite.h"

/* Makes each test of `tests` start in an empty folder with `lockstep` on its PATH. The folder of a
 * test that fails is left, under build/scratch. */
void use_scratch_folders(TCase *tests);

void write_file(const char *path, const char *text);
/* A case file: `text` follows a first line that defines `ls`, and `ok`, a body that passes. */
void write_cases(const char *path, const char *text);

/* Runs a command with /bin/sh, asserts its exit status, and returns its stdout and stderr. The text
 * lasts until the test ends. A sanitizer's report in it fails the test. */
const char *shell(int status, const char *format, ...) LS_PRINTF(2, 3);
#define assert_contains(text, part)                                                                \
    ck_assert_msg(strstr(text, part), "no '%s' in:\n%.1500s", part, text)
#define assert_lacks(text, part) ck_assert_msg(!strstr(text, part), "'%s' in:\n%.1500s", part, text)

/* The report in a folder, held against the schema. It lasts until the test ends. */
const json_t *report_in(const char *folder);
const json_t *result_at(const json_t *record, size_t index);
/* One key of every result, with a space between them. */
const char *column(const json_t *record, const char *key);

#endif

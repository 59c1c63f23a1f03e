#include "reference/base/tests/suite.h"
#include "reference/ops/manual.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

START_TEST(the_page_is_what_the_table_prints) {
    const char *root = getenv("LOCKSTEP_SOURCE");
    char path[4096], *printed = NULL;
    size_t size = 0;
    snprintf(path, sizeof path, "%s/docs/reference/ops.md", root ? root : ".");
    if (getenv("LOCKSTEP_UPDATE_DOCS")) {
        FILE *out = fopen(path, "w");
        ck_assert_ptr_nonnull(out);
        ls_print_op_manual(out);
        ck_assert_int_eq(fclose(out), 0);
    }
    FILE *memory = open_memstream(&printed, &size), *page = fopen(path, "r");
    ck_assert(memory && page);
    ls_print_op_manual(memory);
    ck_assert_int_eq(fclose(memory), 0);
    char *stored = calloc(size + 2, 1);
    ck_assert_ptr_nonnull(stored);
    bool is_current = fread(stored, 1, size + 1, page) == size && strcmp(stored, printed) == 0;
    fclose(page);
    free(stored);
    free(printed);
    ck_assert_msg(is_current, "docs/reference/ops.md is stale: tools/update-docs");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_page_is_what_the_table_prints);
}

/* Runs a case while one allocation fails. That may end the case as an error,
 * but must not crash, leak, turn into a verdict on the device, or let other bits pass.
 * LOCKSTEP_ALLOCATION_POINTS says how many evenly spread allocations are tried. */
#include "harness/lua/case_file.h"
#include "reference/base/tests/suite.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static atomic_long allocations, doomed = -1;

static bool may_allocate(void) {
    return allocations++ != doomed;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);

void *__wrap_malloc(size_t size) {
    return may_allocate() ? __real_malloc(size) : NULL;
}

void *__wrap_calloc(size_t count, size_t size) {
    return may_allocate() ? __real_calloc(count, size) : NULL;
}

void *__wrap_realloc(void *memory, size_t size) {
    return may_allocate() ? __real_realloc(memory, size) : NULL;
}
/* NOLINTEND(bugprone-reserved-identifier) */

typedef struct {
    ls_case_file *file;
    long count; /* of the allocations in the last attempt */
} check;

/* Check allocates too, so no assertion may run while an allocation is doomed. */
static json_t *attempt(check *one, long failing) {
    ls_error error;
    allocations = 0;
    doomed = failing;
    ls_backend *backend = ls_open_backend(&(ls_backend_config){"cpu"}, &error);
    json_t *result = backend ? ls_run_case(one->file, 0, &(ls_case_context){backend}) : NULL;
    if (backend)
        backend->close(backend);
    doomed = -1;
    one->count = allocations;
    return result;
}

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static long stride_for(long count) {
    const char *given = getenv("LOCKSTEP_ALLOCATION_POINTS");
    return count / (given ? strtol(given, NULL, 10) : 40) + 1;
}

START_TEST(a_failed_allocation_is_an_error_and_never_a_verdict) {
    ls_error error;
    char path[4096];
    snprintf(path, sizeof path, "%s/harness/tests/everything.lua", getenv("LOCKSTEP_SOURCE"));
    check one = {ls_load_case_file(path, "everything.lua", ".", &error)};
    ck_assert_ok(one.file, error);
    json_set_alloc_funcs(__wrap_malloc, free);
    json_t *truth = attempt(&one, -1);
    ck_assert_str_eq(text_of(truth, "status"), "pass");

    const long count = one.count, stride = stride_for(count);
    int errors = 0;
    for (long failing = 0; failing < count; failing += stride) {
        json_t *result = attempt(&one, failing);
        if (strcmp(text_of(result, "status"), "pass") == 0)
            ck_assert_str_eq(text_of(result, "digest"), text_of(truth, "digest"));
        else
            ck_assert_msg(!result || strcmp(text_of(result, "status"), "error") == 0,
                          "allocation %ld: %s", failing, json_dumps(result, 0));
        errors += strcmp(text_of(result, "status"), "pass") != 0;
        json_decref(result);
    }
    printf("%ld allocations, every %ld failed, %d errors\n", count, stride, errors);
    ck_assert_int_gt(errors, 0);
    json_decref(truth);
    ls_close_case_file(one.file);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_failed_allocation_is_an_error_and_never_a_verdict);
}

#include "harness/runner/tests/scratch.h"

#include "harness/base/folder.h"
#include "harness/runner/names.h"

#include <stdarg.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_OUTPUT = 1 << 20 };

/* Check's fixtures take no argument. */
static ls_arena arena;
static json_t *records;
static char *scratch;

static void enter_scratch(void) {
    const char *build = getenv("LOCKSTEP_BUILD");
    ck_assert_msg(build, "LOCKSTEP_BUILD is not set; run this through `meson test`");
    ls_error error;
    ck_assert_ok(ls_make_folder(ls_arena_format(&arena, "%s/scratch", build), &error), error);
    scratch = mkdtemp(ls_arena_format(&arena, "%s/scratch/XXXXXX", build));
    ck_assert(scratch && chdir(scratch) == 0);
    setenv("PATH", ls_arena_format(&arena, "%s:%s", build, getenv("PATH")), 1);
    unsetenv("OMP_NUM_THREADS");
    unsetenv("NO_COLOR");
    records = json_array();
}

static void leave_scratch(void) {
    setenv("SCRATCH", scratch, 1);
    ck_assert_int_eq(chdir("/"), 0);
    shell(0, "rm -rf \"$SCRATCH\"");
    json_decref(records);
    ls_arena_free(&arena);
}

void use_scratch_folders(TCase *tests) {
    tcase_add_checked_fixture(tests, enter_scratch, leave_scratch);
}

void write_file(const char *path, const char *text) {
    const char *slash = strrchr(path, '/');
    ls_error error;
    if (slash)
        ck_assert_ok(
            ls_make_folder(ls_arena_format(&arena, "%.*s", (int)(slash - path), path), &error),
            error);
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

void write_cases(const char *path, const char *text) {
    write_file(path, ls_arena_format(&arena,
                                     "local ls = require 'lockstep' "
                                     "local function ok(t) t:equal(1, 1) end\n%s\n",
                                     text));
}

const char *shell(int status, const char *format, ...) {
    char *command = NULL;
    va_list arguments;
    va_start(arguments, format);
    ck_assert_int_ge(vasprintf(&command, format, arguments), 0);
    va_end(arguments);
    const char *script = ls_arena_format(&arena, "exec 2>&1\n%s", command);
    free(command);
    FILE *pipe = popen(script, "r");
    char *output = LS_NEW(&arena, char, MOST_OUTPUT + 1);
    ck_assert(pipe && output);
    ck_assert_uint_lt(fread(output, 1, MOST_OUTPUT, pipe), MOST_OUTPUT);
    const int ending = pclose(pipe);
    const int got = WIFEXITED(ending) ? WEXITSTATUS(ending) : 128 + WTERMSIG(ending);
    ck_assert_msg(got == status, "status %d, not %d, from:\n%.500s\n%.1500s", got, status, script,
                  output);
    assert_lacks(output, "Sanitizer");
    return output;
}

const json_t *report_in(const char *folder) {
    ls_error error;
    json_t *record = ls_read_report(folder, &error);
    ck_assert_ok(record, error);
    json_array_append_new(records, record);
    return record;
}

const json_t *result_at(const json_t *record, size_t index) {
    const json_t *result = json_array_get(json_object_get(record, "cases"), index);
    ck_assert_ptr_nonnull(result);
    return result;
}

const char *column(const json_t *record, const char *key) {
    ls_names cells = {0};
    for (size_t i = 0; i < json_array_size(json_object_get(record, "cases")); i++) {
        const json_t *result = result_at(record, i);
        ls_names_add(&arena, &cells,
                     json_is_integer(json_object_get(result, key))
                         ? ls_arena_format(&arena, "%lld", (long long)ls_integer_at(result, key))
                         : ls_text_at(result, key));
    }
    return ls_names_join(&arena, &cells, " ");
}

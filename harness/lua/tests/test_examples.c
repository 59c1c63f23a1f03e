/* Runs every block of README.md and docs/ that is fenced as "lua". Its cases must pass, or fail if
 * the fence says "lua fails". A block that starts with a comment "-- NAME.lua" is saved under that
 * name, so that later blocks of the page can require it. */
#include "harness/lua/tests/support.h"
#include "reference/base/glob.h"

#include <glob.h>
#include <string.h>

/* Returns the number of cases. */
static int run_example(const char *page, const char *path, const char *status) {
    ls_error error;
    ls_case_file *file = try_to_load(path, &error);
    ck_assert_msg(file, "%s: %s", page, error.message);
    json_t *cases = ls_list_cases(file);
    const int count = (int)json_array_size(cases);
    ls_backend *backend = open_cpu();
    for (int i = 0; i < count; i++) {
        json_t *result = run_case(file, i, backend, 0);
        ck_assert_msg(strcmp(text_at(result, "status"), status) == 0, "%s: %s: %s: %s", page,
                      text_at(json_array_get(cases, i), "id"), text_at(result, "status"),
                      message_of(result));
        json_decref(result);
    }
    backend->close(backend);
    json_decref(cases);
    ls_close_case_file(file);
    return count;
}

static int run_page(const char *page, ls_arena *arena) {
    const char *folder = new_folder(arena);
    int count = 0;
    for (const char *at = read_text(arena, page); (at = strstr(at, "\n```lua")); at++) {
        const char *passing = ls_after_prefix(at, "\n```lua\n");
        const char *start = passing ? passing : ls_after_prefix(at, "\n```lua fails\n");
        if (!start)
            continue;
        const char *end = strstr(start, "\n```");
        ck_assert_ptr_nonnull(end);
        const char *line = ls_arena_format(arena, "%.*s", (int)strcspn(start, "\n"), start);
        const char *name = ls_glob_matches("-- *.lua", line) ? line + strlen("-- ") : "example.lua";
        const char *text = ls_arena_format(arena, "%.*s", (int)(end - start), start);
        count +=
            run_example(page, write_text(arena, folder, name, text), passing ? "pass" : "fail");
    }
    remove_folder(folder);
    return count;
}

START_TEST(every_example_runs) {
    ls_arena arena = {0};
    glob_t pages;
    ck_assert_int_eq(glob(source_path(&arena, "{.,docs}/*.md"), GLOB_BRACE, NULL, &pages), 0);
    int count = 0;
    for (size_t i = 0; i < pages.gl_pathc; i++)
        count += run_page(pages.gl_pathv[i], &arena);
    ck_assert_int_gt(count, 0);
    globfree(&pages);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_example_runs);
}

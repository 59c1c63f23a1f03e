/* Runs the case files in this folder, whose cases must end as their names say: "pass: anything", or
 * "fail: TEXT", "mistake: TEXT", "unsupported: TEXT" or "error: TEXT" with TEXT in the message. A
 * failure or mistake must point at a line that ends with "-- here". Tags change the backend. */
#include "harness/lua/tests/support.h"
#include "reference/base/glob.h"

#include <stdlib.h>
#include <string.h>

static ls_trace *refuse_run(ls_backend *backend, const ls_job *job, ls_error *error) {
    (void)backend, (void)job;
    ls_error_set(error, LS_UNSUPPORTED, "no such feature");
    return NULL;
}

static ls_trace *break_run(ls_backend *backend, const ls_job *job, ls_error *error) {
    (void)backend, (void)job;
    ls_error_set(error, LS_FAILED, "the device fell over");
    return NULL;
}

static void apply_tag(ls_backend *backend, const char *tag) {
    static const char *const unrepeatable[] = {"tanh", NULL};
    if (strcmp(tag, "refusing") == 0)
        backend->inspect = NULL, backend->run = refuse_run;
    else if (strcmp(tag, "broken") == 0)
        backend->inspect = NULL, backend->run = break_run;
    else if (strcmp(tag, "framework") == 0)
        backend->inspect = NULL, backend->device = NULL;
    else if (strcmp(tag, "unrepeatable tanh") == 0)
        backend->liberties.unrepeatable = unrepeatable;
    else if (strcmp(tag, "slow") != 0)
        ck_abort_msg("unknown tag %s", tag);
}

static bool is_marked(const char *source, const char *path, const char *text) {
    const char *number = ls_after_prefix(source, path);
    if (!number || *number != ':')
        return false;
    for (long line = strtol(number + 1, NULL, 10); line > 1; line--)
        text = strchr(text, '\n') + 1;
    return ls_after_prefix(strchr(text, '\n') - strlen("-- here"), "-- here");
}

static bool ends_as_named(const char *name, const json_t *result, const char *path,
                          const char *text) {
    const bool mistake = json_is_true(json_object_get(result, "mistake"));
    const char *status = mistake ? "mistake" : text_at(result, "status");
    const char *rest = ls_after_prefix(name, status), *message = message_of(result);
    if (!rest || strcmp(status, "pass") == 0)
        return rest;
    const json_t *failure = json_object_get(result, "failure");
    const char *source = text_at(failure, "case_source");
    return strstr(message, rest + strlen(": ")) && (!failure || is_marked(source, path, text)) &&
           (!mistake || ls_after_prefix(message, source));
}

static const char *const files[] = {"assertions", "awkward",  "endings", "features", "fp8",
                                    "jobs",       "mistakes", "ops",     "sandbox"};

START_TEST(cases_end_as_their_names_say) {
    ls_arena arena = {0};
    const char *path =
        source_path(&arena, ls_arena_format(&arena, "harness/lua/tests/%s.lua", files[_i]));
    const char *text = read_text(&arena, path);
    ls_case_file *file = load(path);
    json_t *cases = ls_list_cases(file), *entry = NULL;
    size_t index = 0;
    int wrong = 0;
    json_array_foreach(cases, index, entry) {
        ls_backend *backend = open_cpu();
        const char *tag = json_string_value(json_array_get(json_object_get(entry, "tags"), 0));
        const ls_backend original = *backend;
        if (tag)
            apply_tag(backend, tag);
        json_t *result = run_case(file, (int)index, backend, 7);
        if (!ends_as_named(text_at(entry, "name"), result, path, text)) {
            fprintf(stderr, "%s: %s\n  ended as %s at %s: %s\n", text_at(entry, "source"),
                    text_at(entry, "id"), text_at(result, "status"),
                    text_at(json_object_get(result, "failure"), "case_source"), message_of(result));
            wrong++;
        }
        json_decref(result);
        *backend = original;
        backend->close(backend);
    }
    ck_assert_uint_gt(index, 0);
    ck_assert_int_eq(wrong, 0);
    json_decref(cases);
    ls_close_case_file(file);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, cases_end_as_their_names_say, 0, LS_LENGTH(files));
}

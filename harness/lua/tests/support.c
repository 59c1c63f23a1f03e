#include "harness/lua/tests/support.h"

#include <ftw.h>
#include <stdlib.h>

const char *source_path(ls_arena *arena, const char *path) {
    const char *root = getenv("LOCKSTEP_SOURCE");
    ck_assert_msg(root, "LOCKSTEP_SOURCE is not set");
    return ls_arena_format(arena, "%s/%s", root, path);
}

const char *read_text(ls_arena *arena, const char *path) {
    enum { LONGEST = 1 << 20 };
    FILE *file = fopen(path, "rbe");
    ck_assert_msg(file, "cannot open %s", path);
    char *text = LS_NEW(arena, char, LONGEST + 1);
    ck_assert_uint_lt(fread(text, 1, LONGEST, file), LONGEST);
    fclose(file);
    return text;
}

const char *new_folder(ls_arena *arena) {
    const char *temporary = getenv("TMPDIR");
    char *folder =
        ls_arena_format(arena, "%s/lockstep cases é.XXXXXX", temporary ? temporary : "/tmp");
    ck_assert_ptr_nonnull(mkdtemp(folder));
    return folder;
}

const char *write_text(ls_arena *arena, const char *folder, const char *name, const char *text) {
    const char *path = ls_arena_format(arena, "%s/%s", folder, name);
    FILE *file = fopen(path, "wbe");
    ck_assert_msg(file, "cannot write %s", path);
    fputs(text, file);
    ck_assert_int_eq(fclose(file), 0);
    return path;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

void remove_folder(const char *folder) {
    ck_assert_int_eq(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

ls_backend *open_cpu(void) {
    ls_error error;
    ls_backend *backend =
        ls_open_backend(&(ls_backend_config){.name = "cpu", .timeout_seconds = 300}, &error);
    ck_assert_ok(backend, error);
    return backend;
}

ls_case_file *try_to_load(const char *path, ls_error *error) {
    ls_arena arena = {0};
    ls_case_file *file = ls_load_case_file(path, "label", source_path(&arena, "cases"), error);
    ls_arena_free(&arena);
    return file;
}

ls_case_file *load(const char *path) {
    ls_error error;
    ls_case_file *file = try_to_load(path, &error);
    ck_assert_ok(file, error);
    return file;
}

json_t *run_case(ls_case_file *file, int index, ls_backend *backend, uint64_t seed) {
    json_t *result = ls_run_case(file, index, &(ls_case_context){.backend = backend, .seed = seed});
    ck_assert_ptr_nonnull(result);
    return result;
}

const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

const char *message_of(const json_t *result) {
    const json_t *failure = json_object_get(result, "failure");
    return failure ? text_at(failure, "message") : text_at(result, "reason");
}

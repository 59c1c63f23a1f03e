/* What the tests of the case language share. */
#ifndef LS_LUA_TESTS_SUPPORT_H
#define LS_LUA_TESTS_SUPPORT_H

#include "harness/lua/case_file.h"
#include "reference/base/tests/suite.h"

/* A path under the root of the source tree. */
const char *source_path(ls_arena *arena, const char *path);
const char *read_text(ls_arena *arena, const char *path);
const char *new_folder(ls_arena *arena);
/* Returns the file's path. */
const char *write_text(ls_arena *arena, const char *folder, const char *name, const char *text);
void remove_folder(const char *folder);

ls_backend *open_cpu(void);
/* With the label "label". */
ls_case_file *try_to_load(const char *path, ls_error *error);
ls_case_file *load(const char *path);
json_t *run_case(ls_case_file *file, int index, ls_backend *backend, uint64_t seed);
/* "" when the key is absent or holds no string. */
const char *text_at(const json_t *object, const char *key);
/* The reason, or the failure's message. */
const char *message_of(const json_t *result);

#endif

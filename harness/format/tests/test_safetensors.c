#include "harness/format/safetensors.h"
#include "reference/base/tests/suite.h"

#include <stdlib.h>
#include <unistd.h>

static ls_buffer file_of(ls_arena *arena, const char *header, const void *data, size_t size) {
    const uint64_t length = strlen(header);
    char *bytes = LS_NEW(arena, char, 8 + length + size);
    memcpy(bytes, &length, 8);
    memcpy(bytes + 8, header, length); // NOLINT(bugprone-not-null-terminated-result)
    memcpy(bytes + 8 + length, data, size);
    return (ls_buffer){bytes, 8 + length + size};
}

static ls_archive every_type(ls_arena *arena) {
    static const ls_property metadata[] = {{"note", "\"quoted\"\n"}};
    const ls_type types[] = {{LS_F64, 0},          {LS_F32, 2, {2, 3}}, {LS_F16, 1, {3}},
                             {LS_BF16, 2, {0, 4}}, {LS_I64, 1, {2}},    {LS_U8, 1, {5}}};
    ls_archive archive = {.metadata = metadata, .n_metadata = 1};
    ls_error error;
    for (int i = 0; i < LS_LENGTH(types); i++) {
        ls_tensor tensor;
        ck_assert_ok(ls_tensor_new(&tensor, &types[i], arena, &error), error);
        for (int64_t at = 0; at < ls_elements(&types[i]); at++)
            ls_tensor_set(&tensor, at, types[i].dtype == LS_U8 ? (double)(at % 2) : (double)at - 1);
        const char *name = ls_arena_format(arena, "größe/%d", i);
        ck_assert_ok(ls_archive_add(&archive, name, &tensor, arena, &error), error);
    }
    return archive;
}

static void assert_same(const ls_archive *got, const ls_archive *want) {
    ck_assert_int_eq(got->count, want->count);
    ck_assert_str_eq(ls_archive_metadata(got, "note"), "\"quoted\"\n");
    for (int i = 0; i < want->count; i++) {
        const ls_tensor *tensor = ls_archive_find(got, want->items[i].name);
        ck_assert(tensor && ls_same_type(&tensor->type, &want->items[i].tensor.type));
        ck_assert_int_eq(ls_first_difference(tensor, &want->items[i].tensor), -1);
    }
}

START_TEST(every_type_survives_memory_and_a_file) {
    ls_arena arena = {0};
    ls_error error;
    ls_archive archive = every_type(&arena), back;
    ls_buffer bytes;
    ck_assert_ok(ls_safetensors_encode(&archive, &bytes, &arena, &error), error);
    ck_assert_ok(ls_safetensors_decode(bytes, &back, &arena, &error), error);
    assert_same(&back, &archive);
    for (size_t size = 0; size < bytes.size; size++)
        ck_assert(!ls_safetensors_decode((ls_buffer){bytes.data, size}, &back, &arena, &error));

    char path[] = "/tmp/lockstep-test-XXXXXX";
    close(mkstemp(path));
    ck_assert_ok(ls_safetensors_write(path, &archive, &error), error);
    ck_assert_ok(ls_safetensors_read(path, &back, &arena, &error), error);
    assert_same(&back, &archive);
    ls_tensor one;
    ck_assert_ok(ls_safetensors_read_one(path, "größe/2", &one, &arena, &error), error);
    ck_assert_double_eq(ls_tensor_get(&one, 2), 1);
    ck_assert(!ls_safetensors_read_one(path, "w", &one, &arena, &error));
    ck_assert_ptr_nonnull(strstr(error.message, "no tensor 'w'"));
    unlink(path);
    ck_assert(!ls_safetensors_read(path, &back, &arena, &error));
    ck_assert(!ls_safetensors_read("/tmp", &back, &arena, &error));
    ck_assert_str_eq(error.message, "/tmp: not a regular file");
    ls_arena_free(&arena);
}
END_TEST

static const struct {
    const char *dtype;
    size_t size;
    int64_t first; /* from the bytes fe ff ff ff */
} integers[] = {{"I8", 1, -2},  {"U8", 1, 254},         {"I16", 2, -2}, {"U16", 2, 65534},
                {"I32", 4, -2}, {"U32", 4, 4294967294}, {"BOOL", 1, 1}};

START_TEST(narrow_integers_are_widened) {
    ls_arena arena = {0};
    ls_error error;
    const size_t size = integers[_i].size;
    unsigned char data[8] = {0xfe};
    memset(data + 1, 0xff, size - 1);
    data[size] = 1;
    const char *header = ls_arena_format(
        &arena, "{\"x\": {\"dtype\": \"%s\", \"shape\": [2], \"data_offsets\": [0, %zu]}}  ",
        integers[_i].dtype, 2 * size);
    ls_archive archive;
    ck_assert_ok(
        ls_safetensors_decode(file_of(&arena, header, data, 2 * size), &archive, &arena, &error),
        error);
    ck_assert_double_eq(ls_tensor_get(&archive.items[0].tensor, 0), (double)integers[_i].first);
    ck_assert_double_eq(ls_tensor_get(&archive.items[0].tensor, 1), 1);
    ls_arena_free(&arena);
}
END_TEST

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "\"" name "\": {\"dtype\": \"" dtype "\", \"shape\": " shape ", \"data_offsets\": " offsets "}"

/* Each is followed by 8 bytes of ff. */
static const struct {
    const char *header, *complaint;
} malformed[] = {
    {"[]", "not a JSON object"},
    {"{" ENTRY("a", "F32", "[1]", "[0, 4]") "," ENTRY("a", "F32", "[1]", "[4, 8]") "}",
     "duplicate"},
    {"{" ENTRY("a", "F32", "[2]", "[0, 8]") "," ENTRY("b", "F32", "[1]", "[4, 8]") "}", "overlaps"},
    {"{" ENTRY("a", "F32", "[1]", "[4, 8]") "}", "gap"},
    {"{" ENTRY("a", "F32", "[1]", "[0, 4]") "}", "describes 4 bytes"},
    {"{" ENTRY("a", "F32", "[4]", "[-8, 8]") "}", "overlaps"},
    {"{" ENTRY("a", "F32", "[2]", "[8, 0]") "}", "data_offsets"},
    {"{" ENTRY("a", "F32", "[3]", "[0, 8]") "}", "needs 12 bytes"},
    {"{" ENTRY("a", "F32", "[2.0]", "[0, 8]") "}", "not an integer"},
    {"{" ENTRY("a", "F32", "[-2, -1]", "[0, 8]") "}", "tensor 'a'"},
    {"{" ENTRY("a", "F32", "[2, 4294967296, 4294967296]", "[0, 8]") "}", "limit"},
    {"{" ENTRY("a", "F32", "[1, 1, 1, 1, 1, 1, 1, 1, 2]", "[0, 8]") "}", "at most 8"},
    {"{" ENTRY("a", "F8_E8M0", "[8]", "[0, 8]") "}", "F8_E8M0"},
    {"{" ENTRY("a", "U64", "[1]", "[0, 8]") "}", "does not fit"},
    {"{\"__metadata__\": {\"k\": 1}}", "not a string"},
};

START_TEST(a_malformed_file_is_refused_with_its_cause) {
    ls_arena arena = {0};
    ls_error error;
    ls_archive archive;
    const int64_t data = -1;
    ck_assert(!ls_safetensors_decode(file_of(&arena, malformed[_i].header, &data, 8), &archive,
                                     &arena, &error));
    ck_assert_int_eq(error.status, LS_INVALID);
    ck_assert_msg(strstr(error.message, malformed[_i].complaint), "%s", error.message);
    ls_arena_free(&arena);
}
END_TEST

START_TEST(names_that_would_not_come_back_are_refused) {
    const char *names[] = {"größe/0", "__metadata__", "\xff"};
    ls_arena arena = {0};
    ls_error error;
    ls_archive archive = every_type(&arena);
    archive.items[1].name = names[_i];
    ck_assert(!ls_safetensors_encode(&archive, &(ls_buffer){0}, &arena, &error));
    ck_assert_int_eq(error.status, LS_INVALID);
    ls_arena_free(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_type_survives_memory_and_a_file);
    tcase_add_loop_test(tests, narrow_integers_are_widened, 0, LS_LENGTH(integers));
    tcase_add_loop_test(tests, a_malformed_file_is_refused_with_its_cause, 0, LS_LENGTH(malformed));
    tcase_add_loop_test(tests, names_that_would_not_come_back_are_refused, 0, 3);
}

#include "harness/format/members.h"

#include <limits.h>
#include <string.h>

_Static_assert(sizeof(ls_dtype) == sizeof(int), "choices are read and written as ints");

json_t *ls_names_json(const ls_names *names) {
    json_t *list = json_array();
    for (int i = 0; i < names->count; i++)
        list = ls_json_plus(list, ls_json_text(names->items[i]));
    return list;
}

json_t *ls_type_json(const ls_type *type) {
    return json_pack("{s:s, s:o}", "dtype", ls_dtype_names[type->dtype], "shape",
                     ls_json_integers(type->shape, type->ndim));
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tables nest, whatever the input */
static json_t *member_json(const ls_member *member, const void *at) {
    switch (member->kind) {
    case LS_MEMBER_BOOL:
        return json_boolean(*(const bool *)at);
    case LS_MEMBER_INT:
        return json_integer(*(const int *)at);
    case LS_MEMBER_INT64:
        return json_integer(*(const int64_t *)at);
    case LS_MEMBER_DOUBLE:
        return ls_json_number(*(const double *)at);
    case LS_MEMBER_TEXT:
        return ls_json_text(*(const char *const *)at ? *(const char *const *)at : "");
    case LS_MEMBER_CHOICE:
        return json_string(member->choices[*(const int *)at]);
    case LS_MEMBER_NAMES:
        return ls_names_json(at);
    case LS_MEMBER_TYPE:
        return ls_type_json(at);
    case LS_MEMBER_RECORD:
        return ls_record_json(member->members, at);
    }
    return NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
json_t *ls_record_json(const ls_member *members, const void *record) {
    json_t *json = json_object();
    for (const ls_member *member = members; member->key; member++)
        json = ls_json_with(json, member->key,
                            member_json(member, (const char *)record + member->offset));
    return json;
}

static bool read_text(const json_t *json, const char **text, ls_arena *arena, ls_error *error) {
    if (!json_is_string(json))
        return ls_fail(error, LS_INVALID, "expected a string");
    *text = ls_arena_format(arena, "%s", json_string_value(json));
    return *text || ls_out_of_memory(error);
}

static bool read_choice(const json_t *json, const char *const *choices, int *choice,
                        ls_error *error) {
    const char *text = json_string_value(json);
    if (!text)
        return ls_fail(error, LS_INVALID, "expected a string, such as '%s'", choices[0]);
    for (int i = 0; choices[i]; i++) {
        if (strcmp(choices[i], text) == 0) {
            *choice = i;
            return true;
        }
    }
    return ls_fail(error, LS_INVALID, "unknown value '%s'", text);
}

bool ls_names_from_json(const json_t *json, ls_names *names, ls_arena *arena, ls_error *error) {
    if (!json_is_array(json))
        return ls_fail(error, LS_INVALID, "expected a list of strings");
    names->count = (int)json_array_size(json);
    names->items = LS_NEW(arena, const char *, names->count);
    if (!names->items)
        return ls_out_of_memory(error);
    for (int i = 0; i < names->count; i++)
        if (!read_text(json_array_get(json, (size_t)i), &names->items[i], arena, error))
            return false;
    return true;
}

static bool read_type(const json_t *json, ls_type *type, ls_error *error) {
    int dtype = 0;
    if (!read_choice(json_object_get(json, "dtype"), ls_dtype_names, &dtype, error))
        return ls_fail_within(error, "dtype");
    *type = (ls_type){.dtype = (ls_dtype)dtype};
    return ls_json_to_shape(json_object_get(json, "shape"), type, error);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool read_member(const json_t *json, const ls_member *member, void *at, ls_arena *arena,
                        ls_error *error) {
    const json_int_t integer = json_integer_value(json);
    switch (member->kind) {
    case LS_MEMBER_BOOL:
        *(bool *)at = json_is_true(json);
        return json_is_boolean(json) || ls_fail(error, LS_INVALID, "expected true or false");
    case LS_MEMBER_INT:
        if (!json_is_integer(json) || integer < INT_MIN || integer > INT_MAX)
            return ls_fail(error, LS_INVALID, "expected a 32-bit integer");
        *(int *)at = (int)integer;
        return true;
    case LS_MEMBER_INT64:
        *(int64_t *)at = integer;
        return json_is_integer(json) || ls_fail(error, LS_INVALID, "expected an integer");
    case LS_MEMBER_DOUBLE:
        return ls_json_to_number(json, at) || ls_fail(error, LS_INVALID, "expected a number");
    case LS_MEMBER_TEXT:
        return read_text(json, at, arena, error);
    case LS_MEMBER_CHOICE:
        return read_choice(json, member->choices, at, error);
    case LS_MEMBER_NAMES:
        return ls_names_from_json(json, at, arena, error);
    case LS_MEMBER_TYPE:
        return read_type(json, at, error);
    case LS_MEMBER_RECORD:
        return ls_record_from_json(json, member->members, at, arena, error);
    }
    return false;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
bool ls_record_from_json(const json_t *json, const ls_member *members, void *record,
                         ls_arena *arena, ls_error *error) {
    if (!json_is_object(json))
        return ls_fail(error, LS_INVALID, "expected an object");
    for (const ls_member *member = members; member->key; member++) {
        const json_t *value = json_object_get(json, member->key);
        if (value && !read_member(value, member, (char *)record + member->offset, arena, error))
            return ls_fail_within(error, "%s", member->key);
    }
    return true;
}

bool ls_check_format(const json_t *json, const char *format, int version, ls_error *error) {
    const char *found = json_string_value(json_object_get(json, "format"));
    if (!found || strcmp(found, format) != 0)
        return ls_fail(error, LS_INVALID, "its \"format\" is not \"%s\"", format);
    const json_int_t found_version = json_integer_value(json_object_get(json, "version"));
    if (found_version != version)
        return ls_fail(error, LS_INVALID, "it is version %lld of %s, but lockstep reads version %d",
                       found_version, format, version);
    return true;
}

/* Writer and reader recurse as deep as the tables nest, whatever the input. */
#include "harness/format/members.h"

#include <limits.h>
#include <string.h>

_Static_assert(sizeof(ls_dtype) == sizeof(int), "choices are read and written as ints");

static const ls_member names_member = LS_LIST_MEMBER(ls_names, items, count, TEXT);

static json_t *value_json(const ls_member *member, const void *at) {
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

static json_t *member_json(const ls_member *member, const char *record) {
    if (!member->item_size)
        return value_json(member, record + member->offset);
    const char *items;
    memcpy((void *)&items, record + member->offset, sizeof items);
    if (!items && member->may_be_null)
        return json_null();
    json_t *list = json_array();
    for (int i = 0; i < *(const int *)(record + member->count_offset); i++)
        list = ls_json_plus(list, value_json(member, items + i * member->item_size));
    return list;
}

json_t *ls_record_json(const ls_member *members, const void *record) {
    json_t *json = json_object();
    for (const ls_member *member = members; member->key; member++)
        json = ls_json_with(json, member->key, member_json(member, record));
    return json;
}

json_t *ls_names_json(const ls_names *names) {
    return member_json(&names_member, (const char *)names);
}

json_t *ls_type_json(const ls_type *type) {
    return json_pack("{s:s, s:o}", "dtype", ls_dtype_name(type->dtype), "shape",
                     ls_json_integers(type->shape, type->ndim));
}

typedef struct {
    ls_arena *arena;
    ls_error *error;
    bool strict;
} reader;

static bool read_record(const reader *in, const json_t *json, const ls_member *members,
                        char *record);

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

static bool read_type(const json_t *json, ls_type *type, ls_error *error) {
    int dtype = 0;
    if (!read_choice(json_object_get(json, "dtype"), ls_dtype_names, &dtype, error))
        return ls_fail_within(error, "dtype");
    *type = (ls_type){.dtype = (ls_dtype)dtype};
    return ls_json_to_shape(json_object_get(json, "shape"), type, error);
}

static bool read_value(const reader *in, const json_t *json, const ls_member *member, void *at) {
    ls_error *error = in->error;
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
        if (!json_is_string(json))
            return ls_fail(error, LS_INVALID, "expected a string");
        *(const char **)at = ls_arena_format(in->arena, "%s", json_string_value(json));
        return *(const char **)at || ls_out_of_memory(error);
    case LS_MEMBER_CHOICE:
        return read_choice(json, member->choices, at, error);
    case LS_MEMBER_NAMES:
        return ls_names_from_json(json, at, in->arena, error);
    case LS_MEMBER_TYPE:
        return read_type(json, at, error);
    case LS_MEMBER_RECORD:
        return read_record(in, json, member->members, at);
    }
    return false;
}

static bool read_member(const reader *in, const json_t *json, const ls_member *member,
                        char *record) {
    if (!member->item_size)
        return read_value(in, json, member, record + member->offset);
    if (member->may_be_null && json_is_null(json))
        return true;
    if (!json_is_array(json))
        return ls_fail(in->error, LS_INVALID, "expected a list");
    int *count = (int *)(record + member->count_offset);
    if (member->may_be_null && (size_t)*count != json_array_size(json))
        return ls_fail(in->error, LS_INVALID, "expected a list of %d", *count);
    char *items = ls_arena_alloc(in->arena, json_array_size(json), member->item_size);
    if (!items)
        return ls_out_of_memory(in->error);
    memcpy(record + member->offset, (void *)&items, sizeof items);
    *count = (int)json_array_size(json);
    for (int i = 0; i < *count; i++, items += member->item_size) {
        if (member->blank)
            memcpy(items, member->blank, member->item_size);
        if (!read_value(in, json_array_get(json, (size_t)i), member, items))
            return ls_fail_within(in->error, "item %d", i);
    }
    return true;
}

static bool read_record(const reader *in, const json_t *json, const ls_member *members,
                        char *record) {
    if (!json_is_object(json))
        return ls_fail(in->error, LS_INVALID, "expected an object");
    LS_EACH_MEMBER(key, value, in->strict ? json : NULL) {
        const ls_member *member = members;
        while (member->key && strcmp(member->key, key) != 0)
            member++;
        if (!member->key)
            return ls_fail(in->error, LS_INVALID, "unknown key '%s'", key);
    }
    for (const ls_member *member = members; member->key; member++) {
        const json_t *value = json_object_get(json, member->key);
        if (value && !read_member(in, value, member, record))
            return ls_fail_within(in->error, "%s", member->key);
    }
    return true;
}

bool ls_names_from_json(const json_t *json, ls_names *names, ls_arena *arena, ls_error *error) {
    return read_member(&(reader){arena, error}, json, &names_member, (char *)names);
}

bool ls_record_from_json(const json_t *json, const ls_member *members, void *record,
                         ls_arena *arena, ls_error *error) {
    return read_record(&(reader){arena, error}, json, members, record);
}

bool ls_record_from_json_strictly(const json_t *json, const ls_member *members, void *record,
                                  ls_arena *arena, ls_error *error) {
    return read_record(&(reader){arena, error, .strict = true}, json, members, record);
}

bool ls_check_format(const json_t *json, const char *format, int version, ls_error *error) {
    if (strcmp(ls_text_at(json, "format"), format) != 0)
        return ls_fail(error, LS_INVALID, "its \"format\" is not \"%s\"", format);
    const json_int_t found_version = ls_integer_at(json, "version");
    if (found_version != version)
        return ls_fail(error, LS_INVALID, "it is version %lld of %s, but lockstep reads version %d",
                       found_version, format, version);
    return true;
}

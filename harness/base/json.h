/* Building and reading JSON, and values for data that JSON itself cannot hold. */
#ifndef LS_BASE_JSON_H
#define LS_BASE_JSON_H

#include "reference/graph/tensor.h"

#include <jansson.h>
#include <stdbool.h>

/* The length of the valid UTF-8 sequence at the start of `bytes`, which encodes `point`; or 0. NUL
 * does not count, since readers of JSON commonly refuse it. */
size_t ls_utf8_decode(const char *bytes, size_t available, unsigned long *point);

/* A string from any bytes: each one that is not part of valid UTF-8 becomes the text \xNN. */
json_t *ls_json_text(const char *bytes);
json_t *ls_json_text_n(const char *bytes, size_t length);
/* A number, or the string "nan", "inf" or "-inf". */
json_t *ls_json_number(double x);
/* Reads what ls_json_number wrote. False for anything else. */
bool ls_json_to_number(const json_t *json, double *x);

json_t *ls_json_integers(const int64_t *integers, int count);
/* Reads a list of lengths into type->ndim and type->shape, within ls_check_type's limits. */
bool ls_json_to_shape(const json_t *json, ls_type *type, ls_error *error);

/* These take over `json` and `value`, either of which may be NULL, and return `json` with the value
 * added, or NULL. So a document can be built in a chain and checked once. */
json_t *ls_json_with(json_t *json, const char *key, json_t *value);
json_t *ls_json_merged(json_t *json, json_t *value); /* with all of its members */
json_t *ls_json_plus(json_t *list, json_t *value);

/* These take NULL, or a value of the wrong type, as absent: "", false or 0. */
const char *ls_text_at(const json_t *object, const char *key);
bool ls_flag_at(const json_t *object, const char *key);
json_int_t ls_integer_at(const json_t *object, const char *key);
bool ls_array_holds(const json_t *array, const json_t *value);
/* json_copy, but NULL when memory runs out, where that one would drop keys. */
json_t *ls_copy_object(const json_t *object);

/* Loops that declare their variables. A value of another type, or NULL, counts as empty. An
 * item's index is NAME_at. The inner loop runs once; a break leaves NAME_open set, and ends both.
 */
#define LS_EACH_JSON(name, count, item)                                                            \
    for (size_t name##_at = 0, name##_open = 0; !name##_open && name##_at < (count); name##_at++)  \
        for (json_t *name = (name##_open = 1, (json_t *)(item)); name##_open; name##_open = 0)
#define LS_EACH_ITEM(item, list)                                                                   \
    LS_EACH_JSON(item, json_array_size(list), json_array_get(list, item##_at))
#define LS_EACH_AT(item, object, key) LS_EACH_ITEM(item, json_object_get(object, key))
#define LS_EACH_MEMBER(key, value, object)                                                         \
    for (const char *key = json_object_iter_key(json_object_iter((json_t *)(object))),             \
                    *key##_open = NULL;                                                            \
         key && !key##_open; key = ls_key_after(object, key))                                      \
        for (json_t *value = json_object_get(object, key##_open = key); key##_open;                \
             key##_open = NULL, (void)value)
const char *ls_key_after(const json_t *object, const char *key);

#endif

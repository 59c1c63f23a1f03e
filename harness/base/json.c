#include "harness/base/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t ls_utf8_decode(const char *bytes, size_t available, unsigned long *point) {
    const unsigned char *text = (const unsigned char *)bytes;
    static const unsigned long smallest[] = {0, 1, 0x80, 0x800, 0x10000};
    const unsigned lead = text[0];
    const size_t length = lead < 0x80 ? 1 : lead < 0xc0 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (length == 0 || length > available || lead > 0xf4)
        return 0;
    unsigned long code = length == 1 ? lead : lead & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    *point = code;
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

json_t *ls_json_text_n(const char *bytes, size_t length) {
    ls_auto_free char *text = malloc(4 * length + 1);
    if (!text)
        return NULL;
    size_t used = 0;
    for (size_t at = 0; at < length;) {
        unsigned long point = 0;
        const size_t valid = ls_utf8_decode(bytes + at, length - at, &point);
        if (valid)
            memcpy(text + used, bytes + at, valid);
        else
            snprintf(text + used, 5, "\\x%02x", (unsigned char)bytes[at]);
        used += valid ? valid : 4;
        at += valid ? valid : 1;
    }
    return json_stringn(text, used);
}

json_t *ls_json_text(const char *bytes) {
    return ls_json_text_n(bytes, strlen(bytes));
}

json_t *ls_json_number(double x) {
    if (isfinite(x))
        return json_real(x);
    return json_string(isnan(x) ? "nan" : x > 0 ? "inf" : "-inf");
}

bool ls_json_to_number(const json_t *json, double *x) {
    if (json_is_number(json)) {
        *x = json_number_value(json);
        return true;
    }
    const char *text = json_string_value(json);
    if (!text ||
        (strcmp(text, "nan") != 0 && strcmp(text, "inf") != 0 && strcmp(text, "-inf") != 0))
        return false;
    *x = strtod(text, NULL);
    return true;
}

json_t *ls_json_integers(const int64_t *integers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        list = ls_json_plus(list, json_integer(integers[i]));
    return list;
}

bool ls_json_to_shape(const json_t *json, ls_type *type, ls_error *error) {
    if (!json_is_array(json) || json_array_size(json) > LS_MAX_DIMS)
        return ls_fail(error, LS_INVALID, "a shape is a list of at most %d lengths", LS_MAX_DIMS);
    type->ndim = (int)json_array_size(json);
    for (int axis = 0; axis < type->ndim; axis++) {
        const json_t *length = json_array_get(json, (size_t)axis);
        if (!json_is_integer(length))
            return ls_fail(error, LS_INVALID, "the length of axis %d is not an integer", axis);
        type->shape[axis] = json_integer_value(length);
    }
    return ls_check_type(type, error);
}

json_t *ls_json_with(json_t *json, const char *key, json_t *value) {
    if (json_object_set_new(json, key, value) == 0)
        return json;
    json_decref(json);
    return NULL;
}

json_t *ls_json_merged(json_t *json, json_t *value) {
    if (json_object_update_new(json, value) == 0)
        return json;
    json_decref(json);
    return NULL;
}

json_t *ls_json_plus(json_t *list, json_t *value) {
    if (json_array_append_new(list, value) == 0)
        return list;
    json_decref(list);
    return NULL;
}

const char *ls_text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool ls_flag_at(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

json_int_t ls_integer_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

const char *ls_key_after(const json_t *object, const char *key) {
    return json_object_iter_key(
        json_object_iter_next((json_t *)object, json_object_key_to_iter(key)));
}

bool ls_array_holds(const json_t *array, const json_t *value) {
    LS_EACH_ITEM(item, array)
        if (json_equal(value, item))
            return true;
    return false;
}

json_t *ls_copy_object(const json_t *object) {
    return ls_json_merged(json_object(), json_incref((json_t *)object));
}

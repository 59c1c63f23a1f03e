/* Checks values against results/report.schema.json, which is built in, so that the reader and the
 * published schema cannot drift apart. Only the keywords that the schema uses are known. */
#include "harness/base/json.h"
#include "harness/report/record.h"

#include <string.h>

extern const char ls_report_schema[];

/* The way from the root to a value: a key or, without one, an index. */
typedef struct place {
    const struct place *parent;
    const char *key;
    size_t index;
} place;

typedef struct {
    const json_t *definitions;
    ls_error *error;
} checker;

static void describe(const place *at, char *text, size_t size) {
    if (!at)
        return;
    describe(at->parent, text, size);
    const size_t used = strlen(text);
    if (at->key)
        snprintf(text + used, size - used, "%s%s", used ? "." : "", at->key);
    else
        snprintf(text + used, size - used, "[%zu]", at->index);
}

static bool refuse(const checker *in, const place *at, const char *problem, const json_t *detail) {
    char where[512] = "";
    describe(at, where, sizeof where);
    ls_auto_free char *text = detail ? json_dumps(detail, JSON_ENCODE_ANY) : NULL;
    ls_error_set(in->error, LS_INVALID, "%s %s%s", at ? where : "the record", problem,
                 text ? text : "");
    return false;
}

static bool has_type(const json_t *value, const json_t *types) {
    static const char *const names[] = {
        [JSON_OBJECT] = "object",   [JSON_ARRAY] = "array", [JSON_STRING] = "string",
        [JSON_INTEGER] = "integer", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
        [JSON_FALSE] = "boolean",   [JSON_NULL] = "null",
    };
    LS_EACH_ITEM(choice, types)
        if (has_type(value, choice))
            return true;
    const char *type = json_string_value(types);
    return type && (strcmp(type, names[json_typeof(value)]) == 0 ||
                    (json_is_integer(value) && strcmp(type, "number") == 0));
}

static bool check(const checker *in, const json_t *value, const json_t *schema, const place *at);

static bool check_members(const checker *in, const json_t *object, const json_t *schema,
                          const place *at) {
    LS_EACH_AT(name, schema, "required")
        if (!json_object_get(object, json_string_value(name)))
            return refuse(in, at, "lacks the key ", name);
    LS_EACH_MEMBER(key, member, object) {
        const json_t *rule = json_object_get(json_object_get(schema, "properties"), key);
        if (!rule)
            rule = json_object_get(schema, "additionalProperties");
        if (rule && !check(in, member, rule, &(place){at, key, 0}))
            return false;
    }
    return true;
}

static bool check(const checker *in, const json_t *value, const json_t *schema, const place *at) {
    const char *name = strrchr(ls_text_at(schema, "$ref"), '/');
    if (name)
        schema = json_object_get(in->definitions, name + 1);
    const json_t *types = json_object_get(schema, "type");
    const json_t *choices = json_object_get(schema, "enum");
    const json_t *minimum = json_object_get(schema, "minimum");
    const json_t *items = json_object_get(schema, "items");
    double number = 0;
    if (types && !has_type(value, types))
        return refuse(in, at, "should have the type ", types);
    if (choices && !ls_array_holds(choices, value))
        return refuse(in, at, "should be one of ", choices);
    if (minimum && json_is_number(value) && json_number_value(value) < json_number_value(minimum))
        return refuse(in, at, "should be at least ", minimum);
    /* The schema's only pattern spells the numbers that JSON lacks. */
    if (json_object_get(schema, "pattern") && json_is_string(value) &&
        !ls_json_to_number(value, &number))
        return refuse(in, at, "should be a number, \"nan\", \"inf\" or \"-inf\"", NULL);
    for (size_t i = 0; items && i < json_array_size(value); i++)
        if (!check(in, json_array_get(value, i), items, &(place){at, NULL, i}))
            return false;
    return !json_is_object(value) || check_members(in, value, schema, at);
}

bool ls_check_definition(const json_t *json, const char *definition, ls_error *error) {
    json_auto_t *schema = json_loads(ls_report_schema, 0, NULL);
    if (!schema)
        return ls_out_of_memory(error);
    const checker in = {json_object_get(schema, "$defs"), error};
    return check(&in, json, definition ? json_object_get(in.definitions, definition) : schema,
                 NULL);
}

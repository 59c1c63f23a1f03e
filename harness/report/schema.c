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

typedef struct {
    const json_t *reference, *types, *choices, *minimum, *pattern, *items;
    const json_t *required, *properties, *others;
} rule;

/* A rule has two or three keywords, so to walk them is much faster than to look each one up. */
static rule read_rule(const checker *in, const json_t *schema) {
    rule found = {0};
    const struct {
        const char *keyword;
        const json_t **value;
    } keywords[] = {{"type", &found.types},
                    {"$ref", &found.reference},
                    {"enum", &found.choices},
                    {"minimum", &found.minimum},
                    {"pattern", &found.pattern},
                    {"items", &found.items},
                    {"required", &found.required},
                    {"properties", &found.properties},
                    {"additionalProperties", &found.others}};
    json_t *object = (json_t *)schema;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        for (int i = 0; i < LS_LENGTH(keywords); i++)
            if (*key == *keywords[i].keyword && strcmp(key, keywords[i].keyword) == 0)
                *keywords[i].value = json_object_iter_value(at);
    }
    const char *name = found.reference ? strrchr(json_string_value(found.reference), '/') : NULL;
    return name ? read_rule(in, json_object_get(in->definitions, name + 1)) : found;
}

static bool check_members(const checker *in, json_t *object, const rule *own, const place *at) {
    LS_EACH_ITEM(name, own->required)
        if (!json_object_get(object, json_string_value(name)))
            return refuse(in, at, "lacks the key ", name);
    for (void *next = json_object_iter(object); next; next = json_object_iter_next(object, next)) {
        const char *key = json_object_iter_key(next);
        const json_t *schema = json_object_get(own->properties, key);
        schema = schema ? schema : own->others;
        if (schema && !check(in, json_object_iter_value(next), schema, &(place){at, key, 0}))
            return false;
    }
    return true;
}

static bool check(const checker *in, const json_t *value, const json_t *schema, const place *at) {
    const rule own = read_rule(in, schema);
    double number = 0;
    if (own.types && !has_type(value, own.types))
        return refuse(in, at, "should have the type ", own.types);
    if (own.choices && !ls_array_holds(own.choices, value))
        return refuse(in, at, "should be one of ", own.choices);
    if (own.minimum && json_is_number(value) &&
        json_number_value(value) < json_number_value(own.minimum))
        return refuse(in, at, "should be at least ", own.minimum);
    /* The schema's only pattern spells the numbers that JSON lacks. */
    if (own.pattern && json_is_string(value) && !ls_json_to_number(value, &number))
        return refuse(in, at, "should be a number, \"nan\", \"inf\" or \"-inf\"", NULL);
    for (size_t i = 0; own.items && i < json_array_size(value); i++)
        if (!check(in, json_array_get(value, i), own.items, &(place){at, NULL, i}))
            return false;
    return !json_is_object(value) || check_members(in, (json_t *)value, &own, at);
}

bool ls_check_definition(const json_t *json, const char *definition, ls_error *error) {
    json_auto_t *schema = json_loads(ls_report_schema, 0, NULL);
    if (!schema)
        return ls_out_of_memory(error);
    const checker in = {json_object_get(schema, "$defs"), error};
    return check(&in, json, definition ? json_object_get(in.definitions, definition) : schema,
                 NULL);
}

#include "harness/watch/formula_file.h"

#include "harness/base/json.h"

#include <string.h>

static bool read_format(const json_t *json, const char *key, ls_format *format, ls_error *error) {
    const char *name = json_object_get(json, key) ? ls_text_at(json, key) : "f32";
    return ls_parse_format(name, format) || ls_fail(error, LS_INVALID, "no type '%s'", name);
}

static bool read_integers(const json_t *list, int64_t integers[LS_BALL_DIMS], ls_error *error) {
    if (json_array_size(list) > LS_BALL_DIMS)
        return ls_fail(error, LS_UNSUPPORTED, "it has more than %d axes", LS_BALL_DIMS);
    LS_EACH_ITEM(item, list) {
        if (!json_is_integer(item))
            return ls_fail(error, LS_INVALID, "a length or stride is not a whole number");
        integers[item_at] = json_integer_value(item);
    }
    return true;
}

static bool read_view(const json_t *json, ls_node *node, ls_error *error) {
    const json_t *shape = json_object_get(json, "shape"), *steps = json_object_get(json, "strides");
    node->view.shape.ndim = (int)json_array_size(shape);
    node->view.offset = ls_integer_at(json, "offset");
    node->has_strides = json_is_array(steps);
    if (node->has_strides && json_array_size(steps) != json_array_size(shape))
        return ls_fail(error, LS_INVALID, "its shape and strides differ in length");
    return read_integers(shape, node->view.shape.lengths, error) &&
           read_integers(steps, node->view.strides, error);
}

static bool read_values(const json_t *json, ls_node *node, ls_arena *arena, ls_error *error) {
    if (!json)
        return true;
    const size_t count = json_is_array(json) ? json_array_size(json) : 1;
    double *values = LS_NEW(arena, double, count);
    if (!values)
        return ls_out_of_memory(error);
    if ((int64_t)count != ls_count_elements(&node->view.shape))
        return ls_fail(error, LS_INVALID, "its %zu values do not fill its shape", count);
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(json) ? json_array_get(json, i) : json;
        values[i] = json_is_true(item);
        if (!json_is_boolean(item) && !ls_json_to_number(item, &values[i]))
            return ls_fail(error, LS_INVALID, "a value is not a number");
    }
    node->values = values;
    return true;
}

static bool read_join(const char *name, ls_join *join, ls_error *error) {
    static const char *const names[] = {"sum", "prod", "max", "min"};
    for (int i = 0; i < LS_LENGTH(names); i++) {
        *join = (ls_join)i;
        if (!*name || strcmp(name, names[i]) == 0)
            return true;
    }
    return ls_fail(error, LS_INVALID, "no join '%s'", name);
}

static int node_number(const json_t *json) {
    return json_is_integer(json) && json_integer_value(json) < INT32_MAX
               ? (int)json_integer_value(json)
               : -1;
}

static bool read_node(const json_t *json, const ls_archive *tensors, ls_node *node, ls_arena *arena,
                      ls_error *error) {
    const json_t *of = json_object_get(json, "of");
    const char *name = ls_text_at(json, "op"), *key = ls_text_at(json, "tensor");
    int *operands = LS_NEW(arena, int, json_array_size(of));
    if (!operands)
        return ls_out_of_memory(error);
    LS_EACH_ITEM(operand, of)
        operands[operand_at] = node_number(operand);
    *node = (ls_node){ls_find_primitive(name),
                      (int)json_array_size(of),
                      operands,
                      .wide = ls_flag_at(json, "wide"),
                      .unstable = ls_flag_at(json, "unstable"),
                      .tensor = *key ? ls_archive_find(tensors, key) : NULL,
                      .axis = ls_integer_at(json, "axis"),
                      .size = ls_integer_at(json, "size")};
    if (!node->primitive)
        return ls_fail(error, LS_INVALID, "no primitive '%s'", name);
    if (*key && !node->tensor)
        return ls_fail(error, LS_INVALID, "the file has no tensor '%s'", key);
    return read_format(json, "type", &node->format, error) && read_view(json, node, error) &&
           read_values(json_object_get(json, "value"), node, arena, error) &&
           read_join(ls_text_at(json, "join"), &node->join, error);
}

bool ls_read_lowering(const json_t *json, const ls_archive *tensors, ls_lowering *lowering,
                      ls_arena *arena, ls_error *error) {
    const json_t *listed = json_object_get(json, "nodes"), *said = json_object_get(json, "claims");
    ls_node *nodes = LS_NEW(arena, ls_node, json_array_size(listed));
    ls_claim *claims = LS_NEW(arena, ls_claim, json_array_size(said));
    ls_format *narrow = LS_NEW(arena, ls_format, 1);
    if (!nodes || !claims || !narrow)
        return ls_out_of_memory(error);
    LS_EACH_ITEM(node, listed)
        if (!read_node(node, tensors, &nodes[node_at], arena, error))
            return ls_fail_within(error, "node %zu", node_at);
    LS_EACH_ITEM(claim, said) {
        claims[claim_at] =
            (ls_claim){ls_text_at(claim, "name"), node_number(json_object_get(claim, "got")),
                       node_number(json_object_get(claim, "want")),
                       node_number(json_object_get(claim, "where")),
                       .is_statistic = ls_flag_at(claim, "statistic")};
        if (!read_format(claim, "type", &claims[claim_at].format, error))
            return ls_fail_within(error, "claim %zu", claim_at);
    }
    const bool narrows = *ls_text_at(json, "narrow");
    *lowering = (ls_lowering){nodes,
                              claims,
                              (int)json_array_size(listed),
                              (int)json_array_size(said),
                              narrows ? narrow : NULL,
                              ls_flag_at(json, "graph")};
    return !narrows || read_format(json, "narrow", narrow, error);
}

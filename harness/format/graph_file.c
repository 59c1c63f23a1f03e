#include "harness/format/graph_file.h"

#include "harness/format/members.h"
#include "reference/base/limits.h"
#include "reference/graph/op.h"

#include <stdlib.h>

static const ls_member site_members[] = {
    LS_MEMBER(ls_site, scope, TEXT),
    LS_MEMBER(ls_site, source, TEXT),
    LS_MEMBER(ls_site, phase, CHOICE, ls_phase_names),
    LS_MEMBER(ls_site, node, INT),
    LS_MEMBER(ls_site, custom, INT),
    {NULL},
};

static json_t *attrs_json(const ls_op *op) {
    json_t *json = json_object();
    for (int i = 0; i < LS_INT_ATTRS && op->def->ints[i]; i++)
        json = ls_json_with(json, op->def->ints[i], json_integer(op->args.attrs.ints[i]));
    for (int i = 0; i < LS_REAL_ATTRS && op->def->reals[i]; i++)
        json = ls_json_with(json, op->def->reals[i], ls_json_number(op->args.attrs.reals[i]));
    return json;
}

static json_t *value_json(const ls_value *value) {
    json_t *json = ls_type_json(&value->type);
    if (value->partial) {
        json_t *axes = json_array();
        for (ls_mesh_axis axis = 0; axis < LS_MESH_AXES; axis++)
            if (value->partial >> axis & 1)
                axes = ls_json_plus(axes, json_string(ls_axes[axis].name));
        json = ls_json_with(json, "summand_over", axes);
    }
    const ls_type global = ls_global_type(&value->type, &value->region);
    if (ls_same_shape(&global, &value->type))
        return json;
    json = ls_json_with(json, "global_shape", ls_json_integers(global.shape, global.ndim));
    return ls_json_with(json, "origin", ls_json_integers(value->region.origin, global.ndim));
}

/* `numbers` maps the ids of the values written so far to their numbers; `count` counts them. */
static json_t *op_json(const ls_op *op, int *numbers, int *count) {
    json_t *inputs = json_array(), *outputs = json_array();
    for (int i = 0; i < op->n_inputs; i++)
        inputs = ls_json_plus(inputs, json_integer(numbers[op->inputs[i]->id]));
    for (int i = 0; i < op->n_outputs; i++) {
        numbers[op->outputs[i]->id] = *count;
        json_t *id = json_integer((*count)++);
        outputs = ls_json_plus(outputs, ls_json_with(value_json(op->outputs[i]), "id", id));
    }
    json_t *json = ls_record_json(site_members, &op->site);
    json = ls_json_with(json, "stage", json_integer(op->site.stage));
    json = ls_json_with(json, "op", json_string(op->def->name));
    if (op->args.name)
        json = ls_json_with(json, "name", ls_json_text(op->args.name));
    json = ls_json_with(json, "inputs", inputs);
    json = ls_json_with(json, "outputs", outputs);
    json = ls_json_with(json, "attrs", attrs_json(op));
    if (op->args.result.ndim || op->args.result.dtype)
        json = ls_json_with(json, "result", ls_type_json(&op->args.result));
    return json;
}

json_t *ls_graph_to_json(const ls_program *graph, ls_error *error) {
    ls_auto_free int *numbers = calloc((size_t)graph->n_values + 1, sizeof *numbers);
    int count = 0;
    json_t *list = numbers ? json_array() : NULL;
    for (const ls_op *op = graph->first; op && list; op = op->next)
        list = ls_json_plus(list, op_json(op, numbers, &count));
    return list ? list : ls_no_memory(error);
}

typedef struct {
    ls_builder builder;
    ls_value **values; /* by number */
    int n_values;
    ls_arena *arena;
    ls_error *error;
} graph_reader;

static bool read_args(const graph_reader *in, const json_t *json, const ls_op_def *def,
                      ls_args *args) {
    static const ls_member members[] = {
        LS_MEMBER(ls_args, name, TEXT), LS_MEMBER(ls_args, result, TYPE), {NULL}};
    if (!ls_record_from_json(json, members, args, in->arena, in->error))
        return false;
    const json_t *attrs = json_object_get(json, "attrs");
    for (int i = 0; i < LS_INT_ATTRS && def->ints[i]; i++) {
        const json_t *value = json_object_get(attrs, def->ints[i]);
        if (!json_is_integer(value))
            return ls_fail(in->error, LS_INVALID, "%s must be an integer", def->ints[i]);
        args->attrs.ints[i] = json_integer_value(value);
    }
    for (int i = 0; i < LS_REAL_ATTRS && def->reals[i]; i++)
        if (!ls_json_to_number(json_object_get(attrs, def->reals[i]), &args->attrs.reals[i]))
            return ls_fail(in->error, LS_INVALID, "%s must be a number", def->reals[i]);
    return true;
}

static ls_value **read_inputs(const graph_reader *in, const json_t *list) {
    ls_value **inputs = LS_NEW(in->arena, ls_value *, json_array_size(list));
    if (!inputs)
        return ls_no_memory(in->error);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *number = json_array_get(list, i);
        if (!json_is_integer(number) || json_integer_value(number) < 0 ||
            json_integer_value(number) >= in->n_values)
            return ls_fail_null(in->error, LS_INVALID, "input %zu is not an earlier value", i);
        inputs[i] = in->values[json_integer_value(number)];
    }
    return inputs;
}

static bool read_op(graph_reader *in, const json_t *json) {
    const char *name = ls_text_at(json, "op");
    const ls_op_def *def = ls_find_op(name);
    if (!def || !(def->flags & (LS_OP_PUBLIC | LS_OP_MARKER)))
        return ls_fail(in->error, LS_INVALID, "a graph cannot hold '%s'", name);
    const json_t *list = json_object_get(json, "inputs");
    ls_value **inputs = read_inputs(in, list);
    ls_args args = {0};
    in->builder.site = (ls_site){.scope = "", .source = ""};
    if (!inputs || !read_args(in, json, def, &args) ||
        !ls_record_from_json(json, site_members, &in->builder.site, in->arena, in->error))
        return false;
    const ls_op *op = ls_emit_op(&in->builder, name, inputs, (int)json_array_size(list), &args);
    if (!ls_builder_ok(&in->builder))
        return false;
    for (int i = 0; i < op->n_outputs; i++) {
        in->values = ls_arena_grow(in->arena, in->values, in->n_values, sizeof(ls_value *));
        if (!in->values)
            return ls_out_of_memory(in->error);
        in->values[in->n_values++] = op->outputs[i];
    }
    return true;
}

ls_program *ls_graph_from_json(const json_t *json, ls_arena *arena, ls_error *error) {
    if (!json_is_array(json) || json_array_size(json) > LS_MAX_OPS)
        return ls_fail_null(error, LS_INVALID, "a graph is a list of at most %d ops", LS_MAX_OPS);
    ls_program *graph = ls_program_new(arena, error);
    if (!graph)
        return NULL;
    graph->untyped = true;
    graph_reader in = {.arena = arena, .error = error};
    ls_builder_start(&in.builder, graph, error);
    for (size_t i = 0; i < json_array_size(json); i++) {
        if (!read_op(&in, json_array_get(json, i)))
            return ls_fail_null_within(error, "op %zu", i + 1);
    }
    return graph;
}

/* Native functions that build a job's graph. */
#include "harness/format/safetensors.h"
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"
#include "reference/graph/op.h"
#include "reference/number/round.h"

ls_lua_graph *ls_lua_to_graph(lua_State *lua, int index) {
    return luaL_checkudata(lua, index, "graph");
}

static int free_graph(lua_State *lua) {
    ls_arena_free(&ls_lua_to_graph(lua, 1)->arena);
    return 0;
}

/* graph(): an empty one. */
static int new_graph(lua_State *lua) {
    ls_lua_graph *graph = ls_lua_new_object(lua, "graph", sizeof *graph, free_graph);
    ls_error error;
    graph->program = ls_program_new(&graph->arena, &error);
    if (!graph->program)
        return luaL_error(lua, "%s", error.message);
    graph->program->untyped = true;
    return 1;
}

static ls_site read_site(lua_State *lua, ls_lua_graph *graph) {
    return (ls_site){
        .scope = ls_copy_text(lua, "scope", &graph->arena),
        .source = ls_copy_text(lua, "source", &graph->arena),
        .phase = ls_get_boolean(lua, "backward") ? LS_BACKWARD : LS_FORWARD,
        .node = graph->program->n_ops + 1,
        .custom = (int)ls_get_integer(lua, "custom"),
    };
}

/* emit(graph, op, values, args, site): a list of {value, dtype, shape}, one for each output. */
static int emit(lua_State *lua) {
    ls_lua_graph *graph = ls_lua_to_graph(lua, 1);
    const char *name = luaL_checkstring(lua, 2);
    ls_error error;
    ls_builder builder;
    ls_builder_start(&builder, graph->program, &error);
    lua_settop(lua, 5);
    builder.site = read_site(lua, graph);
    lua_settop(lua, 4);
    const ls_args args = ls_copy_args(lua, &graph->arena);

    const int n_inputs = (int)lua_rawlen(lua, 3);
    ls_value **inputs = (ls_value **)lua_newuserdatauv(lua, n_inputs * sizeof(ls_value *), 0);
    for (int i = 0; i < n_inputs; i++) {
        lua_rawgeti(lua, 3, i + 1);
        inputs[i] = lua_touserdata(lua, -1);
        lua_pop(lua, 1);
    }
    const ls_op *op = ls_emit_op(&builder, name, inputs, n_inputs, &args);
    if (!ls_builder_ok(&builder))
        return ls_lua_refuse(lua, &error);

    lua_createtable(lua, op->n_outputs, 0);
    for (int i = 0; i < op->n_outputs; i++) {
        lua_newtable(lua);
        ls_set_pointer(lua, "value", op->outputs[i]);
        ls_set_type(lua, &op->outputs[i]->type);
        lua_rawseti(lua, -2, i + 1);
    }
    return 1;
}

/* read_tensor(graph, path, key): {values, dtype, shape}, with the values in the graph's arena. */
static int read_tensor(lua_State *lua) {
    ls_lua_graph *graph = ls_lua_to_graph(lua, 1);
    const char *path = luaL_checkstring(lua, 2), *key = luaL_checkstring(lua, 3);
    ls_arena *scratch = ls_lua_new_arena(lua, true);
    ls_error error;
    ls_tensor tensor;
    if (!ls_safetensors_read_one(path, key, &tensor, scratch, &error))
        return ls_lua_refuse(lua, &error);
    double *values = ls_tensor_doubles(&tensor, &graph->arena, &error);
    if (!values)
        return ls_lua_refuse(lua, &error);
    ls_copy_nans(values, LS_F64, tensor.data, tensor.type.dtype, ls_elements(&tensor.type));
    lua_newtable(lua);
    ls_set_pointer(lua, "values", values);
    ls_set_type(lua, &tensor.type);
    return 1;
}

const luaL_Reg ls_lua_graph_functions[] = {
    {"graph", new_graph},
    {"emit", emit},
    {"read_tensor", read_tensor},
    {NULL, NULL},
};

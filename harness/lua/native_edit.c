/* Native functions with which a fault reads and rewrites a program. Ops and values are light
 * userdata; fault_program.lua sees to it that none outlives its program. */
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"
#include "reference/graph/op.h"

static bool reads(const ls_op *op, const ls_value *value) {
    for (int i = 0; i < op->n_inputs; i++)
        if (op->inputs[i] == value)
            return true;
    return false;
}

/* program_ops(edit, value): in the order in which they run; with a value, only its readers. */
static int program_ops(lua_State *lua) {
    const ls_lua_edit *edit = lua_touserdata(lua, 1);
    const ls_value *value = lua_touserdata(lua, 2);
    lua_newtable(lua);
    int count = 0;
    LS_EACH_OP(op, edit->program) {
        if (value && !reads(op, value))
            continue;
        lua_pushlightuserdata(lua, op);
        lua_rawseti(lua, -2, ++count);
    }
    return 1;
}

static void set_values(lua_State *lua, const char *key, ls_value *const *values, int count) {
    lua_createtable(lua, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushlightuserdata(lua, values[i]);
        lua_rawseti(lua, -2, i + 1);
    }
    lua_setfield(lua, -2, key);
}

/* describe_op(op): {kind, name, phase, scope, micro, ints, reals, inputs, outputs, next}. */
static int describe_op(lua_State *lua) {
    const ls_op *op = lua_touserdata(lua, 1);
    lua_createtable(lua, 0, 10);
    ls_set_text(lua, "kind", op->def->name);
    ls_set_text(lua, "name", op->args.name);
    ls_set_text(lua, "phase", ls_phase_name(op->site.phase));
    ls_set_text(lua, "scope", op->site.scope);
    ls_set_integer(lua, "micro", op->site.micro);
    ls_set_attrs(lua, &op->args.attrs);
    set_values(lua, "inputs", op->inputs, op->n_inputs);
    set_values(lua, "outputs", op->outputs, op->n_outputs);
    if (op->next)
        ls_set_pointer(lua, "next", op->next);
    return 1;
}

/* describe_value(value): {dtype, shape, producer}, and split_AXIS for each axis of ranks. */
static int describe_value(lua_State *lua) {
    const ls_value *value = lua_touserdata(lua, 1);
    lua_newtable(lua);
    ls_set_type(lua, &value->type);
    ls_set_pointer(lua, "producer", value->producer);
    for (ls_mesh_axis axis = LS_FIRST_RANK_AXIS; axis < LS_MESH_AXES; axis++) {
        lua_pushfstring(lua, "split_%s", ls_axes[axis].name);
        lua_pushboolean(lua, (int)(value->split >> axis & 1));
        lua_settable(lua, -3);
    }
    return 1;
}

/* attr_names(kind): {ints, reals}, or nil if there is no such op. */
static int attr_names(lua_State *lua) {
    const ls_op_def *def = ls_find_op(luaL_checkstring(lua, 1));
    if (!def)
        return 0;
    lua_newtable(lua);
    lua_newtable(lua);
    for (int i = 0; i < LS_INT_ATTRS && def->ints[i]; i++)
        ls_append_text(lua, def->ints[i]);
    lua_setfield(lua, -2, "ints");
    lua_newtable(lua);
    for (int i = 0; i < LS_REAL_ATTRS && def->reals[i]; i++)
        ls_append_text(lua, def->reals[i]);
    lua_setfield(lua, -2, "reals");
    return 1;
}

static ls_lua_edit *start_edit(lua_State *lua) {
    ls_lua_edit *edit = lua_touserdata(lua, 1);
    edit->edited = true;
    return edit;
}

/* insert_op(edit, before or nil, the op whose site it takes, kind, values, args): the new op. */
static int insert_op(lua_State *lua) {
    const ls_lua_edit *edit = start_edit(lua);
    lua_settop(lua, 6);
    const ls_args args = ls_copy_args(lua, edit->program->arena);
    const int n_inputs = (int)lua_rawlen(lua, 5);
    ls_value **inputs = ls_lua_alloc(lua, edit->program->arena, n_inputs, sizeof(ls_value *));
    for (int i = 0; i < n_inputs; i++) {
        lua_rawgeti(lua, 5, i + 1);
        inputs[i] = lua_touserdata(lua, -1);
        lua_pop(lua, 1);
    }
    ls_error error;
    ls_builder builder;
    ls_builder_start(&builder, edit->program, &error);
    builder.before = lua_touserdata(lua, 2);
    ls_op *op = ls_emit_op(&builder, luaL_checkstring(lua, 4), inputs, n_inputs, &args);
    if (!ls_builder_ok(&builder))
        return ls_lua_refuse(lua, &error);
    op->site = ((const ls_op *)lua_touserdata(lua, 3))->site;
    lua_pushlightuserdata(lua, op);
    return 1;
}

/* set_input(edit, op, index, value). A value that the fault made takes the old one's place in the
 * global tensor. */
static int set_input(lua_State *lua) {
    const ls_lua_edit *edit = start_edit(lua);
    const ls_op *op = lua_touserdata(lua, 2);
    ls_value **input = &op->inputs[lua_tointeger(lua, 3) - 1], *value = lua_touserdata(lua, 4);
    if (value->id >= edit->n_values && ls_same_shape(&value->type, &(*input)->type))
        ls_placed_like(value, *input);
    *input = value;
    return 0;
}

/* set_args(edit, op, args): its attributes and name. */
static int set_args(lua_State *lua) {
    const ls_lua_edit *edit = start_edit(lua);
    ls_op *op = lua_touserdata(lua, 2);
    lua_settop(lua, 3);
    const ls_args args = ls_copy_args(lua, edit->program->arena);
    op->args.attrs = args.attrs;
    op->args.name = args.name;
    return 0;
}

/* remove_op(edit, op) */
static int remove_op(lua_State *lua) {
    ls_program_remove(start_edit(lua)->program, lua_touserdata(lua, 2));
    return 0;
}

/* move_op(edit, op, before or nil) */
static int move_op(lua_State *lua) {
    remove_op(lua);
    ls_program_insert(start_edit(lua)->program, lua_touserdata(lua, 2), lua_touserdata(lua, 3));
    return 0;
}

const luaL_Reg ls_lua_edit_functions[] = {
    {"program_ops", program_ops},
    {"describe_op", describe_op},
    {"describe_value", describe_value},
    {"attr_names", attr_names},
    {"insert_op", insert_op},
    {"set_input", set_input},
    {"set_args", set_args},
    {"remove_op", remove_op},
    {"move_op", move_op},
    {NULL, NULL},
};

/* Native functions with which a fault works on copies of an op's tensors, in host memory. */
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"
#include "reference/ops/evaluate.h"

#include <limits.h>
#include <string.h>

/* Pushes the table of a zeroed tensor. */
static const ls_tensor *new_tensor(lua_State *lua, const ls_type *type) {
    lua_newtable(lua);
    ls_set_type(lua, type);
    ls_tensor *tensor = ls_lua_new_object(lua, "tensor", sizeof *tensor + ls_bytes(type), NULL);
    *tensor = (ls_tensor){*type, tensor + 1};
    lua_setfield(lua, -2, "handle");
    return tensor;
}

void ls_lua_push_tensor(lua_State *lua, const ls_tensor *tensor) {
    memcpy(new_tensor(lua, &tensor->type)->data, tensor->data, ls_bytes(&tensor->type));
}

const ls_tensor *ls_lua_to_tensor(lua_State *lua, int index) {
    lua_pushvalue(lua, index);
    const ls_tensor *tensor = ls_get_pointer(lua, "handle");
    lua_pop(lua, 1);
    return tensor;
}

/* elements(tensor, as_bits, first, count): a flat list, from index `first`, counted from 0.
 * Bits are little-endian, as in safetensors. */
static int elements(lua_State *lua) {
    const ls_tensor *tensor = ls_lua_to_tensor(lua, 1);
    const bool as_bits = lua_toboolean(lua, 2);
    const int64_t first = lua_tointeger(lua, 3), count = lua_tointeger(lua, 4);
    if (count < 0 || count > ls_elements(&tensor->type) - first || count > INT_MAX)
        return luaL_error(lua, "cannot list %I elements from element %I of %s", (lua_Integer)count,
                          (lua_Integer)first + 1, ls_type_text(&tensor->type).text);
    lua_createtable(lua, (int)count, 0);
    for (int64_t i = 0; i < count; i++) {
        lua_Integer bits = 0;
        memcpy(&bits, ls_address(tensor, first + i), ls_dtype_size(tensor->type.dtype));
        if (as_bits)
            lua_pushinteger(lua, bits);
        else
            lua_pushnumber(lua, ls_tensor_get(tensor, first + i));
        lua_rawseti(lua, -2, i + 1);
    }
    return 1;
}

/* patched(tensor, as_bits, first, count, list): a copy, with the list's items in that place. */
static int patched(lua_State *lua) {
    const ls_tensor *original = ls_lua_to_tensor(lua, 1);
    const bool as_bits = lua_toboolean(lua, 2);
    const int64_t first = lua_tointeger(lua, 3), count = lua_tointeger(lua, 4);
    if (count > ls_elements(&original->type) - first)
        return luaL_error(lua, "cannot put %I elements at element %I of %s", (lua_Integer)count,
                          (lua_Integer)first + 1, ls_type_text(&original->type).text);
    ls_lua_push_tensor(lua, original);
    const ls_tensor *tensor = ls_lua_to_tensor(lua, -1);
    for (int64_t i = 0; i < count; i++) {
        int fits = 0;
        lua_rawgeti(lua, 5, i + 1);
        if (as_bits) {
            const lua_Integer bits = lua_tointegerx(lua, -1, &fits);
            memcpy(ls_address(tensor, first + i), &bits, ls_dtype_size(tensor->type.dtype));
        } else {
            ls_tensor_set(tensor, first + i, lua_tonumberx(lua, -1, &fits));
        }
        if (!fits)
            return luaL_error(lua, "item %I of the list is not %s", (lua_Integer)i + 1,
                              as_bits ? "an integer" : "a number");
        lua_pop(lua, 1);
    }
    return 1;
}

/* compute(kind, tensors, args): the list of outputs, from the exact kernel. */
static int compute(lua_State *lua) {
    const ls_op_def *def = ls_find_op(luaL_checkstring(lua, 1));
    if (def->flags & (LS_OP_MARKER | LS_OP_VIEW | LS_OP_COLLECTIVE))
        return luaL_error(lua, "%s has no kernel that works on one rank's tensors", def->name);
    ls_arena *arena = ls_lua_new_arena(lua, true);
    lua_pushvalue(lua, 3);
    const ls_args args = ls_copy_args(lua, arena);
    const int n_inputs = (int)lua_rawlen(lua, 2);
    ls_tensor *inputs = ls_lua_alloc(lua, arena, n_inputs, sizeof *inputs);
    ls_type *types = ls_lua_alloc(lua, arena, n_inputs, sizeof *types);
    for (int i = 0; i < n_inputs; i++) {
        lua_rawgeti(lua, 2, i + 1);
        inputs[i] = *ls_lua_to_tensor(lua, -1);
        types[i] = inputs[i].type;
        lua_pop(lua, 1);
    }
    ls_error error;
    ls_outputs made = {0};
    if (!ls_infer(def, &(ls_signature){n_inputs, types, &args}, false, &made, &error))
        return ls_lua_refuse(lua, &error);
    ls_tensor outputs[LS_MAX_OUTPUTS];
    lua_createtable(lua, made.count, 0);
    for (int i = 0; i < made.count; i++) {
        outputs[i] = *new_tensor(lua, &made.types[i]);
        lua_rawseti(lua, -2, i + 1);
    }
    const ls_call call = {def->name, n_inputs, made.count, inputs, outputs, args.attrs};
    return ls_evaluate(&call, &(ls_evaluation){LS_NEAREST}, &error) ? 1
                                                                    : ls_lua_refuse(lua, &error);
}

const luaL_Reg ls_lua_tensor_functions[] = {
    {"elements", elements},
    {"patched", patched},
    {"compute", compute},
    {NULL, NULL},
};

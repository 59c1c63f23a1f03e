#include "harness/lua/fields.h"

#include <string.h>

int64_t ls_get_integer(lua_State *lua, const char *key) {
    lua_getfield(lua, -1, key);
    const int64_t value = lua_tointeger(lua, -1);
    lua_pop(lua, 1);
    return value;
}

double ls_get_number(lua_State *lua, const char *key) {
    lua_getfield(lua, -1, key);
    const double value = lua_tonumber(lua, -1);
    lua_pop(lua, 1);
    return value;
}

bool ls_get_boolean(lua_State *lua, const char *key) {
    lua_getfield(lua, -1, key);
    const bool value = lua_toboolean(lua, -1);
    lua_pop(lua, 1);
    return value;
}

const char *ls_get_text(lua_State *lua, const char *key) {
    const char *text = lua_getfield(lua, -1, key) == LUA_TSTRING ? lua_tostring(lua, -1) : NULL;
    lua_pop(lua, 1);
    return text;
}

int ls_get_choice(lua_State *lua, const char *key, const char *const *words) {
    lua_getfield(lua, -1, key);
    const int choice = luaL_checkoption(lua, -1, words[0], words);
    lua_pop(lua, 1);
    return choice;
}

void *ls_get_pointer(lua_State *lua, const char *key) {
    lua_getfield(lua, -1, key);
    void *pointer = lua_touserdata(lua, -1);
    lua_pop(lua, 1);
    return pointer;
}

bool ls_get_dtype(lua_State *lua, const char *key, ls_dtype *dtype) {
    const char *name = ls_get_text(lua, key);
    return name && ls_dtype_parse(name, dtype);
}

bool ls_enter(lua_State *lua, const char *key) {
    if (lua_getfield(lua, -1, key) == LUA_TTABLE)
        return true;
    lua_pop(lua, 1);
    return false;
}

int ls_get_length(lua_State *lua, const char *key) {
    const int length = lua_getfield(lua, -1, key) == LUA_TTABLE ? (int)lua_rawlen(lua, -1) : 0;
    lua_pop(lua, 1);
    return length;
}

/* Into whichever of the two arrays is given. */
static int get_list(lua_State *lua, const char *key, int64_t *integers, double *numbers, int most) {
    if (!ls_enter(lua, key))
        return 0;
    const int length = (int)lua_rawlen(lua, -1), count = length < most ? length : most;
    for (int i = 0; i < count; i++) {
        lua_rawgeti(lua, -1, i + 1);
        if (integers)
            integers[i] = lua_tointeger(lua, -1);
        if (numbers)
            numbers[i] = lua_tonumber(lua, -1);
        lua_pop(lua, 1);
    }
    lua_pop(lua, 1);
    return count;
}

int ls_get_integers(lua_State *lua, const char *key, int64_t *items, int most) {
    return get_list(lua, key, items, NULL, most);
}

int ls_get_numbers(lua_State *lua, const char *key, double *items, int most) {
    return get_list(lua, key, NULL, items, most);
}

void *ls_lua_alloc(lua_State *lua, ls_arena *arena, int64_t count, size_t size) {
    void *memory = ls_arena_alloc(arena, (size_t)count, size);
    if (!memory)
        luaL_error(lua, "out of memory");
    return memory;
}

static const char *copy(lua_State *lua, const char *text, ls_arena *arena) {
    if (!text)
        return NULL;
    const size_t size = strlen(text) + 1;
    return memcpy(ls_lua_alloc(lua, arena, 1, size), text, size);
}

const char *ls_copy_text(lua_State *lua, const char *key, ls_arena *arena) {
    return copy(lua, ls_get_text(lua, key), arena);
}

ls_names ls_copy_names(lua_State *lua, const char *key, ls_arena *arena) {
    if (!ls_enter(lua, key))
        return (ls_names){0};
    ls_names names = {.count = (int)lua_rawlen(lua, -1)};
    names.items = (const char **)ls_lua_alloc(lua, arena, names.count, sizeof *names.items);
    for (int i = 0; i < names.count; i++) {
        lua_rawgeti(lua, -1, i + 1);
        names.items[i] = copy(lua, lua_tostring(lua, -1), arena);
        lua_pop(lua, 1);
    }
    lua_pop(lua, 1);
    return names;
}

void ls_set_integer(lua_State *lua, const char *key, int64_t value) {
    lua_pushinteger(lua, value);
    lua_setfield(lua, -2, key);
}

void ls_set_boolean(lua_State *lua, const char *key, bool value) {
    lua_pushboolean(lua, value);
    lua_setfield(lua, -2, key);
}

void ls_set_text(lua_State *lua, const char *key, const char *text) {
    lua_pushstring(lua, text);
    lua_setfield(lua, -2, key);
}

void ls_set_pointer(lua_State *lua, const char *key, void *pointer) {
    lua_pushlightuserdata(lua, pointer);
    lua_setfield(lua, -2, key);
}

static void set_integers(lua_State *lua, const char *key, const int64_t *items, int count) {
    lua_createtable(lua, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushinteger(lua, items[i]);
        lua_rawseti(lua, -2, i + 1);
    }
    lua_setfield(lua, -2, key);
}

void ls_set_type(lua_State *lua, const ls_type *type) {
    ls_set_text(lua, "dtype", ls_dtype_name(type->dtype));
    set_integers(lua, "shape", type->shape, type->ndim);
}

void ls_append_text(lua_State *lua, const char *text) {
    lua_pushstring(lua, text);
    lua_rawseti(lua, -2, (lua_Integer)lua_rawlen(lua, -2) + 1);
}

ls_args ls_copy_args(lua_State *lua, ls_arena *arena) {
    ls_args args = {.name = ls_copy_text(lua, "name", arena)};
    ls_get_dtype(lua, "dtype", &args.result.dtype);
    args.result.ndim = ls_get_integers(lua, "shape", args.result.shape, LS_MAX_DIMS);
    ls_get_integers(lua, "ints", args.attrs.ints, LS_INT_ATTRS);
    ls_get_numbers(lua, "reals", args.attrs.reals, LS_REAL_ATTRS);
    return args;
}

void ls_set_attrs(lua_State *lua, const ls_attrs *attrs) {
    set_integers(lua, "ints", attrs->ints, LS_INT_ATTRS);
    lua_createtable(lua, LS_REAL_ATTRS, 0);
    for (int i = 0; i < LS_REAL_ATTRS; i++) {
        lua_pushnumber(lua, attrs->reals[i]);
        lua_rawseti(lua, -2, i + 1);
    }
    lua_setfield(lua, -2, "reals");
}

#include "harness/lua/state.h"

#include "harness/lua/fields.h"
#include "harness/lua/language.h"

#include <lualib.h>
#include <stdlib.h>
#include <string.h>

#define DECLARE_MODULE(name) extern const char ls_language_##name[];
#define LIST_MODULE(name) {#name, ls_language_##name},
LS_LANGUAGE(DECLARE_MODULE)

static const struct { const char *name, *text; } modules[] = {LS_LANGUAGE(LIST_MODULE)};

static void *allocate(void *context, void *block, size_t old_size, size_t size) {
    ls_session *session = context;
    const size_t others = session->bytes - (block ? old_size : 0);
    if (size == 0) {
        free(block);
        session->bytes = others;
        return NULL;
    }
    void *moved = size <= LS_LUA_MEMORY + session->extra - others ? realloc(block, size) : NULL;
    if (moved)
        session->bytes = others + size;
    return moved;
}

static int open_native(lua_State *lua) {
    static const luaL_Reg *const parts[] = {
        ls_lua_system_functions, ls_lua_graph_functions,   ls_lua_job_functions,
        ls_lua_run_functions,    ls_lua_compare_functions, ls_lua_kernel_functions,
        ls_lua_edit_functions,   ls_lua_tensor_functions,  ls_lua_script_functions,
    };
    lua_newtable(lua);
    for (int i = 0; i < LS_LENGTH(parts); i++)
        luaL_setfuncs(lua, parts[i], 0);
    lua_newtable(lua);
    ls_set_integer(lua, "axes", LS_MAX_DIMS);
    ls_set_integer(lua, "ranks", LS_MAX_RANKS);
    ls_set_integer(lua, "steps", LS_MAX_STEPS);
    ls_set_integer(lua, "micro_batches", LS_MAX_MICRO_BATCHES);
    ls_set_integer(lua, "name", LS_MAX_NAME);
    ls_set_integer(lua, "memory", LS_LUA_MEMORY);
    lua_setfield(lua, -2, "limits");
    return 1;
}

/* Only the user's files have chunk names that start with @, which is how their lines are found. */
static int open_module(lua_State *lua) {
    const char *name = lua_tostring(lua, 1);
    for (int i = 0; i < LS_LENGTH(modules); i++) {
        if (strcmp(modules[i].name, name) != 0)
            continue;
        const char *text = modules[i].text;
        const char *chunk = lua_pushfstring(lua, "=lockstep.%s", name);
        if (luaL_loadbufferx(lua, text, strlen(text), chunk, "t") != LUA_OK)
            return lua_error(lua);
        lua_call(lua, 0, 1);
        if (lua_isnil(lua, -1))
            lua_pushboolean(lua, true);
        return 1;
    }
    return luaL_error(lua, "the case language has no module %s", name);
}

void ls_lua_push_function(lua_State *lua, const char *module, const char *name) {
    luaL_requiref(lua, module, open_module, false);
    lua_getfield(lua, -1, name);
}

static int require(lua_State *lua) {
    luaL_requiref(lua, luaL_checkstring(lua, 1), open_module, false);
    return 1;
}

/* The io, os, package and debug libraries are never opened, not even for the language itself. */
static int open_libraries(lua_State *lua) {
    static const luaL_Reg libraries[] = {
        {LUA_GNAME, luaopen_base},       {LUA_COLIBNAME, luaopen_coroutine},
        {LUA_MATHLIBNAME, luaopen_math}, {LUA_STRLIBNAME, luaopen_string},
        {LUA_TABLIBNAME, luaopen_table}, {LUA_UTF8LIBNAME, luaopen_utf8},
    };
    for (int i = 0; i < LS_LENGTH(libraries); i++)
        luaL_requiref(lua, libraries[i].name, libraries[i].func, true);
    luaL_requiref(lua, "native", open_native, false);
    lua_register(lua, "require", require);
    return 0;
}

bool ls_call_lua(lua_State *lua, lua_CFunction body, void *data, ls_error *error) {
    lua_pushcfunction(lua, body);
    lua_pushlightuserdata(lua, data);
    const int status = lua_pcall(lua, 1, 0, 0);
    if (status == LUA_ERRMEM)
        ls_error_set(error, LS_INVALID, "out of memory: a case's Lua data may take at most %d MiB",
                     LS_LUA_MEMORY >> 20);
    else if (status != LUA_OK)
        ls_error_set(error, LS_INVALID, "%s",
                     lua_type(lua, -1) == LUA_TSTRING ? lua_tostring(lua, -1) : "error in Lua");
    lua_settop(lua, 0);
    return status == LUA_OK;
}

lua_State *ls_open_lua(ls_session *session, ls_error *error) {
    lua_State *lua = lua_newstate(allocate, session);
    if (lua ? ls_call_lua(lua, open_libraries, NULL, error) : ls_out_of_memory(error))
        return lua;
    if (lua)
        lua_close(lua);
    return NULL;
}

bool ls_with_lua(ls_session *session, lua_CFunction body, void *data, ls_error *error) {
    lua_State *lua = ls_open_lua(session, error);
    const bool ok = lua && ls_call_lua(lua, body, data, error);
    if (lua)
        lua_close(lua);
    return ok;
}

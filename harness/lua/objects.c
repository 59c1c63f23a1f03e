/* What all native functions stand on. It calls none of them. */
#include "harness/lua/objects.h"

#include "harness/lua/fields.h"

#include <string.h>

ls_session *ls_lua_session(lua_State *lua) {
    void *session = NULL;
    lua_getallocf(lua, &session);
    return session;
}

int ls_lua_refuse(lua_State *lua, const ls_error *error) {
    lua_pushnil(lua);
    lua_pushstring(lua, error->status == LS_INVALID       ? "invalid"
                        : error->status == LS_UNSUPPORTED ? "unsupported"
                                                          : "failed");
    lua_pushstring(lua, error->message);
    return 3;
}

void *ls_lua_new_object(lua_State *lua, const char *name, size_t size, lua_CFunction collect) {
    void *object = memset(lua_newuserdatauv(lua, size, 1), 0, size);
    if (luaL_newmetatable(lua, name) && collect) {
        lua_pushcfunction(lua, collect);
        lua_setfield(lua, -2, "__gc");
        lua_pushcfunction(lua, collect);
        lua_setfield(lua, -2, "__close");
    }
    lua_setmetatable(lua, -2);
    return object;
}

static int free_arena(lua_State *lua) {
    ls_arena_free(lua_touserdata(lua, 1));
    return 0;
}

ls_arena *ls_lua_new_arena(lua_State *lua, bool scratch) {
    ls_arena *arena = ls_lua_new_object(lua, "arena", sizeof *arena, free_arena);
    if (scratch)
        lua_toclose(lua, -1);
    return arena;
}

void ls_lua_push_failure(lua_State *lua, const ls_failure *failure) {
    if (!failure->failed) {
        lua_pushnil(lua);
        return;
    }
    lua_newtable(lua);
    ls_set_text(lua, "message", failure->message);
    lua_pushfstring(lua, "%s: %s%s%s%s%s", failure->judge, failure->message,
                    *failure->tensor ? "; in " : "", failure->tensor, *failure->hint ? "; " : "",
                    failure->hint);
    lua_setfield(lua, -2, "text");
    *(ls_failure *)ls_lua_new_object(lua, "failure", sizeof *failure, NULL) = *failure;
    lua_setfield(lua, -2, "detail");
}

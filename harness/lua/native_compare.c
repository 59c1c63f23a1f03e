/* Native functions that pass or fail runs. Each returns true, and then a failure or nil. */
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"

#include <string.h>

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

/* From a set of the words of `allow`. */
static unsigned to_allowed(lua_State *lua, int index) {
    lua_pushvalue(lua, index);
    const unsigned allowed = (ls_get_boolean(lua, "nonfinite") ? LS_ALLOW_NONFINITE : 0) |
                             (ls_get_boolean(lua, "zero") ? LS_ALLOW_ZERO : 0) |
                             (ls_get_boolean(lua, "unused") ? LS_ALLOW_UNUSED : 0);
    lua_pop(lua, 1);
    return allowed;
}

static int answer(lua_State *lua, bool ok, const ls_failure *failure, const ls_error *error) {
    if (!ok)
        return ls_lua_refuse(lua, error);
    lua_pushboolean(lua, true);
    ls_lua_push_failure(lua, failure);
    return 2;
}

/* substance(run, allow) */
static int substance(lua_State *lua) {
    const ls_view view = ls_lua_to_view(lua, 1);
    ls_failure failure = {0};
    ls_error error;
    const bool ok = ls_check_nonempty(view.run, to_allowed(lua, 2), &failure, &error);
    return answer(lua, ok, &failure, &error);
}

/* compare(a, b, allow, {assertion, globs, each_glob, tolerance}) */
static int compare(lua_State *lua) {
    static const char *const names[] = {"identical", "differs", "close", "equivalent", NULL};
    static bool (*const assertions[])(const ls_comparison *, ls_failure *, ls_error *) = {
        ls_compare_identical, ls_compare_differs, ls_compare_close, ls_compare_equivalent};
    ls_arena *scratch = ls_lua_new_arena(lua, true);
    lua_pushvalue(lua, 4);
    ls_comparison comparison = {
        .a = ls_lua_to_view(lua, 1),
        .b = ls_lua_to_view(lua, 2),
        .allowed = to_allowed(lua, 3),
        .globs = ls_copy_names(lua, "globs", scratch),
        .each_glob = ls_get_boolean(lua, "each_glob"),
    };
    const int assertion = ls_get_choice(lua, "assertion", names);
    if (ls_enter(lua, "tolerance")) {
        comparison.rtol = ls_get_number(lua, "rtol");
        comparison.atol = ls_get_number(lua, "atol");
    }
    ls_failure failure = {0};
    ls_error error;
    return answer(lua, assertions[assertion](&comparison, &failure, &error), &failure, &error);
}

const luaL_Reg ls_lua_compare_functions[] = {
    {"substance", substance},
    {"compare", compare},
    {NULL, NULL},
};

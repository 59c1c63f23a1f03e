/* Native functions that pass or fail runs. */
#include "harness/judge/features.h"
#include "harness/lua/fields.h"
#include "harness/lua/objects.h"

#include <string.h>

/* From a set of the words of `allow`. */
static unsigned to_allowed(lua_State *lua, int index) {
    lua_pushvalue(lua, index);
    const unsigned allowed = (ls_get_boolean(lua, "nonfinite") ? LS_ALLOW_NONFINITE : 0) |
                             (ls_get_boolean(lua, "zero") ? LS_ALLOW_ZERO : 0) |
                             (ls_get_boolean(lua, "unused") ? LS_ALLOW_UNUSED : 0);
    lua_pop(lua, 1);
    return allowed;
}

/* nonempty(run, allow): a failure or nil. */
static int nonempty(lua_State *lua) {
    const ls_failure failure = ls_check_nonempty(ls_lua_to_view(lua, 1).run, to_allowed(lua, 2));
    ls_lua_push_failure(lua, &failure);
    return 1;
}

/* features(run): of those that a case must exercise and the job asks for, by name, the complaint
 * that the run left it idle, or false. */
static int features(lua_State *lua) {
    const ls_run *run = ls_lua_to_view(lua, 1).run;
    lua_newtable(lua);
    for (const ls_feature *feature = ls_features; feature->name; feature++) {
        const ls_use use =
            feature->consequence == LS_FAILS_THE_CASE ? feature->use(run, feature) : LS_NOT_ASKED;
        if (use == LS_NOT_ASKED)
            continue;
        if (use == LS_IDLE)
            lua_pushstring(lua, feature->complaint);
        else
            lua_pushboolean(lua, false);
        lua_setfield(lua, -2, feature->name);
    }
    return 1;
}

/* compare(a, b, allow, {assertion, globs, each_glob, tolerance}): true, and a failure or nil. */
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
    if (!assertions[assertion](&comparison, &failure, &error))
        return ls_lua_refuse(lua, &error);
    lua_pushboolean(lua, true);
    ls_lua_push_failure(lua, &failure);
    return 2;
}

const luaL_Reg ls_lua_compare_functions[] = {
    {"nonempty", nonempty},
    {"features", features},
    {"compare", compare},
    {NULL, NULL},
};

/* Native functions for places in the user's code, files, names and the case's context. */
#include "harness/lua/fields.h"
#include "reference/base/glob.h"
#include "reference/graph/op.h"

#include <errno.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>

/* where(): FILE:LINE of the innermost call in a user's file, or nil. */
static int where(lua_State *lua) {
    enum { MOST_FRAMES = 200 }; /* finding frame n takes n steps */
    lua_Debug frame;
    for (int level = 1; level < MOST_FRAMES && lua_getstack(lua, level, &frame); level++) {
        if (lua_getinfo(lua, "Sl", &frame) && frame.source[0] == '@') {
            lua_pushfstring(lua, "%s:%d", frame.source + 1, frame.currentline);
            return 1;
        }
    }
    lua_pushnil(lua);
    return 1;
}

/* defined_at(fn): FILE:LINE where a user's function starts, or nil. */
static int defined_at(lua_State *lua) {
    luaL_checktype(lua, 1, LUA_TFUNCTION);
    lua_settop(lua, 1);
    lua_Debug function;
    if (lua_getinfo(lua, ">S", &function) && function.source[0] == '@')
        lua_pushfstring(lua, "%s:%d", function.source + 1, function.linedefined);
    else
        lua_pushnil(lua);
    return 1;
}

static int all_results(lua_State *lua, int status, lua_KContext context) {
    (void)status, (void)context;
    return lua_gettop(lua);
}

static int call_entry(lua_State *lua) {
    lua_pushvalue(lua, lua_upvalueindex(1));
    lua_insert(lua, 1);
    lua_callk(lua, lua_gettop(lua) - 1, LUA_MULTRET, 0, all_results);
    return lua_gettop(lua);
}

/* entry(fn): fn as a C function. In `return ls.mse(x, y)` a Lua function would replace its
 * caller's frame, and the user's line would be lost with it. */
static int entry(lua_State *lua) {
    lua_settop(lua, 1);
    lua_pushcclosure(lua, call_entry, 1);
    return 1;
}

static int unreadable(lua_State *lua, const char *reason, bool absent) {
    lua_pushnil(lua);
    lua_pushstring(lua, reason);
    lua_pushboolean(lua, absent);
    return 3;
}

/* read_file(path): its bytes; or nil, the reason, and whether there is no such file. */
static int read_file(lua_State *lua) {
    const char *path = luaL_checkstring(lua, 1);
    struct stat facts;
    if (stat(path, &facts) != 0)
        return unreadable(lua, strerror(errno), errno == ENOENT || errno == ENOTDIR);
    if (!S_ISREG(facts.st_mode))
        return unreadable(lua, "it is not a regular file", false);
    if (facts.st_size > LS_LUA_FILE_BYTES)
        return unreadable(
            lua, lua_pushfstring(lua, "it is over the limit of %d MiB", LS_LUA_FILE_BYTES >> 20),
            false);
    luaL_Buffer buffer;
    char *bytes = luaL_buffinitsize(lua, &buffer, (size_t)facts.st_size);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return unreadable(lua, strerror(errno), false);
    const size_t size = fread(bytes, 1, (size_t)facts.st_size, file);
    const bool failed = ferror(file);
    fclose(file);
    if (failed)
        return unreadable(lua, "reading failed", false);
    luaL_pushresultsize(&buffer, size);
    return 1;
}

static int free_paths(lua_State *lua) {
    globfree(lua_touserdata(lua, 1));
    return 0;
}

/* list_folder(path): the sorted names in it. Only for suggestions, so a failure gives none. */
static int list_folder(lua_State *lua) {
    const char *pattern = lua_pushfstring(lua, "%s/*", luaL_checkstring(lua, 1));
    glob_t *paths = ls_lua_new_object(lua, "paths", sizeof *paths, free_paths);
    lua_newtable(lua);
    if (glob(pattern, 0, NULL, paths) == 0)
        for (size_t i = 0; i < paths->gl_pathc; i++)
            ls_append_text(lua, strrchr(paths->gl_pathv[i], '/') + 1);
    return 1;
}

/* write(text), to standard error. */
static int write_text(lua_State *lua) {
    size_t length = 0;
    const char *text = luaL_checklstring(lua, 1, &length);
    fwrite(text, 1, length, stderr);
    return 0;
}

/* matches(glob, text) */
static int matches(lua_State *lua) {
    lua_pushboolean(lua, ls_glob_matches(luaL_checkstring(lua, 1), luaL_checkstring(lua, 2)));
    return 1;
}

/* covers(glob, scope) */
static int covers(lua_State *lua) {
    lua_pushboolean(lua, ls_glob_covers(luaL_checkstring(lua, 1), luaL_checkstring(lua, 2)));
    return 1;
}

/* is_optional(name): whether a framework's trace may lack it. */
static int is_optional(lua_State *lua) {
    lua_pushboolean(lua, ls_quantity_is(luaL_checkstring(lua, 1), LS_IS_OPTIONAL));
    return 1;
}

/* axes(): a list of {name, kind}, one for each axis of ranks, by its number. */
static int axes(lua_State *lua) {
    lua_newtable(lua);
    for (ls_mesh_axis axis = LS_FIRST_RANK_AXIS; axis < LS_MESH_AXES; axis++) {
        lua_newtable(lua);
        ls_set_text(lua, "name", ls_axes[axis].name);
        ls_set_text(lua, "kind", ls_axes[axis].kind);
        lua_rawseti(lua, -2, axis);
    }
    return 1;
}

/* dtypes(): a list of {name, floating, half, fp8}. FP8 does not count as floating. */
static int dtypes(lua_State *lua) {
    lua_newtable(lua);
    for (int dtype = 0; dtype < LS_DTYPES; dtype++) {
        lua_newtable(lua);
        ls_set_text(lua, "name", ls_dtype_name(dtype));
        ls_set_boolean(lua, "floating", ls_is_float(dtype) && !ls_is_fp8(dtype));
        ls_set_boolean(lua, "fp8", ls_is_fp8(dtype));
        ls_set_boolean(lua, "half", ls_is_half(dtype));
        lua_rawseti(lua, -2, dtype + 1);
    }
    return 1;
}

/* dtype(spelling): lockstep's name for the type, or nil. */
static int dtype(lua_State *lua) {
    ls_dtype parsed = LS_F32;
    const bool known = ls_dtype_parse(luaL_checkstring(lua, 1), &parsed);
    lua_pushstring(lua, known ? ls_dtype_name(parsed) : NULL);
    return 1;
}

/* op_names(public): the ops that can be counted, or only those that a model can hold. */
static int op_names(lua_State *lua) {
    const unsigned needed = lua_toboolean(lua, 1) ? LS_OP_PUBLIC : 0;
    lua_newtable(lua);
    for (int i = 0; i < ls_op_count(); i++) {
        const ls_op_def *def = ls_op_at(i);
        if (!(def->flags & LS_OP_MARKER) && (def->flags & needed) == needed)
            ls_append_text(lua, def->name);
    }
    return 1;
}

/* context(): {seed, judges_skipped, framework}. While a file is only listed, the seed is 0. */
static int context(lua_State *lua) {
    const ls_case_context *given = ls_lua_session(lua)->context;
    lua_newtable(lua);
    ls_set_integer(lua, "seed", given ? (int64_t)given->seed : 0);
    ls_set_boolean(lua, "judges_skipped", given && given->judging.skipped);
    /* Only a framework has neither a device here nor ops that can be watched elsewhere. */
    ls_set_boolean(lua, "framework", given && !given->backend->device && !given->backend->inspect);
    return 1;
}

const luaL_Reg ls_lua_system_functions[] = {
    {"where", where},
    {"defined_at", defined_at},
    {"entry", entry},
    {"read_file", read_file},
    {"list_folder", list_folder},
    {"write", write_text},
    {"matches", matches},
    {"covers", covers},
    {"dtype", dtype},
    {"dtypes", dtypes},
    {"axes", axes},
    {"is_optional", is_optional},
    {"op_names", op_names},
    {"context", context},
    {NULL, NULL},
};

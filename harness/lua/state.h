/* A Lua state with the case language in it. The language is written in Lua (language/), on the
 * functions of the module "native", which user's files cannot reach.
 *
 * A native function that fails returns nil, a status ("invalid", "unsupported" or "failed") and a
 * message. Any Lua call may raise when memory runs out, so a native function holds C memory only
 * through userdata. */
#ifndef LS_LUA_STATE_H
#define LS_LUA_STATE_H

#include "harness/lua/case_file.h"

#include <lauxlib.h>
#include <lua.h>

enum { LS_LUA_MEMORY = 512 << 20, LS_LUA_FILE_BYTES = 16 << 20 };

/* What the native functions of one state share. Zero it, then set the first two if a case runs. */
typedef struct {
    const ls_case_context *context;
    json_t *runs;    /* receives the record of each run */
    uint64_t digest; /* of their traces */
    size_t bytes;    /* that Lua holds */
    size_t extra;    /* that it may hold beyond LS_LUA_MEMORY */
} ls_session;

/* A new state, for the caller to lua_close; or NULL. The session must outlive it. */
lua_State *ls_open_lua(ls_session *session, ls_error *error);
/* Calls `body` with `data` as a light userdata. What it raises becomes an LS_INVALID error. */
bool ls_call_lua(lua_State *lua, lua_CFunction body, void *data, ls_error *error);
/* The same in a new state, which is closed afterwards. */
bool ls_with_lua(ls_session *session, lua_CFunction body, void *data, ls_error *error);
ls_session *ls_lua_session(lua_State *lua);
/* Pushes a module of language/, and then one of its functions. */
void ls_lua_push_function(lua_State *lua, const char *module, const char *name);
/* Pushes the results of a native function that failed, and returns their number. */
int ls_lua_refuse(lua_State *lua, const ls_error *error);
/* Pushes a zeroed userdata of the type `name`, with one user value. `collect` may be NULL. */
void *ls_lua_new_object(lua_State *lua, const char *name, size_t size, lua_CFunction collect);
/* Pushes an empty arena. It is freed when the calling function ends, if `scratch`; else when it is
 * collected. */
ls_arena *ls_lua_new_arena(lua_State *lua, bool scratch);

/* The parts of "native". Each ends with a NULL name. */
extern const luaL_Reg ls_lua_system_functions[], ls_lua_graph_functions[], ls_lua_job_functions[],
    ls_lua_run_functions[], ls_lua_compare_functions[], ls_lua_kernel_functions[],
    ls_lua_edit_functions[], ls_lua_tensor_functions[], ls_lua_script_functions[];

#endif

/* The C objects that the language holds as userdata. Each keeps alive what it points into. */
#ifndef LS_LUA_OBJECTS_H
#define LS_LUA_OBJECTS_H

#include "harness/judge/compare.h"
#include "harness/lua/state.h"

/* The arena also holds the options of the job that is made from the graph. */
typedef struct {
    ls_arena arena;
    ls_program *program;
} ls_lua_graph;

ls_lua_graph *ls_lua_to_graph(lua_State *lua, int index);
const ls_job *ls_lua_to_job(lua_State *lua, int index);
/* From the state of a run in runs.lua. */
ls_view ls_lua_to_view(lua_State *lua, int index);
/* From a set of the words of `allow`. */
unsigned ls_lua_to_allowed(lua_State *lua, int index);
/* Pushes nil unless it failed; else {message, text, detail}, where `text` is what t:raises searches
 * and `detail` a userdata with all of the ls_failure. */
void ls_lua_push_failure(lua_State *lua, const ls_failure *failure);

/* What a report says of a run besides its verdict. */
typedef struct {
    const char *source, *precision, *plan;
    uint64_t digest;
    int64_t peak_bytes; /* -1 when unknown */
} ls_run_label;

/* Adds a run to the case's record and digest. */
bool ls_record_verdict(ls_session *session, const ls_run_label *label, const ls_verdict *verdict,
                       ls_error *error);

#endif

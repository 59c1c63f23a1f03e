/* The C objects that the language holds as userdata. Each keeps alive what it points into. */
#ifndef LS_LUA_OBJECTS_H
#define LS_LUA_OBJECTS_H

#include "harness/assert/compare.h"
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
/* Pushes nil unless it failed; else {message, text, detail}, where `text` is what t:raises searches
 * and `detail` a userdata with all of the ls_failure. */
void ls_lua_push_failure(lua_State *lua, const ls_failure *failure);

/* A program that a fault is rewriting. */
typedef struct {
    ls_program *program;
    int n_values; /* before the fault added any */
    bool edited;
} ls_lua_edit;

/* Pushes {handle, dtype, shape} for a copy of a tensor in host memory. */
void ls_lua_push_tensor(lua_State *lua, const ls_tensor *tensor);
/* From such a table. */
const ls_tensor *ls_lua_to_tensor(lua_State *lua, int index);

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

/* Loading a Lua file that declares a fault, and calling its functions. A mistake in the file is
 * LS_INVALID, with a message that starts with FILE:LINE. */
#ifndef LS_LUA_FAULT_FILE_H
#define LS_LUA_FAULT_FILE_H

#include "harness/audit/op_call.h"
#include "harness/lua/state.h"
#include "reference/passes/compile.h"

/* The state that a fault keeps for itself goes by names that start with this. */
#define LS_FAULT_STATE LS_TRACE_STATE "(fault)/"

/* A fault has a Lua state of its own. Set the first two members, and zero the rest. */
typedef struct {
    const char *path, *library; /* the second is the bundled cases/ folder */
    json_t *description; /* {title, source, tags: []}; a JSON null if the file declares none */
    ls_names wrapped;    /* the ops that it spoils */
    lua_State *lua;
    ls_session session;
    ls_arena arena;
} ls_fault;

/* Close the fault whether or not it loaded. */
bool ls_load_fault(ls_fault *fault, ls_error *error);
void ls_close_fault(ls_fault *fault);

/* Lets the fault rewrite each rank's programs, and verifies them. Sets `edited` if it did. */
bool ls_rewrite_plan(ls_fault *fault, const ls_job *job, ls_plan *plan, bool *edited,
                     ls_error *error);

/* Lets the fault overwrite the outputs of a call that has run, and sets changed[i] for each in
 * which a bit changed. All tensors are in host memory; `stale` is what the outputs held before.
 * `step` is 0 outside a job. */
bool ls_spoil_call(ls_fault *fault, int step, const ls_op_call *call, const ls_tensor *stale,
                   bool *changed, ls_error *error);

#endif

/* Loading a Lua file that declares a fault, and calling its functions. A mistake in the file is
 * LS_INVALID, with a message that starts with FILE:LINE. */
#ifndef LS_LUA_FAULT_FILE_H
#define LS_LUA_FAULT_FILE_H

#include "harness/audit/op_call.h"
#include "reference/passes/compile.h"

/* The state that a fault keeps for itself goes by names that start with this. */
#define LS_FAULT_STATE LS_TRACE_STATE "(fault)/"

typedef struct ls_fault ls_fault;

/* Calls `body` with the fault, which has a Lua state of its own and lasts until `body` returns.
 * With a NULL fault, the file declares none. `library` is the bundled cases/ folder. */
bool ls_with_fault(const char *path, const char *library, void (*body)(ls_fault *fault, void *data),
                   void *data, ls_error *error);

/* {title, source, tags: []}. Borrowed. */
json_t *ls_fault_description(const ls_fault *fault);

/* Lets the fault rewrite each rank's programs, and verifies them. Sets `edited` if it did. */
bool ls_rewrite_plan(ls_fault *fault, const ls_job *job, ls_plan *plan, bool *edited,
                     ls_error *error);

bool ls_fault_wraps(const ls_fault *fault, const char *op);
/* Lets the fault overwrite the outputs of work that has run, and sets changed[i] for each in which
 * a bit changed. All tensors are in host memory; `stale` is what the outputs held before. `step` is
 * 0 outside a job. */
bool ls_spoil_call(ls_fault *fault, int step, const ls_op_call *call, const ls_tensor *stale,
                   bool *changed, ls_error *error);

#endif

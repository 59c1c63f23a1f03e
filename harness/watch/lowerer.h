/* The Python process that reads recorded calls and lowers them: lockstep/serve.py. */
#ifndef LS_WATCH_LOWERER_H
#define LS_WATCH_LOWERER_H

#include "harness/backend/adapter_process.h"

/* A zeroed one has not started. */
typedef struct {
    char python[PATH_MAX]; /* if empty, $LOCKSTEP_PYTHON or python3 */
    ls_adapter_process process;
} ls_lowerer;

/* Takes over `request`, and returns a new answer or NULL. Starts the process if need be, so also
 * after one has died. A bad file is LS_INVALID. */
json_t *ls_ask_lowerer(ls_lowerer *lowerer, json_t *request, ls_error *error);
void ls_stop_lowerer(ls_lowerer *lowerer);

#endif

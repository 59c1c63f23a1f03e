/* Backends that hand each job to another program: torch, paddle, and adapter:COMMAND.
 * docs/adapters.md describes what the two sides say to each other. */
#ifndef LS_BACKEND_ADAPTER_H
#define LS_BACKEND_ADAPTER_H

#include "harness/backend/backend.h"

enum { LS_ADAPTER_VERSION = 1 };

ls_backend *ls_open_adapter(const ls_backend_config *config, ls_error *error);

#endif

/* A backend over a device in this process: it compiles each job and executes the plan. */
#ifndef LS_BACKEND_DEVICE_BACKEND_H
#define LS_BACKEND_DEVICE_BACKEND_H

#include "harness/backend/backend.h"

/* Opens the device that the configuration names. */
ls_backend *ls_open_device_backend(const ls_backend_config *config, ls_error *error);
/* Takes the device over, even on failure. With `peers`, jobs run that one rank alone. */
ls_backend *ls_new_device_backend(ls_device *device, ls_peers *peers, ls_error *error);
/* Applies the part of the configuration that is not the device's to a backend that was made here.
 */
void ls_configure_backend(ls_backend *backend, const ls_backend_config *config);

/* Where its jobs run; NULL unless the backend was made here. */
const ls_target *ls_backend_target(const ls_backend *backend);
/* `hook` must outlive its use; NULL removes it. LS_UNSUPPORTED for any other kind of backend. */
bool ls_set_hook(ls_backend *backend, ls_hook *hook, ls_error *error);

/* The `liberties` of a report's backend. */
json_t *ls_liberties_json(const ls_liberties *liberties);

#endif

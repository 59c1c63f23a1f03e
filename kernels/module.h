/* Devices that live in shared objects. */
#ifndef LS_KERNELS_MODULE_H
#define LS_KERNELS_MODULE_H

#include <lockstep/device.h>

/* A file that is missing, is no module or was built for a later version of the interface is
 * LS_INVALID; one that the loader refuses, for want of a library, is LS_UNAVAILABLE. The module
 * stays loaded, since runtimes such as CUDA's do not survive being unloaded. */
ls_device *ls_open_module(const char *path, const ls_device_config *config, ls_error *error);

#endif

/* A module whose description names the file that it came from. */
#ifndef LS_DEVICE_MODULE_FILE_H
#define LS_DEVICE_MODULE_FILE_H

#include <lockstep/device.h>

/* ls_open_module, and the properties module_path, module_bytes and module_sha256. */
ls_device *ls_open_module_file(const char *path, const ls_device_config *config, ls_error *error);

#endif

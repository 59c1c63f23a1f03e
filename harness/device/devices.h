/* The devices that --backend can name. */
#ifndef LS_DEVICE_DEVICES_H
#define LS_DEVICE_DEVICES_H

#include <lockstep/device.h>

/* reference, cpu, sim:GPU, cuda, auto, or a path that ends in .so. */
bool ls_names_device(const char *name);
ls_device *ls_open_device(const char *name, const ls_device_config *config, ls_error *error);

/* Finds a file that is built and installed with the program: beside it, under `built` in a build
 * tree, or in the installation's library folder. `path` has room for PATH_MAX bytes. */
bool ls_find_companion(const char *file, const char *built, char *path);
/* Whether the system whose /sys and /dev lie under `root` ("" for this one) shows an NVIDIA GPU. */
bool ls_sees_nvidia_gpu(const char *root);

#endif

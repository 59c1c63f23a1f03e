/* A device that holds and computes nothing, for measuring what a run would need. */
#ifndef LS_RUN_DRY_DEVICE_H
#define LS_RUN_DRY_DEVICE_H

#include <lockstep/device.h>

ls_device *ls_open_dry_device(ls_error *error);
/* Nothing is fed to it, fetched from it or saved for it. */
bool ls_is_dry_device(const ls_device *device);

#endif

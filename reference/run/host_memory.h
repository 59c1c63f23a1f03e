/* The memory calls of a device that computes in host memory. */
#ifndef LS_RUN_HOST_MEMORY_H
#define LS_RUN_HOST_MEMORY_H

#include <lockstep/device.h>

/* Sets allocate, release, upload, download and finish. */
void ls_use_host_memory(ls_device *device);
bool ls_uses_host_memory(const ls_device *device);

#endif

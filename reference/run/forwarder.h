/* A device that passes every call on to another. Embed it, and replace the calls that differ. */
#ifndef LS_RUN_FORWARDER_H
#define LS_RUN_FORWARDER_H

#include <lockstep/device.h>

typedef struct {
    ls_device device;
    ls_device *inner;
} ls_forwarder;

/* `close` is left NULL. Of `inner`, only the members of version 1 are read. */
void ls_forward(ls_forwarder *forwarder, ls_device *inner, const ls_extension *extension);

/* Whether the device names this in its extension's `features`. */
bool ls_device_has(const ls_device *device, const char *feature);

#endif

/* The ranks' devices as one device in this process, so that single ops and collectives can be
 * tested under a launcher too. */
#ifndef LS_RANKS_REMOTE_DEVICE_H
#define LS_RANKS_REMOTE_DEVICE_H

#include "harness/backend/ranks/team.h"

typedef struct {
    ls_device device;
    ls_team *team;
    struct ls_remote_block *blocks; /* allocated, newest first */
    ls_error trouble;               /* of a release, for the next call to return */
} ls_remote_device;

/* Sets every call of the device, and leaves its name, flags, liberties and extension to the caller.
 */
void ls_init_remote_device(ls_remote_device *remote, ls_team *team);

#endif

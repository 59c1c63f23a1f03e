/* The ranks' devices as one device in this process, so that single ops and collectives can be
 * tested under a launcher too. Its memory is here; each call sends the whole allocations that it
 * touches, guards and all, and gets them back. */
#ifndef LS_RANKS_REMOTE_DEVICE_H
#define LS_RANKS_REMOTE_DEVICE_H

#include "harness/backend/ranks/team.h"

typedef struct {
    ls_device device;
    ls_team *team;
    struct ls_remote_block *blocks; /* allocated, newest first */
} ls_remote_device;

/* Sets every call of the device, and leaves its name, flags, liberties and extension to the caller.
 */
void ls_init_remote_device(ls_remote_device *remote, ls_team *team);

/* A rank's side: carries out the body of an LS_ORDER_CALL. The result overwrites a part of it. */
bool ls_make_remote_call(ls_device *device, int rank, char *body, ls_buffer *result,
                         ls_error *error);

#endif

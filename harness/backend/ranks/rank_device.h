/* A rank's device, as its executor sees it: the real one, with collectives that reach the other
 * processes and are noted in its progress. */
#ifndef LS_RANKS_RANK_DEVICE_H
#define LS_RANKS_RANK_DEVICE_H

#include "harness/backend/device_backend.h"
#include "harness/backend/ranks/fabric.h"
#include "harness/backend/ranks/keeper.h"
#include "reference/run/forwarder.h"

typedef enum {
    LS_SUMS_BY_DEVICE,  /* the device reaches its peers itself, as with NCCL */
    LS_SUMS_BY_FABRIC,  /* MPI's collectives, on a device in host memory */
    LS_SUMS_BY_COPYING, /* each rank fetches all inputs, and its device in host memory sums them */
} ls_summing;

typedef struct {
    ls_forwarder wrapper;
    ls_fabric *fabric;
    ls_progress *progress;
    ls_summing summing;
    ls_peers peers;
    ls_hook hook;
    int step; /* that is running; 0 outside a job */
} ls_rank_device;

/* Returns a backend for the fabric's rank. `self`, the fabric and the progress must outlive it. */
ls_backend *ls_open_rank_device(ls_rank_device *self, ls_fabric *fabric, ls_progress *progress,
                                const ls_backend_config *config, ls_error *error);

#endif

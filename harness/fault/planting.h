/* What the parts of a planted fault share. */
#ifndef LS_FAULT_PLANTING_H
#define LS_FAULT_PLANTING_H

#include "harness/backend/device_backend.h"
#include "harness/fault/changes.h"
#include "harness/lua/fault_file.h"
#include "reference/run/forwarder.h"

typedef struct ls_planting ls_planting;

typedef struct {
    ls_forwarder forwarder; /* to the sound device */
    ls_planting *planting;
} ls_spoiled_device;

struct ls_planting {
    ls_hook hook;
    ls_fault *fault;
    ls_backend *backend;
    ls_spoiled_device spoiled;
    int step;    /* of the op that is running; 0 outside a job */
    bool edited; /* the plan that is running */
    bool asleep; /* while a job runs without the fault, for comparison */
    bool broken; /* the fault's file has a mistake */
    ls_changes changes;
};

/* Returns the device that passes each op on to `sound`, and then shows it to the fault. */
ls_device *ls_spoil_device(ls_planting *planting, ls_device *sound);

/* For an error from the fault's file. It ends the case in a way that the case cannot undo. */
static inline bool ls_fault_broke(ls_planting *planting, ls_error *error) {
    planting->broken = true;
    error->status = LS_FAILED;
    return false;
}

#endif

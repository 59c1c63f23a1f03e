/* A device whose missing ops run on the CPU, so that a module with few ops can run whole jobs. */
#ifndef LS_BACKEND_BORROWER_H
#define LS_BACKEND_BORROWER_H

#include "harness/device/target.h"
#include "reference/run/forwarder.h"

#include <jansson.h>

typedef struct {
    ls_forwarder forwarder;
    ls_peers *peers; /* or NULL */
    /* {op: {type: "module", "cpu" or "cpu; module"}}, or NULL. The owner releases it. */
    json_t *places;
    bool used_device, used_cpu; /* the owner clears these */
} ls_borrower;

/* Makes `self->forwarder.device`. It claims the cards, features and liberties of `device`. */
void ls_borrow_for(ls_borrower *self, ls_device *device);

/* Adds the table `more`, which may be NULL, to *places. */
bool ls_merge_places(json_t **places, json_t *more, ls_error *error);

#endif

/* Bringing a step's fetches from the device into a trace. */
#ifndef LS_RUN_FETCHER_H
#define LS_RUN_FETCHER_H

#include "reference/run/trace.h"

/* Downloads pile up to this size before the device is made to wait for them. */
enum { LS_MOST_STAGED_BYTES = 16 << 20 };

typedef struct {
    ls_device *device;
    ls_trace *trace; /* NULL fetches nothing */
    int step;
    bool (*wanted)(const char *name); /* NULL for all */

    ls_piece *staged; /* their downloads may not have ended */
    int n_staged;
    size_t staged_bytes;
    ls_arena arena; /* holds them */
} ls_fetcher;

/* The piece's data is an address on the device. Its name and region must last until the end. */
bool ls_fetch(ls_fetcher *fetcher, const ls_piece *piece, ls_error *error);
/* Waits for the device even when `ok` is false, since downloads may be pending, and then keeps the
 * error. Afterwards the trace has all that was fetched. */
bool ls_finish_fetches(ls_fetcher *fetcher, bool ok, ls_error *error);

#endif

/* Workers that carry out orders in parallel. A crash, a hang or runaway memory costs one order. */
#ifndef LS_RUNNER_POOL_H
#define LS_RUNNER_POOL_H

#include "harness/runner/protocol.h"
#include "harness/runner/settings.h"

typedef struct ls_worker_pool ls_worker_pool;

/* A backend is opened for one device and timeout, so a worker that has others is replaced. */
typedef struct {
    ls_request request;
    const char *device; /* the only one to use; NULL for those of the settings */
    double timeout;     /* 0 for that of the settings */
} ls_order;

typedef struct {
    json_t *reply;      /* borrowed; NULL when the order failed */
    ls_error error;     /* then, why */
    bool timed_out;     /* and whether by its deadline */
    const char *output; /* the end of what the worker printed meanwhile */
    double seconds;
} ls_outcome;

typedef enum {
    LS_POOL_GO_ON,
    LS_POOL_REPLACE_WORKER, /* its backend may be damaged */
    LS_POOL_STOP,           /* orders under way are abandoned */
} ls_pool_step;

/* Orders start in the order of their numbers, and finish in any. */
typedef struct {
    int count;
    void (*prepare)(void *context, int number, ls_order *order); /* it comes zeroed */
    ls_pool_step (*finish)(void *context, int number, const ls_outcome *outcome);
    void *context;
} ls_orders;

/* Workers start when there is an order for them. `most_workers` caps the settings' jobs, and the
 * cores are shared among those that remain. The settings must outlive the pool. */
ls_worker_pool *ls_open_worker_pool(const ls_run_settings *settings, int most_workers,
                                    bool list_only, ls_error *error);
int ls_worker_pool_size(const ls_worker_pool *pool);
/* Returns early when told to stop, or on ls_interrupted. */
void ls_carry_out_orders(ls_worker_pool *pool, const ls_orders *orders);
void ls_close_worker_pool(ls_worker_pool *pool);

#endif

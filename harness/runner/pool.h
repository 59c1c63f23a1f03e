/* Workers that carry out orders in parallel. A crash, a hang or runaway memory costs one order. */
#ifndef LS_RUNNER_POOL_H
#define LS_RUNNER_POOL_H

#include "harness/runner/protocol.h"
#include "harness/runner/settings.h"

typedef struct ls_worker_pool ls_worker_pool;

/* What a worker is started with. One that was started otherwise is replaced. */
typedef struct {
    bool list_only;     /* it opens no backend */
    const char *device; /* the only one to use; NULL for those of the settings */
    double timeout;     /* 0 for that of the settings */
    int threads;
    bool alone; /* no other worker computes beside it, so its threads may be pinned */
} ls_worker_kind;

typedef struct {
    ls_request request;
    ls_worker_kind worker;
    int number; /* the caller's */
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

/* Each lane is one worker, which carries out one order at a time. The work is over when no lane is
 * busy and none is given an order. */
typedef struct {
    int lanes; /* at most LS_MAX_JOBS + 1; the workers of further lanes are closed */
    /* Asked again and again for each idle lane; false leaves it idle. The order comes zeroed. */
    bool (*next)(void *context, int lane, ls_order *order);
    ls_pool_step (*finish)(void *context, const ls_order *order, const ls_outcome *outcome);
    void (*tick)(void *context); /* optional; called some twenty times a second */
    void *context;
} ls_orders;

/* Workers start when there is an order for them. The settings must outlive the pool. */
ls_worker_pool *ls_open_worker_pool(const ls_run_settings *settings, ls_error *error);
/* Returns early when told to stop, or on ls_interrupted. */
void ls_carry_out_orders(ls_worker_pool *pool, const ls_orders *orders);
void ls_close_worker_pool(ls_worker_pool *pool);

#endif

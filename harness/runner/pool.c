#include "harness/runner/pool.h"

#include "harness/base/clock.h"
#include "harness/report/report.h"
#include "harness/runner/child.h"
#include "harness/runner/machine.h"
#include "harness/runner/signals.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum {
    TICK_MILLISECONDS = 50,   /* how often deadlines and memory are looked at */
    LEAST_START_SECONDS = 60, /* a short --timeout is not meant for starting a framework */
    EXIT_SECONDS = 10,
};

typedef struct {
    ls_child child;
    json_t *greeting; /* NULL until the worker is ready */
    bool busy;
    ls_order order; /* the latest, whose kind is the worker's */
    double started;
} worker_slot;

struct ls_worker_pool {
    const ls_run_settings *settings;
    int size; /* of the slots that have been used */
    int64_t memory_bytes;
    /* While orders are carried out. */
    const ls_orders *orders;
    bool stopped;
    worker_slot slots[LS_MAX_JOBS + 1];
};

ls_worker_pool *ls_open_worker_pool(const ls_run_settings *settings, ls_error *error) {
    ls_worker_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return ls_no_memory(error);
    pool->settings = settings;
    pool->memory_bytes =
        settings->worker.memory_mib ? settings->worker.memory_mib << 20 : ls_memory_bytes() / 5 * 4;
    return pool;
}

static bool end_worker(worker_slot *slot, double patience, ls_error *error) {
    json_decref(slot->greeting);
    slot->greeting = NULL;
    slot->busy = false;
    return !slot->child.pid || ls_child_end(&slot->child, patience, error);
}

static void kill_worker(worker_slot *slot) {
    ls_error ignored;
    end_worker(slot, 0, &ignored);
}

/* No case is to blame for trouble at exit, such as a leak that a sanitizer finds. */
static void retire_worker(worker_slot *slot) {
    ls_error error;
    ls_child_dismiss(&slot->child);
    if (end_worker(slot, ls_interrupted() ? 1 : EXIT_SECONDS, &error) || ls_interrupted())
        return;
    fprintf(stderr, "lockstep: warning: after its last case, %s\n", error.message);
    ls_print_output(stderr, slot->child.output);
}

static ls_worker_settings settings_for(const ls_worker_pool *pool, ls_order *order) {
    ls_worker_settings settings = pool->settings->worker;
    if (order->worker.device)
        settings.devices = (ls_names){&order->worker.device, 1};
    if (order->worker.timeout > 0)
        settings.timeout = order->worker.timeout;
    return settings;
}

static bool start_worker(const ls_worker_pool *pool, worker_slot *slot, ls_error *error) {
    const ls_worker_settings settings = settings_for(pool, &slot->order);
    const ls_worker_kind *kind = &slot->order.worker;
    ls_auto_arena arena = {0};
    ls_names arguments = {0};
    const bool listed = ls_names_add(&arena, &arguments, LS_CASE_WORKER) &&
                        (kind->list_only ? ls_names_add(&arena, &arguments, "--list-only")
                                         : ls_add_worker_arguments(&arena, &settings, &arguments));
    return listed ? ls_child_start(&slot->child, &arguments, kind->threads, kind->alone, error)
                  : ls_out_of_memory(error);
}

static void conclude(ls_worker_pool *pool, worker_slot *slot, ls_outcome *outcome) {
    outcome->output = slot->child.output;
    outcome->seconds = ls_clock_seconds() - slot->started;
    slot->busy = false;
    const ls_pool_step step = pool->orders->finish(pool->orders->context, &slot->order, outcome);
    ls_child_forget_output(&slot->child);
    if (step == LS_POOL_STOP)
        pool->stopped = true;
    if (step == LS_POOL_REPLACE_WORKER)
        retire_worker(slot);
}

/* The order's clock starts here, once the worker is ready. */
static void hand_over(ls_worker_pool *pool, worker_slot *slot) {
    slot->started = ls_clock_seconds();
    if (slot->order.request.kind == LS_ASK_GREETING)
        conclude(pool, slot, &(ls_outcome){.reply = slot->greeting});
    else
        ls_child_send(&slot->child, &slot->order.request);
}

static bool same_kind(const ls_worker_kind *a, const ls_worker_kind *b) {
    return a->list_only == b->list_only && a->timeout == b->timeout && a->threads == b->threads &&
           (a->device && b->device ? strcmp(a->device, b->device) == 0 : a->device == b->device);
}

/* False when there is no order for the slot. */
static bool assign(ls_worker_pool *pool, worker_slot *slot) {
    ls_order order;
    memset(&order, 0, sizeof order);
    if (!pool->orders->next(pool->orders->context, (int)(slot - pool->slots), &order))
        return false;
    if (slot->child.pid &&
        (!same_kind(&order.worker, &slot->order.worker) || ls_child_has_ended(&slot->child))) {
        retire_worker(slot);
        ls_child_forget_output(&slot->child);
    }
    slot->order = order;
    slot->busy = true;
    slot->started = ls_clock_seconds();
    ls_outcome outcome = {0};
    if (slot->child.pid)
        hand_over(pool, slot);
    else if (!start_worker(pool, slot, &outcome.error))
        conclude(pool, slot, &outcome);
    return true;
}

static void take_reply(ls_worker_pool *pool, worker_slot *slot, json_t *reply) {
    ls_outcome outcome = {0};
    const char *message = json_string_value(json_object_get(reply, "error"));
    if (message) {
        const json_int_t status = json_integer_value(json_object_get(reply, "status"));
        ls_error_set(&outcome.error, (ls_status)status, "%s", message);
        if (!slot->greeting) {
            retire_worker(slot);
            /* Whatever kept the backend from opening, it is not the fault of a case's file. */
            if (slot->order.request.kind != LS_ASK_GREETING)
                outcome.error.status = LS_FAILED;
        }
        conclude(pool, slot, &outcome);
    } else if (slot->greeting) {
        outcome.reply = reply;
        conclude(pool, slot, &outcome);
    } else {
        slot->greeting = json_incref(reply);
        hand_over(pool, slot);
    }
    json_decref(reply);
}

/* Looks at a busy worker, and concludes its order if that has come to any kind of end. */
static void attend(ls_worker_pool *pool, worker_slot *slot) {
    ls_outcome outcome = {0};
    json_t *reply = NULL;
    const ls_worker_settings settings = settings_for(pool, &slot->order);
    const bool ready = slot->greeting;
    const double allowed = fmax(ls_timeout_seconds(&settings), ready ? 0 : LEAST_START_SECONDS);
    const bool ended = ls_child_has_ended(&slot->child); /* first, so that no last reply is lost */
    if (!ls_child_receive(&slot->child, &reply, &outcome.error)) {
        kill_worker(slot);
    } else if (reply) {
        take_reply(pool, slot, reply);
        return;
    } else if (ended) {
        if (end_worker(slot, 1, &outcome.error))
            ls_error_set(&outcome.error, LS_FAILED, "the worker exited without an answer");
    } else if (ls_clock_seconds() - slot->started > allowed) {
        kill_worker(slot);
        outcome.timed_out = true;
        ls_error_set(&outcome.error, LS_FAILED, "timed out after %g s; see --timeout", allowed);
    } else {
        return;
    }
    if (!ready && !slot->order.worker.list_only)
        ls_error_prefix(&outcome.error, "while opening the backend");
    conclude(pool, slot, &outcome);
}

/* When the workers together hold too much, the largest goes. */
static void limit_memory(ls_worker_pool *pool) {
    worker_slot *largest = NULL;
    int64_t total = 0, most = 0;
    for (worker_slot *slot = pool->slots; slot < pool->slots + pool->size; slot++) {
        const int64_t bytes = slot->child.pid ? ls_resident_bytes(slot->child.pid) : 0;
        total += bytes;
        if (bytes > most) {
            most = bytes;
            largest = slot;
        }
    }
    if (!largest || total <= pool->memory_bytes)
        return;
    const bool busy = largest->busy;
    kill_worker(largest);
    ls_outcome outcome = {0};
    ls_error_set(&outcome.error, LS_FAILED,
                 "out of memory: the worker held %lld MiB, and all workers together may hold %lld "
                 "MiB; see --memory and --jobs",
                 (long long)(most >> 20), (long long)(pool->memory_bytes >> 20));
    if (busy)
        conclude(pool, largest, &outcome);
}

/* False when no worker is busy. */
static bool await_news(const ls_worker_pool *pool) {
    struct pollfd watched[2 * LS_LENGTH(pool->slots)];
    nfds_t count = 0;
    for (const worker_slot *slot = pool->slots; slot < pool->slots + pool->size; slot++) {
        if (slot->busy) {
            watched[count++] = (struct pollfd){.fd = slot->child.socket, .events = POLLIN};
            watched[count++] = (struct pollfd){.fd = slot->child.printing, .events = POLLIN};
        }
    }
    if (count)
        poll(watched, count, TICK_MILLISECONDS);
    return count;
}

static bool may_go_on(const ls_worker_pool *pool) {
    return !pool->stopped && !ls_interrupted();
}

static void retire_from(ls_worker_pool *pool, int first) {
    for (int i = first; i < pool->size; i++)
        ls_child_dismiss(&pool->slots[i].child);
    for (int i = first; i < pool->size; i++)
        retire_worker(&pool->slots[i]);
}

void ls_carry_out_orders(ls_worker_pool *pool, const ls_orders *orders) {
    retire_from(pool, orders->lanes);
    pool->size = orders->lanes;
    pool->orders = orders;
    pool->stopped = false;
    worker_slot *const end = pool->slots + pool->size;
    double ticked = ls_clock_seconds();
    while (may_go_on(pool)) {
        for (worker_slot *slot = pool->slots; slot < end; slot++)
            while (!slot->busy && may_go_on(pool) && assign(pool, slot))
                continue;
        if (!await_news(pool))
            break;
        for (worker_slot *slot = pool->slots; slot < end && may_go_on(pool); slot++)
            if (slot->busy)
                attend(pool, slot);
        if (may_go_on(pool) && ls_clock_seconds() - ticked > TICK_MILLISECONDS / 1e3) {
            limit_memory(pool);
            if (orders->tick)
                orders->tick(orders->context);
            ticked = ls_clock_seconds();
        }
    }
    for (worker_slot *slot = pool->slots; slot < end; slot++)
        if (slot->busy)
            kill_worker(slot);
}

void ls_close_worker_pool(ls_worker_pool *pool) {
    if (pool)
        retire_from(pool, 0);
    free(pool);
}

#include "harness/backend/device_backend.h"

#include "harness/backend/checkpoint.h"
#include "harness/backend/devices.h"
#include "harness/json.h"
#include "harness/judge/inspect.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    ls_backend backend; /* whose device is `device`, or the hook's wrapper round it */
    ls_device *device;
    ls_peers *peers;
    ls_hook *hook;
    const char *note;
} device_backend;

json_t *ls_liberties_json(const ls_liberties *liberties) {
    json_t *unrepeatable = json_array();
    for (const char *const *op = liberties->unrepeatable; op && *op; op++)
        json_array_append_new(unrepeatable, ls_json_text(*op));
    return json_pack("{s:o, s:b, s:b, s:b, s:b, s:b, s:o}", "ulps", ls_json_number(liberties->ulps),
                     "half_accumulator", liberties->half_accumulator, "half_split_k",
                     liberties->half_split_k, "tf32", liberties->tf32, "truncating_matmul",
                     liberties->truncating_matmul, "flushes_subnormals",
                     liberties->flushes_subnormals, "unrepeatable", unrepeatable);
}

static json_t *describe(ls_backend *backend) {
    const device_backend *self = (const device_backend *)backend;
    ls_device *device = self->device;
    json_t *json = json_pack("{s:o, s:b, s:b, s:o}", "name", ls_json_text(device->name), "gpu",
                             device->gpu, "simulated", device->simulated, "liberties",
                             ls_liberties_json(&device->liberties));
    if (self->note)
        json_object_set_new(json, "note", json_string(self->note));
    const ls_property *property = device->describe ? device->describe(device) : NULL;
    for (; property && property->key; property++)
        if (property->value && !json_object_get(json, property->key))
            json_object_set_new(json, property->key, ls_json_text(property->value));
    return json;
}

/* Tells the hook of each op, and passes the op on to the real watcher or the device. */
typedef struct {
    ls_watcher watcher;
    ls_hook *hook;
    ls_watcher *next;
} locator;

static bool locate_run(ls_watcher *watcher, ls_device *device, const ls_point *point,
                       const ls_call *call, ls_error *error) {
    const locator *self = (const locator *)watcher;
    self->hook->locate(self->hook, point);
    const bool ok = self->next ? self->next->run(self->next, device, point, call, error)
                               : device->run(device, point->rank, call, error);
    self->hook->locate(self->hook, NULL);
    return ok;
}

static bool locate_collective(ls_watcher *watcher, ls_device *device, const ls_point *point,
                              const ls_collective *collective, ls_error *error) {
    const locator *self = (const locator *)watcher;
    if (!device->collective)
        return ls_fail(error, LS_UNSUPPORTED, "%s has no collectives", device->name);
    self->hook->locate(self->hook, point);
    const bool ok = self->next
                        ? self->next->collective(self->next, device, point, collective, error)
                        : device->collective(device, collective, error);
    self->hook->locate(self->hook, NULL);
    return ok;
}

ls_trace *ls_run_watched(ls_backend *backend, const ls_job *job, ls_watcher *watcher,
                         ls_error *error) {
    const device_backend *self = (const device_backend *)backend;
    ls_hook *hook = self->hook;
    locator located = {{locate_run, locate_collective}, hook, watcher};
    ls_arena arena = {0};
    ls_plan plan;
    ls_trace *trace = NULL;
    if (ls_compile(job, &(ls_compile_options){.policy = &backend->policy}, &plan, &arena, error) &&
        (!hook || !hook->rewrite || hook->rewrite(hook, job, &plan, error))) {
        ls_checkpoint checkpoint = ls_new_checkpoint(job);
        const ls_execution execution = {
            .job = job,
            .plan = &plan,
            .device = backend->device,
            .policy = &backend->policy,
            .watcher = hook && hook->locate ? &located.watcher : watcher,
            .storage = &checkpoint.storage,
            .one_rank = self->peers != NULL,
            .rank = self->peers ? self->peers->rank : 0,
        };
        trace = ls_execute(&execution, error);
        ls_close_checkpoint(&checkpoint);
    }
    ls_arena_free(&arena);
    if (!trace || !hook || !hook->amend || hook->amend(hook, job, trace, error))
        return trace;
    ls_trace_free(trace);
    return NULL;
}

static ls_trace *run(ls_backend *backend, const ls_job *job, ls_error *error) {
    return ls_run_watched(backend, job, NULL, error);
}

static void close_backend(ls_backend *backend) {
    device_backend *self = (device_backend *)backend;
    self->device->close(self->device);
    free(self);
}

ls_peers *ls_backend_peers(const ls_backend *backend) {
    return ((const device_backend *)backend)->peers;
}

bool ls_takes_hooks(const ls_backend *backend) {
    return backend->run == run;
}

bool ls_set_hook(ls_backend *backend, ls_hook *hook, ls_error *error) {
    if (!ls_takes_hooks(backend))
        return ls_fail(error, LS_UNSUPPORTED, "this backend runs its jobs in other processes");
    device_backend *self = (device_backend *)backend;
    ls_device *device = hook && hook->wrap ? hook->wrap(hook, self->device, error) : self->device;
    if (!device)
        return false;
    self->hook = hook;
    backend->device = device;
    return true;
}

ls_backend *ls_new_device_backend(ls_device *device, ls_peers *peers, ls_error *error) {
    device_backend *self = malloc(sizeof *self);
    if (!self) {
        device->close(device);
        (void)ls_out_of_memory(error);
        return NULL;
    }
    *self = (device_backend){
        .backend = {.liberties = device->liberties,
                    .device = device,
                    .describe = describe,
                    .run = run,
                    .inspect = ls_inspect,
                    .close = close_backend},
        .device = device,
        .peers = peers,
    };
    return &self->backend;
}

void ls_note_fallback(ls_backend *backend, const char *asked_for) {
    if (strcmp(asked_for, "auto") == 0 && !backend->device->gpu)
        ((device_backend *)backend)->note =
            "No GPU was tested: none was found, so the cpu device ran the cases.";
}

ls_backend *ls_open_device_backend(const ls_backend_config *config, ls_error *error) {
    const ls_device_config device_config = {.options = config->options,
                                            .n_options = config->n_options,
                                            .only_rank = -1,
                                            .timeout_seconds = config->timeout_seconds};
    ls_device *device = ls_open_device(config->name, &device_config, error);
    ls_backend *backend = device ? ls_new_device_backend(device, NULL, error) : NULL;
    if (backend)
        ls_note_fallback(backend, config->name);
    return backend;
}

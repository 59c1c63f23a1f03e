#include "harness/backend/device_backend.h"

#include "harness/backend/borrower.h"
#include "harness/base/json.h"
#include "harness/device/devices.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    ls_backend backend; /* whose device is `device`, or the hook's wrapper round it */
    ls_device *device;
    ls_target target;
    bool borrows;
    ls_borrower borrower; /* for jobs alone, so that a kernel test never meets the CPU */
    const char *note;
} device_backend;

static json_t *names_json(const char *const *names) {
    json_t *list = json_array();
    for (const char *const *name = names; name && *name; name++)
        json_array_append_new(list, ls_json_text(*name));
    return list;
}

json_t *ls_liberties_json(const ls_liberties *liberties) {
    json_t *json =
        json_pack("{s:o, s:b, s:b, s:b, s:b, s:b, s:o}", "ulps", ls_json_number(liberties->ulps),
                  "half_accumulator", liberties->half_accumulator, "half_split_k",
                  liberties->half_split_k, "tf32", liberties->tf32, "truncating_matmul",
                  liberties->truncating_matmul, "flushes_subnormals", liberties->flushes_subnormals,
                  "unrepeatable", names_json(liberties->unrepeatable));
    if (liberties->fp8_sum_bits == 0)
        return json;
    return ls_json_merged(json, json_pack("{s:i, s:i}", "fp8_sum_bits", liberties->fp8_sum_bits,
                                          "fp8_sum_span", liberties->fp8_sum_span));
}

static json_t *cards_json(const ls_extension *extension) {
    json_t *cards = json_array();
    for (const ls_card *card = extension->cards; card < extension->cards + extension->n_cards;
         card++)
        cards = ls_json_plus(cards, json_pack("{s:o, s:o, s:I}", "name", ls_json_text(card->name),
                                              "uuid", ls_json_text(card->uuid), "memory_bytes",
                                              (json_int_t)card->memory_bytes));
    return cards;
}

static json_t *describe(ls_backend *backend) {
    const device_backend *self = (const device_backend *)backend;
    ls_device *device = self->device;
    json_t *json = json_pack("{s:o, s:b, s:b, s:o}", "name", ls_json_text(device->name), "gpu",
                             device->gpu, "simulated", device->simulated, "liberties",
                             ls_liberties_json(&device->liberties));
    if (device->extension && device->extension->n_cards > 0)
        json_object_set_new(json, "cards", cards_json(device->extension));
    if (device->extension && device->extension->features)
        json_object_set_new(json, "features", names_json(device->extension->features));
    if (self->note)
        json_object_set_new(json, "note", json_string(self->note));
    if (json_object_size(self->borrower.places) > 0)
        json_object_set_new(json, "ops", json_deep_copy(self->borrower.places));
    const ls_property *property = device->describe ? device->describe(device) : NULL;
    for (; property && property->key; property++)
        if (property->value && !json_object_get(json, property->key))
            json_object_set_new(json, property->key, ls_json_text(property->value));
    return json;
}

/* A job that ran wholly on the CPU says nothing of the device. */
static ls_trace *refuse_if_all_borrowed(device_backend *self, ls_trace *trace, ls_error *error) {
    const bool all_borrowed = self->borrower.used_cpu && !self->borrower.used_device;
    self->borrower.used_cpu = self->borrower.used_device = false;
    if (!trace || !all_borrowed)
        return trace;
    ls_trace_free(trace);
    return ls_fail_null(error, LS_UNSUPPORTED, "%s has none of the job's ops", self->device->name);
}

static void begin_case(ls_backend *backend) {
    json_object_clear(((device_backend *)backend)->borrower.places);
}

static ls_trace *run(ls_backend *backend, const ls_job *job, ls_error *error) {
    device_backend *self = (device_backend *)backend;
    return refuse_if_all_borrowed(self, ls_run_watched(&self->target, job, NULL, error), error);
}

static ls_trace *inspect(ls_backend *backend, const ls_job *job, const ls_inspection *inspection,
                         ls_verdict *verdict, ls_error *error) {
    device_backend *self = (device_backend *)backend;
    ls_trace *trace = ls_inspect(&self->target, job, inspection, verdict, error);
    return refuse_if_all_borrowed(self, trace, error);
}

static void close_backend(ls_backend *backend) {
    device_backend *self = (device_backend *)backend;
    self->device->close(self->device);
    json_decref(self->borrower.places);
    free(self);
}

static void use_device(device_backend *self, ls_device *device) {
    self->backend.device = device;
    ls_borrow_for(&self->borrower, device);
    self->target.device = self->borrows ? &self->borrower.forwarder.device : device;
}

const ls_target *ls_backend_target(const ls_backend *backend) {
    return backend->run == run ? &((const device_backend *)backend)->target : NULL;
}

bool ls_set_hook(ls_backend *backend, ls_hook *hook, ls_error *error) {
    if (!ls_backend_target(backend))
        return ls_fail(error, LS_UNSUPPORTED, "this backend runs its jobs in other processes");
    device_backend *self = (device_backend *)backend;
    ls_device *device = hook && hook->wrap ? hook->wrap(hook, self->device, error) : self->device;
    if (!device)
        return false;
    self->target.hook = hook;
    use_device(self, device);
    return true;
}

ls_backend *ls_new_device_backend(ls_device *device, ls_peers *peers, ls_error *error) {
    device_backend *self = malloc(sizeof *self);
    if (!self) {
        device->close(device);
        return ls_no_memory(error);
    }
    *self = (device_backend){
        .backend = {.liberties = device->liberties,
                    .device = device,
                    .describe = describe,
                    .begin_case = begin_case,
                    .run = run,
                    .inspect = inspect,
                    .close = close_backend},
        .device = device,
        .target = {device, &self->backend.policy, .peers = peers},
        .borrower.peers = peers,
    };
    return &self->backend;
}

void ls_configure_backend(ls_backend *backend, const ls_backend_config *config) {
    device_backend *self = (device_backend *)backend;
    if (strcmp(config->name, "auto") == 0 && !backend->device->gpu)
        self->note = "No GPU was tested: none was found, so the cpu device ran the cases.";
    self->borrows = config->borrows;
    use_device(self, backend->device);
}

ls_backend *ls_open_device_backend(const ls_backend_config *config, ls_error *error) {
    const ls_device_config device_config = {.options = config->options,
                                            .n_options = config->n_options,
                                            .only_rank = -1,
                                            .timeout_seconds = config->timeout_seconds};
    ls_device *device = ls_open_device(config->name, &device_config, error);
    ls_backend *backend = device ? ls_new_device_backend(device, NULL, error) : NULL;
    if (backend)
        ls_configure_backend(backend, config);
    return backend;
}

#include "harness/backend/ranks/rank_device.h"

#include "harness/backend/ranks/status.h"
#include "harness/device/devices.h"
#include "reference/run/host_memory.h"

#include <stdlib.h>
#include <string.h>

#define OWNER(pointer, member)                                                                     \
    ((ls_rank_device *)((char *)(pointer)-offsetof(ls_rank_device, member)))

static ls_device *inner(ls_device *wrapper) {
    return OWNER(wrapper, wrapper)->device;
}

static bool spread(ls_fabric *fabric, int root, const int *ranks, int size, void *data,
                   size_t bytes, ls_error *error) {
    if (fabric->rank != root)
        return fabric->receive(fabric, LS_LANE_DATA, root, data, bytes, error);
    for (int member = 0; member < size; member++)
        if (ranks[member] != root &&
            !fabric->send(fabric, LS_LANE_DATA, ranks[member], data, bytes, error))
            return false;
    return true;
}

/* The members take turns, so that no two wait to send to each other. */
static bool gather(ls_fabric *fabric, const int *ranks, int size, const void *mine, void *all,
                   size_t bytes, ls_error *error) {
    for (int member = 0; bytes > 0 && member < size; member++) {
        void *part = (char *)all + (size_t)member * bytes;
        if (ranks[member] == fabric->rank)
            memmove(part, mine, bytes);
        if (!spread(fabric, ranks[member], ranks, size, part, bytes, error))
            return false;
    }
    return true;
}

static bool gather_for_audit(ls_peers *peers, const int *ranks, int size, const void *mine,
                             void *all, size_t bytes, ls_error *error) {
    ls_announce(peers->rank, LS_NEWS_WAITING, 0, "");
    const bool ok = gather(OWNER(peers, peers)->fabric, ranks, size, mine, all, bytes, error);
    ls_announce(peers->rank, LS_NEWS_LEFT, 0, "");
    return ok;
}

static bool broadcast(void *context, const int *ranks, int size, void *data, size_t bytes,
                      ls_error *error) {
    return spread(context, ranks[0], ranks, size, data, bytes, error);
}

static bool sum_by_copying(const ls_rank_device *self, const ls_collective *collective, int member,
                           ls_error *error) {
    const size_t bytes = ls_bytes(&collective->inputs[member].type);
    char *all = malloc((size_t)collective->size * bytes + 1);
    if (!all)
        return ls_out_of_memory(error);
    ls_collective whole = *collective;
    for (int other = 0; other < whole.size; other++)
        whole.inputs[other].data = all + (size_t)other * bytes;
    const bool ok = gather(self->fabric, whole.ranks, whole.size, collective->inputs[member].data,
                           all, bytes, error) &&
                    self->device->collective(self->device, &whole, error);
    free(all);
    return ok;
}

static void announce_collective(ls_rank_device *self, const ls_collective *collective) {
    char ranks[4 * LS_MAX_RANKS] = "", step[32] = "", text[2 * sizeof(ls_text)];
    for (int member = 0; member < collective->size; member++)
        snprintf(ranks + strlen(ranks), sizeof ranks - strlen(ranks), "%s%d", member ? "," : "",
                 collective->ranks[member]);
    if (self->step)
        snprintf(step, sizeof step, " in step %d", self->step);
    snprintf(text, sizeof text, "%s of %s over ranks %s%s", collective->op,
             ls_type_text(&collective->inputs[0].type).text, ranks, step);
    ls_announce(self->fabric->rank, LS_NEWS_ENTERED, ++self->collectives, text);
}

static bool run_collective(ls_device *wrapper, const ls_collective *collective, ls_error *error) {
    ls_rank_device *self = OWNER(wrapper, wrapper);
    int member = 0;
    while (member < collective->size && collective->ranks[member] != self->fabric->rank)
        member++;
    if (member == collective->size)
        return ls_fail(error, LS_FAILED, "rank %d is no member of its %s", self->fabric->rank,
                       collective->op);
    announce_collective(self, collective);
    const bool ok = self->summing == LS_SUMS_BY_DEVICE
                        ? self->device->collective(self->device, collective, error)
                    : self->summing == LS_SUMS_BY_FABRIC
                        ? self->fabric->collective(self->fabric, collective, member, error)
                        : sum_by_copying(self, collective, member, error);
    ls_announce(self->fabric->rank, LS_NEWS_LEFT, 0, "");
    return ok;
}

static const ls_property *describe(ls_device *wrapper) {
    return inner(wrapper)->describe ? inner(wrapper)->describe(inner(wrapper)) : NULL;
}

static void *allocate(ls_device *wrapper, int rank, size_t bytes, ls_error *error) {
    return inner(wrapper)->allocate(inner(wrapper), rank, bytes, error);
}

static void release(ls_device *wrapper, int rank, void *address) {
    inner(wrapper)->release(inner(wrapper), rank, address);
}

static bool upload(ls_device *wrapper, int rank, void *to, const void *from, size_t bytes,
                   ls_error *error) {
    return inner(wrapper)->upload(inner(wrapper), rank, to, from, bytes, error);
}

static bool download(ls_device *wrapper, int rank, void *to, const void *from, size_t bytes,
                     ls_error *error) {
    return inner(wrapper)->download(inner(wrapper), rank, to, from, bytes, error);
}

static bool run(ls_device *wrapper, int rank, const ls_call *call, ls_error *error) {
    return inner(wrapper)->run(inner(wrapper), rank, call, error);
}

static bool finish(ls_device *wrapper, ls_error *error) {
    return inner(wrapper)->finish(inner(wrapper), error);
}

static void close_device(ls_device *wrapper) {
    inner(wrapper)->close(inner(wrapper));
}

static void locate(ls_hook *hook, const ls_point *point) {
    OWNER(hook, hook)->step = point ? point->step : 0;
}

/* The reference's sums are correctly rounded, which MPI's are not. */
static ls_summing choose_summing(const ls_device *device, const ls_fabric *fabric) {
    if (!ls_uses_host_memory(device))
        return LS_SUMS_BY_DEVICE;
    return fabric->collective && strcmp(device->name, "reference") != 0 ? LS_SUMS_BY_FABRIC
                                                                        : LS_SUMS_BY_COPYING;
}

ls_backend *ls_open_rank_device(ls_rank_device *self, ls_fabric *fabric,
                                const ls_backend_config *config, ls_error *error) {
    const ls_device_config device_config = {.options = config->options,
                                            .n_options = config->n_options,
                                            .only_rank = fabric->rank,
                                            .local_index = fabric->local_index,
                                            .local_count = fabric->local_count,
                                            .broadcast = broadcast,
                                            .context = fabric,
                                            .timeout_seconds = config->timeout_seconds};
    ls_device *device = ls_open_device(config->name, &device_config, error);
    if (!device)
        return NULL;
    *self = (ls_rank_device){
        .wrapper = {device->name, device->gpu, device->simulated, device->liberties, describe,
                    allocate, release, upload, download, run,
                    device->collective ? run_collective : NULL, finish, close_device},
        .device = device,
        .fabric = fabric,
        .summing = choose_summing(device, fabric),
        .peers = {fabric->rank, gather_for_audit},
        .hook = {.locate = locate},
    };
    ls_backend *backend = ls_new_device_backend(&self->wrapper, &self->peers, error);
    if (backend)
        ls_configure_backend(backend, config);
    if (backend && !ls_set_hook(backend, &self->hook, error)) {
        backend->close(backend);
        return NULL;
    }
    return backend;
}

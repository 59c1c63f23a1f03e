#include "harness/backend/ranks/rank_device.h"

#include "harness/device/devices.h"
#include "reference/run/host_memory.h"

#include <stdlib.h>
#include <string.h>

#define OWNER(pointer, member)                                                                     \
    ((ls_rank_device *)((char *)(pointer)-offsetof(ls_rank_device, member)))

static void note_waiting(ls_progress *progress, bool waiting) {
    progress->waiting = waiting;
    progress->events++;
}

static bool spread(const ls_rank_device *self, int root, const int *ranks, int size, void *data,
                   size_t bytes, ls_error *error) {
    ls_fabric *fabric = self->fabric;
    note_waiting(self->progress, true);
    bool ok = fabric->rank == root || fabric->receive(fabric, root, data, bytes, error);
    for (int member = 0; ok && fabric->rank == root && member < size; member++)
        ok = ranks[member] == root || fabric->send(fabric, ranks[member], data, bytes, error);
    note_waiting(self->progress, self->progress->in_collective);
    return ok;
}

/* The members take turns, so that no two wait to send to each other. */
static bool gather(ls_peers *peers, const int *ranks, int size, const void *mine, void *all,
                   size_t bytes, ls_error *error) {
    for (int member = 0; bytes > 0 && member < size; member++) {
        void *part = (char *)all + (size_t)member * bytes;
        if (ranks[member] == peers->rank)
            memmove(part, mine, bytes);
        if (!spread(OWNER(peers, peers), ranks[member], ranks, size, part, bytes, error))
            return false;
    }
    return true;
}

static bool broadcast(void *context, const int *ranks, int size, void *data, size_t bytes,
                      ls_error *error) {
    return spread(context, ranks[0], ranks, size, data, bytes, error);
}

static bool sum_by_copying(ls_rank_device *self, const ls_collective *collective, int member,
                           ls_error *error) {
    const size_t bytes = ls_bytes(&collective->inputs[member].type);
    ls_auto_free char *all = malloc((size_t)collective->size * bytes + 1);
    if (!all)
        return ls_out_of_memory(error);
    ls_collective whole = *collective;
    for (int other = 0; other < whole.size; other++)
        whole.inputs[other].data = all + (size_t)other * bytes;
    return gather(&self->peers, whole.ranks, whole.size, collective->inputs[member].data, all,
                  bytes, error) &&
           self->wrapper.inner->collective(self->wrapper.inner, &whole, error);
}

static void note_collective(ls_rank_device *self, const ls_collective *collective) {
    char ranks[4 * LS_MAX_RANKS] = "", step[32] = "";
    for (int member = 0; member < collective->size; member++)
        snprintf(ranks + strlen(ranks), sizeof ranks - strlen(ranks), "%s%d", member ? "," : "",
                 collective->ranks[member]);
    if (self->step)
        snprintf(step, sizeof step, " in step %d", self->step);
    ls_progress *progress = self->progress;
    snprintf(progress->last_collective, sizeof progress->last_collective,
             "%.20s of %.48s over ranks %.15s%.20s", collective->op,
             ls_type_text(&collective->inputs[0].type).text, ranks, step);
    progress->collectives++;
    progress->in_collective = true;
    note_waiting(progress, true);
}

static bool run_collective(ls_device *wrapper, const ls_collective *collective, ls_error *error) {
    ls_rank_device *self = OWNER(wrapper, wrapper);
    int member = 0;
    while (member < collective->size && collective->ranks[member] != self->fabric->rank)
        member++;
    if (member == collective->size)
        return ls_fail(error, LS_FAILED, "rank %d is no member of its %s", self->fabric->rank,
                       collective->op);
    note_collective(self, collective);
    const bool ok = self->summing == LS_SUMS_BY_DEVICE
                        ? self->wrapper.inner->collective(self->wrapper.inner, collective, error)
                    : self->summing == LS_SUMS_BY_FABRIC
                        ? self->fabric->collective(self->fabric, collective, member, error)
                        : sum_by_copying(self, collective, member, error);
    self->progress->in_collective = false;
    note_waiting(self->progress, false);
    return ok;
}

static void close_device(ls_device *wrapper) {
    ls_device *inner = ((ls_forwarder *)wrapper)->inner;
    inner->close(inner);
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

ls_backend *ls_open_rank_device(ls_rank_device *self, ls_fabric *fabric, ls_progress *progress,
                                const ls_backend_config *config, ls_error *error) {
    *self = (ls_rank_device){.fabric = fabric,
                             .progress = progress,
                             .peers = {fabric->rank, gather},
                             .hook = {.locate = locate}};
    const ls_device_config device_config = {.options = config->options,
                                            .n_options = config->n_options,
                                            .only_rank = fabric->rank,
                                            .local_index = fabric->local_index,
                                            .local_count = fabric->local_count,
                                            .broadcast = broadcast,
                                            .context = self,
                                            .timeout_seconds = config->timeout_seconds};
    ls_device *device = ls_open_device(config->name, &device_config, error);
    if (!device)
        return NULL;
    self->summing = choose_summing(device, fabric);
    ls_forward(&self->wrapper, device, device->extension);
    self->wrapper.device.collective = device->collective ? run_collective : NULL;
    self->wrapper.device.close = close_device;
    ls_backend *backend = ls_new_device_backend(&self->wrapper.device, &self->peers, error);
    if (backend)
        ls_configure_backend(backend, config);
    if (backend && !ls_set_hook(backend, &self->hook, error)) {
        backend->close(backend);
        return NULL;
    }
    return backend;
}

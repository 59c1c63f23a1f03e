/* Choosing how each group's collectives travel. At a group's first collective its members tell each
 * other their GPU and whether they have NCCL. It serves if all have it and no two share a GPU;
 * otherwise the group uses copies. All decide from the same facts, so all take the same route. A
 * failure drops every route, and the next collective chooses again. */
#include "kernels/cuda/cuda_device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What decides whether a member can use NCCL. */
typedef struct {
    cudaUUID_t gpu;
    bool has_nccl;
} member_facts;

/* NCCL refuses two ranks on one GPU of one host. So each process poses as a host of its own, and
 * they meet over sockets on the loopback interface. NCCL reads these once, at its first use. */
static bool pose_as_host(int rank, ls_error *error) {
    char host[32];
    snprintf(host, sizeof host, "lockstep-rank-%d", rank);
    const ls_property settings[] = {{"NCCL_HOSTID", host},        {"NCCL_NET", "Socket"},
                                    {"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_P2P_DISABLE", "1"},
                                    {"NCCL_SHM_DISABLE", "1"},    {"NCCL_IB_DISABLE", "1"},
                                    {"NCCL_NVLS_ENABLE", "0"},    {"NCCL_RAS_ENABLE", "0"}};
    for (int i = 0; i < LS_LENGTH(settings); i++)
        if (setenv(settings[i].key, settings[i].value, 1) != 0)
            return ls_out_of_memory(error);
    return true;
}

bool ls_cuda_prepare_nccl(ls_cuda_device *device, const ls_cuda_options *options, ls_error *error) {
    device->nccl_mode = options->nccl;
    if (options->nccl == LS_NCCL_OFF) {
        ls_error_set(&device->nccl_absence, LS_UNAVAILABLE, "turned off by nccl=off");
        return true;
    }
    const bool loopback = options->nccl == LS_NCCL_LOOPBACK;
    if (loopback && device->config.only_rank >= 0 && !pose_as_host(device->config.only_rank, error))
        return false;
    device->nccl = ls_nccl_load(options->nccl_library, &device->config, &device->nccl_absence);
    /* Whoever asked for NCCL by name must not get a run without it. */
    if (!device->nccl && (loopback || options->nccl_library)) {
        *error = device->nccl_absence;
        return false;
    }
    return true;
}

bool ls_cuda_broadcast(const ls_cuda_device *device, const ls_cuda_group *group, int member,
                       void *data, size_t bytes, ls_error *error) {
    const ls_device_config *config = &device->config;
    if (!config->broadcast)
        return ls_fail(error, LS_UNSUPPORTED, "this process has no way to reach the other ranks");
    int ranks[LS_MAX_RANKS];
    for (int i = 0; i < group->size; i++)
        ranks[i] = group->ranks[(member + i) % group->size];
    return config->broadcast(config->context, ranks, group->size, data, bytes, error);
}

static bool choose(const ls_cuda_device *device, ls_cuda_route *route, ls_error *error) {
    const ls_cuda_group *group = &route->group;
    const bool in_processes = device->config.only_rank >= 0;
    const bool may_share = in_processes && device->nccl_mode == LS_NCCL_LOOPBACK;
    member_facts facts[LS_MAX_RANKS] = {0};
    for (int i = 0; i < group->size; i++) {
        if (group->gpus[i])
            facts[i] = (member_facts){group->gpus[i]->properties.uuid, device->nccl != NULL};
        if (in_processes && !ls_cuda_broadcast(device, group, i, &facts[i], sizeof *facts, error))
            return false;
        if (!facts[i].has_nccl)
            route->why_not_nccl = device->nccl ? "a rank lacks it" : device->nccl_absence.message;
        for (int j = 0; j < i && !may_share; j++)
            if (memcmp(&facts[i].gpu, &facts[j].gpu, sizeof facts->gpu) == 0)
                route->why_not_nccl = "ranks shared a GPU";
    }
    return true;
}

/* NCCL takes its buffers from the driver, which has none while the pools hold all that is idle. */
static bool connect_nccl(ls_cuda_device *device, ls_cuda_group *group, ls_error *error) {
    for (int i = 0; i < group->size; i++)
        if (group->gpus[i] && !ls_cuda_shrink_pool(group->gpus[i], error))
            return false;
    return ls_nccl_connect(device->nccl, group, error);
}

static ls_cuda_route *find_route(ls_cuda_device *device, const ls_cuda_group *group,
                                 ls_error *error) {
    for (ls_cuda_route *route = device->routes; route; route = route->next)
        if (route->group.size == group->size &&
            memcmp(route->group.ranks, group->ranks, sizeof group->ranks) == 0)
            return route;
    ls_cuda_route *route = malloc(sizeof *route);
    if (!route)
        return ls_no_memory(error);
    *route = (ls_cuda_route){.group = *group, .next = device->routes};
    device->routes = route;
    if (choose(device, route, error) &&
        (route->why_not_nccl || connect_nccl(device, &route->group, error)))
        return route;
    return NULL;
}

static bool travel(ls_cuda_device *device, const ls_cuda_group *group,
                   const ls_collective *collective, ls_error *error) {
    const ls_cuda_route *route = find_route(device, group, error);
    if (!route)
        return false;
    if (route->why_not_nccl) {
        device->why_not_nccl = route->why_not_nccl;
        return ls_cuda_copy_collective(device, group, collective, error);
    }
    if (!ls_nccl_run(device->nccl, &route->group, collective, error))
        return false;
    device->used_nccl = true;
    return true;
}

static bool is_offered(const char *op) {
    static const char *const names[] = {"all_reduce", "all_gather", "reduce_scatter", "send",
                                        "all_to_all"};
    for (int i = 0; i < LS_LENGTH(names); i++)
        if (strcmp(names[i], op) == 0)
            return true;
    return false;
}

bool ls_cuda_collective(ls_device *base, const ls_collective *collective, ls_error *error) {
    ls_cuda_device *device = (ls_cuda_device *)base;
    if (!is_offered(collective->op))
        return ls_fail(error, LS_UNSUPPORTED, "the cuda device has no collective %s",
                       collective->op);
    ls_cuda_group group = {.size = collective->size};
    for (int i = 0; i < group.size; i++) {
        group.ranks[i] = collective->ranks[i];
        if (device->config.only_rank >= 0 && device->config.only_rank != group.ranks[i])
            continue;
        group.gpus[i] = ls_cuda_enter(device, group.ranks[i], error);
        if (!group.gpus[i])
            return false;
    }
    if (ls_elements(&collective->inputs[0].type) == 0)
        return true;
    /* For one rank NCCL would only copy, which must not count as having exercised it. */
    if (group.size == 1)
        return ls_cuda_copy_collective(device, &group, collective, error);
    if (travel(device, &group, collective, error))
        return true;
    ls_cuda_drop_routes(device);
    return ls_fail_within(error, "%s of %d ranks", collective->op, group.size);
}

bool ls_cuda_poll_routes(ls_cuda_device *device, ls_error *error) {
    for (const ls_cuda_route *route = device->routes; route; route = route->next)
        if (!route->why_not_nccl && !ls_nccl_poll(device->nccl, &route->group, error))
            return false;
    return true;
}

void ls_cuda_drop_routes(ls_cuda_device *device) {
    while (device->routes) {
        ls_cuda_route *route = device->routes;
        device->routes = route->next;
        ls_nccl_abort(device->nccl, &route->group);
        free(route);
    }
}

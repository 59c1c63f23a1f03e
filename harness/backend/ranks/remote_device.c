/* An order's body is a call_header and then the bytes of the blocks that are that rank's own.
 * The rank answers with what those blocks hold after the call. */
#include "harness/backend/ranks/remote_device.h"

#include "reference/graph/op.h"
#include "reference/run/forwarder.h"
#include "reference/run/host_memory.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TENSORS = 64 };
_Static_assert(MOST_TENSORS + 3 <= LS_MOST_PARTS, "a length, an order, a header and the blocks");

typedef struct ls_remote_block {
    struct ls_remote_block *next;
    size_t size;
    int rank;
    max_align_t data[];
} block;

typedef struct {
    char op[64];
    ls_attrs attrs;
    int rank;                      /* that runs the op; -1 for a collective */
    int size, ranks[LS_MAX_RANKS]; /* of a collective */
    int n_inputs, n_tensors, n_blocks;
    struct {
        ls_type type;
        int block;
        size_t offset;
    } tensors[MOST_TENSORS];
    struct {
        int rank;
        size_t size;
    } blocks[MOST_TENSORS];
} call_header;

typedef struct {
    ls_collector collector;
    call_header header;
    block *blocks[MOST_TENSORS];
} pending_call;

static void *allocate(ls_device *device, int rank, size_t bytes, ls_error *error) {
    ls_remote_device *remote = (ls_remote_device *)device;
    block *fresh = calloc(1, sizeof *fresh + bytes);
    if (!fresh) {
        ls_error_set(error, LS_FAILED, "out of memory: rank %d's %zu bytes need a copy here", rank,
                     bytes);
        return NULL;
    }
    *fresh = (block){remote->blocks, bytes, rank};
    remote->blocks = fresh;
    return fresh->data;
}

static void release(ls_device *device, int rank, void *address) {
    (void)rank;
    for (block **link = &((ls_remote_device *)device)->blocks; *link; link = &(*link)->next) {
        block *found = *link;
        if (found->data == address) {
            *link = found->next;
            free(found);
            return;
        }
    }
}

static bool add_tensors(pending_call *call, const ls_remote_device *remote,
                        const ls_tensor *tensors, int count, ls_error *error) {
    call_header *header = &call->header;
    if (header->n_tensors + count > MOST_TENSORS)
        return ls_fail(error, LS_UNSUPPORTED, "a single op under a launcher has at most %d tensors",
                       MOST_TENSORS);
    for (const ls_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        block *home = remote->blocks;
        while (home && (uintptr_t)tensor->data - (uintptr_t)home->data > home->size)
            home = home->next;
        if (!home)
            return ls_fail(error, LS_FAILED, "%s: a tensor is not in the device's memory",
                           header->op);
        int index = 0;
        while (index < header->n_blocks && call->blocks[index] != home)
            index++;
        header->n_blocks += index == header->n_blocks;
        call->blocks[index] = home;
        header->blocks[index].rank = home->rank;
        header->blocks[index].size = home->size;
        header->tensors[header->n_tensors].type = tensor->type;
        header->tensors[header->n_tensors].block = index;
        header->tensors[header->n_tensors++].offset =
            (uintptr_t)tensor->data - (uintptr_t)home->data;
    }
    return true;
}

static bool take_blocks(ls_collector *collector, const ls_rank_answer *answer, ls_buffer body,
                        ls_error *error) {
    const pending_call *call = (const pending_call *)collector;
    size_t at = 0;
    for (int index = 0; index < call->header.n_blocks; index++) {
        block *home = call->blocks[index];
        if (home->rank != answer->rank)
            continue;
        if (home->size > body.size - at)
            return ls_fail(error, LS_FAILED, "rank %d's answer is too short", answer->rank);
        memcpy(home->data, (const char *)body.data + at, home->size);
        at += home->size;
    }
    return true;
}

static void give_blocks(ls_collector *collector, int rank, ls_outbox *outbox) {
    const pending_call *call = (const pending_call *)collector;
    for (int index = 0; index < call->header.n_blocks; index++)
        if (call->blocks[index]->rank == rank)
            ls_outbox_add(outbox, call->blocks[index]->data, call->blocks[index]->size);
}

static bool send_call(ls_remote_device *remote, pending_call *call, ls_error *error) {
    ls_rank_order order = {.kind = LS_ORDER_CALL};
    for (int index = 0; index < call->header.n_blocks; index++)
        if (call->blocks[index]->rank >= order.n_ranks)
            order.n_ranks = call->blocks[index]->rank + 1;
    call->collector = (ls_collector){take_blocks, give_blocks};
    return ls_team_order(remote->team, &order, (ls_buffer){&call->header, sizeof call->header},
                         &call->collector, error);
}

static bool run(ls_device *device, int rank, const ls_call *op, ls_error *error) {
    ls_remote_device *remote = (ls_remote_device *)device;
    pending_call call = {.header = {.attrs = op->attrs, .rank = rank, .n_inputs = op->n_inputs}};
    snprintf(call.header.op, sizeof call.header.op, "%s", op->op);
    return add_tensors(&call, remote, op->inputs, op->n_inputs, error) &&
           add_tensors(&call, remote, op->outputs, op->n_outputs, error) &&
           send_call(remote, &call, error);
}

static bool collective(ls_device *device, const ls_collective *op, ls_error *error) {
    ls_remote_device *remote = (ls_remote_device *)device;
    pending_call call = {.header = {.rank = -1, .size = op->size, .n_inputs = op->size}};
    snprintf(call.header.op, sizeof call.header.op, "%s", op->op);
    memcpy(call.header.ranks, op->ranks, sizeof call.header.ranks);
    return add_tensors(&call, remote, op->inputs, op->size, error) &&
           add_tensors(&call, remote, op->outputs, op->size, error) &&
           send_call(remote, &call, error);
}

static void close_device(ls_device *device) {
    const ls_remote_device *remote = (const ls_remote_device *)device;
    while (remote->blocks)
        release(device, 0, remote->blocks->data);
}

void ls_init_remote_device(ls_remote_device *remote, ls_team *team) {
    *remote = (ls_remote_device){.team = team};
    ls_device *device = &remote->device;
    ls_use_host_memory(device);
    device->allocate = allocate;
    device->release = release;
    device->run = run;
    device->collective = collective;
    device->close = close_device;
}

/* `addresses` are those of the blocks on the device; NULL for other ranks' blocks. */
static bool call_device(ls_device *device, int rank, const call_header *header,
                        void *const *addresses, ls_error *error) {
    ls_tensor tensors[MOST_TENSORS];
    bool involved = false;
    for (int index = 0; index < header->n_tensors; index++) {
        char *base = addresses[header->tensors[index].block];
        tensors[index] = (ls_tensor){header->tensors[index].type,
                                     base ? base + header->tensors[index].offset : NULL};
        involved |= base != NULL;
    }
    if (!involved)
        return true;
    const ls_op_def *def = ls_find_op(header->op); /* the program knows only rank 0's features */
    if (def && def->flags & LS_OP_FEATURE && !ls_device_has(device, header->op))
        return ls_fail(error, LS_UNSUPPORTED, "rank %d's device has no %s", rank, header->op);
    if (header->rank >= 0) {
        const ls_call call = {
            header->op, header->n_inputs,           header->n_tensors - header->n_inputs,
            tensors,    tensors + header->n_inputs, header->attrs};
        return device->run(device, rank, &call, error);
    }
    if (!device->collective)
        return ls_fail(error, LS_UNSUPPORTED, "%s has no collectives", device->name);
    ls_collective call = {header->op, header->size};
    memcpy(call.ranks, header->ranks, sizeof call.ranks);
    memcpy(call.inputs, tensors, (size_t)call.size * sizeof *tensors);
    memcpy(call.outputs, tensors + call.size, (size_t)call.size * sizeof *tensors);
    return device->collective(device, &call, error);
}

bool ls_make_remote_call(ls_device *device, int rank, char *body, ls_buffer *result,
                         ls_error *error) {
    call_header header;
    memcpy(&header, body, sizeof header);
    char *const blocks = body + sizeof header, *at = blocks;
    void *addresses[MOST_TENSORS] = {0};
    bool ok = true;
    for (int index = 0; ok && index < header.n_blocks; index++) {
        const size_t size = header.blocks[index].size;
        if (header.blocks[index].rank != rank)
            continue;
        ok = (addresses[index] = device->allocate(device, rank, size, error)) &&
             device->upload(device, rank, addresses[index], at, size, error);
        at += size;
    }
    *result = (ls_buffer){blocks, (size_t)(at - blocks)};
    ok = ok && call_device(device, rank, &header, addresses, error);

    at = blocks;
    for (int index = 0; ok && index < header.n_blocks; index++) {
        const size_t size = addresses[index] ? header.blocks[index].size : 0;
        ok = !size || device->download(device, rank, at, addresses[index], size, error);
        at += size;
    }
    ls_error later;
    ok = device->finish(device, ok ? error : &later) && ok;
    for (int index = 0; index < header.n_blocks; index++)
        if (addresses[index])
            device->release(device, rank, addresses[index]);
    return ok;
}

/* Memory is allocated here, so that addresses exist before the ranks that a call needs have been
 * launched. A small block travels whole with each call that touches it, guards and all, and comes
 * back: one exchange then does all that a kernel test needs. A large block moves to its rank with
 * its first call and stays there, so that repeating a large product sends no tensor. From then on
 * its bytes here are stale, and each upload and download is an exchange of its own. */
#include "harness/backend/ranks/remote_device.h"

#include "harness/backend/ranks/remote_call.h"

#include <stdlib.h>
#include <string.h>

enum { LARGE_BYTES = 1 << 20 };
_Static_assert(LS_MOST_REMOTE_TENSORS + 3 <= LS_MOST_PARTS, "a length, an order, a header, blocks");

typedef struct ls_remote_block {
    struct ls_remote_block *next;
    size_t size;
    int rank;
    char *address; /* on the rank's device, once it has moved there */
    int launch;    /* the number of the one that it moved to */
    max_align_t data[];
} block;

typedef struct {
    ls_collector collector;
    ls_team *team;
    ls_call_header header;
    block *blocks[LS_MOST_REMOTE_TENSORS];
    void *bytes[LS_MOST_REMOTE_TENSORS]; /* where those that are written or read lie here */
} pending_call;

static void give_blocks(ls_collector *collector, int rank, ls_outbox *outbox) {
    const pending_call *call = (const pending_call *)collector;
    for (int index = 0; index < call->header.n_blocks; index++)
        if (call->blocks[index]->rank == rank)
            ls_outbox_add(outbox, call->bytes[index], call->header.blocks[index].n_written);
}

static bool take_blocks(ls_collector *collector, const ls_rank_answer *answer, ls_buffer body,
                        ls_error *error) {
    const pending_call *call = (const pending_call *)collector;
    const char *bytes = body.data;
    size_t at = LS_MOST_REMOTE_TENSORS * sizeof(char *);
    for (int index = 0; index < call->header.n_blocks; index++) {
        const ls_block_use *use = &call->header.blocks[index];
        block *home = call->blocks[index];
        if (home->rank != answer->rank)
            continue;
        if (at + use->n_read > body.size)
            return ls_fail(error, LS_FAILED, "rank %d's answer is too short", answer->rank);
        if (use->stays)
            memcpy(&home->address, bytes + (size_t)index * sizeof(char *), sizeof(char *));
        home->launch = call->team->launches;
        if (use->n_read > 0)
            memcpy(call->bytes[index], bytes + at, use->n_read);
        at += use->n_read;
    }
    return true;
}

static bool is_lost(const ls_team *team, const block *home) {
    return home->address && (team->size == 0 || home->launch != team->launches);
}

static bool finish(ls_device *device, ls_error *error) {
    ls_error *trouble = &((ls_remote_device *)device)->trouble;
    if (trouble->status == LS_OK)
        return true;
    *error = *trouble;
    trouble->status = LS_OK;
    return false;
}

static bool send_call(ls_remote_device *remote, pending_call *call, ls_error *error) {
    ls_rank_order order = {.kind = LS_ORDER_CALL};
    for (int index = 0; index < call->header.n_blocks; index++)
        if (call->blocks[index]->rank >= order.n_ranks)
            order.n_ranks = call->blocks[index]->rank + 1;
    if (!finish(&remote->device, error) || !ls_team_gather(remote->team, order.n_ranks, error))
        return false;
    for (int index = 0; index < call->header.n_blocks; index++)
        if (is_lost(remote->team, call->blocks[index]))
            return ls_fail(error, LS_FAILED, "rank %d's memory was lost when it was launched anew",
                           call->blocks[index]->rank);
    call->collector = (ls_collector){take_blocks, give_blocks};
    call->team = remote->team;
    return ls_team_order(remote->team, &order, (ls_buffer){&call->header, sizeof call->header},
                         &call->collector, error);
}

static void *allocate(ls_device *device, int rank, size_t bytes, ls_error *error) {
    ls_remote_device *remote = (ls_remote_device *)device;
    block *fresh = calloc(1, sizeof *fresh + bytes);
    if (!fresh)
        return ls_fail_null(error, LS_FAILED, "out of memory: rank %d's %zu bytes need a copy here",
                            rank, bytes);
    *fresh = (block){remote->blocks, bytes, rank};
    remote->blocks = fresh;
    return fresh->data;
}

/* An exchange without an op, for a block that has moved. */
static bool use_block(ls_remote_device *remote, block *home, ls_block_use use, void *bytes,
                      ls_error *error) {
    pending_call call = {
        .header = {.n_blocks = 1, .blocks = {use}}, .blocks = {home}, .bytes = {bytes}};
    call.header.blocks[0].rank = home->rank;
    call.header.blocks[0].address = home->address;
    return send_call(remote, &call, error);
}

static void release(ls_device *device, int rank, void *address) {
    (void)rank;
    ls_remote_device *remote = (ls_remote_device *)device;
    block **link = &remote->blocks;
    while (*link && (*link)->data != address)
        link = &(*link)->next;
    block *home = *link;
    ls_error error;
    if (!home)
        return;
    if (home->address && !is_lost(remote->team, home) &&
        !use_block(remote, home, (ls_block_use){0}, NULL, &error))
        remote->trouble = error;
    *link = home->next;
    free(home);
}

static block *find_block(const ls_remote_device *remote, const void *address, size_t *offset,
                         ls_error *error) {
    for (block *home = remote->blocks; home; home = home->next)
        if ((*offset = (uintptr_t)address - (uintptr_t)home->data) <= home->size)
            return home;
    return ls_fail_null(error, LS_FAILED, "a tensor is not in the device's memory");
}

static bool copy(ls_device *device, bool uploads, void *to, const void *from, size_t bytes,
                 ls_error *error) {
    ls_remote_device *remote = (ls_remote_device *)device;
    if (bytes == 0)
        return true;
    ls_block_use use = {
        .n_written = uploads ? bytes : 0, .n_read = uploads ? 0 : bytes, .stays = true};
    block *home = find_block(remote, uploads ? to : from, &use.offset, error);
    if (home && home->address)
        return use_block(remote, home, use, uploads ? (void *)from : to, error);
    return home && memcpy(to, from, bytes);
}

static bool upload(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                   ls_error *error) {
    (void)rank;
    return copy(device, true, to, from, bytes, error);
}

static bool download(ls_device *device, int rank, void *to, const void *from, size_t bytes,
                     ls_error *error) {
    (void)rank;
    return copy(device, false, to, from, bytes, error);
}

static bool add_tensors(pending_call *call, const ls_remote_device *remote,
                        const ls_tensor *tensors, int count, ls_error *error) {
    ls_call_header *header = &call->header;
    if (header->n_tensors + count > LS_MOST_REMOTE_TENSORS)
        return ls_fail(error, LS_UNSUPPORTED, "a single op under a launcher has at most %d tensors",
                       LS_MOST_REMOTE_TENSORS);
    for (const ls_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        block *home =
            find_block(remote, tensor->data, &header->tensors[header->n_tensors].offset, error);
        if (!home)
            return false;
        int index = 0;
        while (index < header->n_blocks && call->blocks[index] != home)
            index++;
        header->n_blocks += index == header->n_blocks;
        const bool large = home->size >= LARGE_BYTES;
        header->blocks[index] = (ls_block_use){home->rank,
                                               home->size,
                                               home->address,
                                               .n_written = home->address ? 0 : home->size,
                                               .n_read = large ? 0 : home->size,
                                               .stays = large};
        call->blocks[index] = home;
        call->bytes[index] = home->data;
        header->tensors[header->n_tensors].type = tensor->type;
        header->tensors[header->n_tensors++].block = index;
    }
    return true;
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
    *remote = (ls_remote_device){{.allocate = allocate,
                                  .release = release,
                                  .upload = upload,
                                  .download = download,
                                  .run = run,
                                  .collective = collective,
                                  .finish = finish,
                                  .close = close_device},
                                 team};
}

#include "harness/backend/ranks/remote_call.h"

#include "reference/run/call.h"

#include <string.h>

/* `addresses` are those of the blocks on the device; NULL for other ranks' blocks. */
static bool call_device(ls_device *device, int rank, const ls_call_header *header,
                        char *const *addresses, ls_error *error) {
    ls_tensor tensors[LS_MOST_REMOTE_TENSORS];
    bool involved = false;
    for (int index = 0; index < header->n_tensors; index++) {
        char *base = addresses[header->tensors[index].block];
        tensors[index] = (ls_tensor){header->tensors[index].type,
                                     base ? base + header->tensors[index].offset : NULL};
        involved |= base != NULL;
    }
    if (!involved)
        return true;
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

static bool write_blocks(ls_device *device, int rank, const ls_call_header *header,
                         char **addresses, const char *from, ls_error *error) {
    for (int index = 0; index < header->n_blocks; index++) {
        const ls_block_use *use = &header->blocks[index];
        if (use->rank != rank)
            continue;
        char *base = addresses[index] =
            use->address ? use->address : device->allocate(device, rank, use->size, error);
        if (!base || (use->n_written > 0 && !device->upload(device, rank, base + use->offset, from,
                                                            use->n_written, error)))
            return false;
        from += use->n_written;
    }
    return true;
}

static bool read_blocks(ls_device *device, int rank, const ls_call_header *header,
                        char *const *addresses, char *to, ls_error *error) {
    for (int index = 0; index < header->n_blocks; index++) {
        const ls_block_use *use = &header->blocks[index];
        if (use->rank != rank || use->n_read == 0)
            continue;
        if (!device->download(device, rank, to, addresses[index] + use->offset, use->n_read, error))
            return false;
        to += use->n_read;
    }
    return true;
}

bool ls_make_remote_call(ls_device *device, int rank, ls_buffer body, ls_buffer *result,
                         ls_arena *arena, ls_error *error) {
    ls_call_header header;
    memcpy(&header, body.data, sizeof header);
    size_t size = LS_MOST_REMOTE_TENSORS * sizeof(char *);
    for (int index = 0; index < header.n_blocks; index++)
        size += header.blocks[index].rank == rank ? header.blocks[index].n_read : 0;
    char **addresses = ls_arena_alloc(arena, size, 1);
    if (!addresses)
        return ls_out_of_memory(error);
    *result = (ls_buffer){addresses, size};
    const char *from = (const char *)body.data + sizeof header;
    char *to = (char *)(addresses + LS_MOST_REMOTE_TENSORS);
    bool ok = write_blocks(device, rank, &header, addresses, from, error) &&
              call_device(device, rank, &header, addresses, error) &&
              read_blocks(device, rank, &header, addresses, to, error);
    ok = ls_settle(device, ok, error);
    for (int index = 0; index < header.n_blocks; index++) {
        const ls_block_use *use = &header.blocks[index];
        if (addresses[index] && !(use->stays && (ok || use->address)))
            device->release(device, rank, addresses[index]);
    }
    return ok;
}

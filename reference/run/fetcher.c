/* A trace must see a piece's bytes before it can share them, and a download has only ended once the
 * device has been awaited. Waiting can hide a race, so small pieces are staged until the step ends.
 * One that does not fit among them is read a part at a time, and never held twice. */
#include "reference/run/fetcher.h"

#include "reference/run/call.h"

typedef struct {
    ls_reader reader;
    ls_device *device;
    const ls_piece *piece;
    void *part;
} device_reader;

static const void *read_device(ls_reader *reader, size_t offset, size_t bytes, ls_error *error) {
    const device_reader *self = (const device_reader *)reader;
    ls_device *device = self->device;
    const char *from = (const char *)self->piece->tensor.data + offset;
    const bool ok = device->download(device, self->piece->rank, self->part, from, bytes, error);
    return ls_settle(device, ok, error) ? self->part : NULL;
}

static bool fetch_in_parts(ls_fetcher *fetcher, const ls_piece *piece, ls_error *error) {
    if (!ls_finish_fetches(fetcher, true, error))
        return false;
    device_reader from = {{read_device},
                          fetcher->device,
                          piece,
                          ls_arena_alloc(&fetcher->arena, 1, LS_TRANSFER_BYTES)};
    return from.part ? ls_trace_put_from(fetcher->trace, fetcher->step, piece, &from.reader, error)
                     : ls_out_of_memory(error);
}

bool ls_fetch(ls_fetcher *fetcher, const ls_piece *piece, ls_error *error) {
    if (!fetcher->trace || (fetcher->wanted && !fetcher->wanted(piece->name)))
        return true;
    const size_t bytes = ls_bytes(&piece->tensor.type);
    if (fetcher->staged_bytes + bytes > LS_MOST_STAGED_BYTES)
        return fetch_in_parts(fetcher, piece, error);
    ls_piece *staged =
        ls_arena_grow(&fetcher->arena, fetcher->staged, fetcher->n_staged, sizeof *staged);
    void *copy = ls_arena_alloc(&fetcher->arena, 1, bytes);
    if (!staged || !copy)
        return ls_out_of_memory(error);
    staged[fetcher->n_staged] = *piece;
    staged[fetcher->n_staged++].tensor.data = copy;
    fetcher->staged = staged;
    fetcher->staged_bytes += bytes;
    return fetcher->device->download(fetcher->device, piece->rank, copy, piece->tensor.data, bytes,
                                     error);
}

bool ls_finish_fetches(ls_fetcher *fetcher, bool ok, ls_error *error) {
    ok = ls_settle(fetcher->device, ok, error);
    for (int i = 0; ok && i < fetcher->n_staged; i++)
        ok = ls_trace_put(fetcher->trace, fetcher->step, &fetcher->staged[i], error);
    ls_arena_free(&fetcher->arena);
    fetcher->staged = NULL;
    fetcher->n_staged = 0;
    fetcher->staged_bytes = 0;
    return ok;
}

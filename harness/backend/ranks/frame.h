/* Messages on a launcher's stdin and stdout. A launcher may add text of its own between them, and
 * may damage them, so each has a marker and a checksum. */
#ifndef LS_RANKS_FRAME_H
#define LS_RANKS_FRAME_H

#include "harness/format/safetensors.h"

/* The parts, one after another, as one frame in the arena. */
bool ls_make_frame(const ls_buffer *parts, int n_parts, ls_buffer *frame, ls_arena *arena,
                   ls_error *error);

/* Bytes that have arrived. A zeroed inbox is an empty one. */
typedef struct {
    char *bytes;
    size_t used, size, capacity; /* those in [used, size) have not been taken */
    bool ended;
} ls_inbox;

/* One read from the descriptor, which sets `ended` at its end. */
bool ls_inbox_read(ls_inbox *inbox, int descriptor, ls_error *error);
/* The next whole message, valid until the next read; its data is NULL if there is none yet.
 * `skipped` is text that stood before it and belongs to no frame. */
bool ls_inbox_take(ls_inbox *inbox, ls_buffer *message, ls_buffer *skipped, ls_error *error);
void ls_inbox_free(ls_inbox *inbox);

#endif

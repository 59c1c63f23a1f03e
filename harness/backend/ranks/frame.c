/* A frame is the marker, the payload's size and hash in hexadecimal, a newline, the payload, and a
 * newline for launchers that forward whole lines. */
#include "harness/backend/ranks/frame.h"

#include "reference/number/random.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MARKER "\alockstep-frame "

enum {
    MARKER_BYTES = sizeof MARKER - 1,
    DIGITS = 16,
    HEADER_BYTES = MARKER_BYTES + 2 * (DIGITS + 1),
    READ_BYTES = 1 << 16,
};

bool ls_make_frame(const ls_buffer *parts, int n_parts, ls_buffer *frame, ls_arena *arena,
                   ls_error *error) {
    size_t size = 0;
    for (int part = 0; part < n_parts; part++)
        size += parts[part].size;
    char *bytes = LS_NEW(arena, char, HEADER_BYTES + size + 1);
    if (!bytes)
        return ls_out_of_memory(error);
    char *end = bytes + HEADER_BYTES;
    for (int part = 0; part < n_parts; part++)
        if (parts[part].size > 0)
            end = mempcpy(end, parts[part].data, parts[part].size);
    snprintf(bytes, HEADER_BYTES, MARKER "%016zx %016" PRIx64, size,
             ls_hash_bytes(0, bytes + HEADER_BYTES, size));
    bytes[HEADER_BYTES - 1] = *end = '\n';
    *frame = (ls_buffer){bytes, HEADER_BYTES + size + 1};
    return true;
}

bool ls_inbox_read(ls_inbox *inbox, int descriptor, ls_error *error) {
    if (inbox->used > 0) {
        inbox->size -= inbox->used;
        memmove(inbox->bytes, inbox->bytes + inbox->used, inbox->size);
        inbox->used = 0;
    }
    if (inbox->capacity - inbox->size < READ_BYTES) {
        char *larger = realloc(inbox->bytes, 2 * inbox->capacity + READ_BYTES);
        if (!larger)
            return ls_out_of_memory(error);
        inbox->bytes = larger;
        inbox->capacity = 2 * inbox->capacity + READ_BYTES;
    }
    const ssize_t got = read(descriptor, inbox->bytes + inbox->size, inbox->capacity - inbox->size);
    inbox->ended = got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN);
    inbox->size += got > 0 ? (size_t)got : 0;
    return true;
}

/* The first place where the marker starts, or might once more has arrived. */
static size_t find_marker(const ls_inbox *inbox) {
    size_t at = inbox->used;
    for (; at < inbox->size; at++) {
        const size_t left = inbox->size - at;
        if (memcmp(inbox->bytes + at, MARKER, left < MARKER_BYTES ? left : MARKER_BYTES) == 0)
            break;
    }
    return at;
}

static bool read_number(const char *text, char follower, uint64_t *number) {
    char digits[DIGITS + 1] = "";
    memcpy(digits, text, DIGITS);
    *number = strtoull(digits, NULL, 16);
    return strspn(digits, "0123456789abcdef") == DIGITS && text[DIGITS] == follower;
}

static bool damaged(ls_error *error) {
    return ls_fail(error, LS_FAILED,
                   "the launcher changed a message: it must pass on stdin and stdout as they are, "
                   "without labels, tags or time stamps");
}

bool ls_inbox_take(ls_inbox *inbox, ls_buffer *message, ls_buffer *skipped, ls_error *error) {
    *message = *skipped = (ls_buffer){0};
    if (inbox->used == inbox->size)
        return true;
    const size_t start = find_marker(inbox), left = inbox->size - start;
    *skipped = (ls_buffer){inbox->bytes + inbox->used, start - inbox->used};
    inbox->used = start;
    if (left < HEADER_BYTES)
        return true;
    const char *numbers = inbox->bytes + start + MARKER_BYTES;
    const char *payload = inbox->bytes + start + HEADER_BYTES;
    uint64_t size = 0, hash = 0;
    if (!read_number(numbers, ' ', &size) || !read_number(numbers + DIGITS + 1, '\n', &hash))
        return damaged(error);
    if (left - HEADER_BYTES <= size)
        return true;
    if (ls_hash_bytes(0, payload, size) != hash)
        return damaged(error);
    *message = (ls_buffer){payload, size};
    inbox->used += HEADER_BYTES + size + 1;
    return true;
}

void ls_inbox_free(ls_inbox *inbox) {
    free(inbox->bytes);
    *inbox = (ls_inbox){0};
}

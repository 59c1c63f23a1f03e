#include "harness/backend/tail.h"

#include "harness/base/file.h"
#include "reference/base/error.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

/* A bounded amount is read at a time, so that a process that prints without end holds nobody up. */
enum { READ_BYTES = 1 << 16, MOST_READS = 16 };

static void add(ls_tail *tail, const char *bytes, size_t count) {
    const size_t had = strnlen(tail->text, LS_TAIL_BYTES);
    const size_t taken = count < LS_TAIL_BYTES ? count : LS_TAIL_BYTES;
    size_t length = had < LS_TAIL_BYTES - taken ? had : LS_TAIL_BYTES - taken;
    tail->cut |= length < had || taken < count;
    memmove(tail->text, tail->text + had - length, length);
    for (size_t at = count - taken; at < count; at++)
        tail->text[length++] = bytes[at] ? bytes[at] : ' ';
    tail->text[length] = '\0';
}

void ls_tail_read(ls_tail *tail, int *pipe) {
    for (int i = 0; i < MOST_READS && poll(&(struct pollfd){*pipe, POLLIN}, 1, 0) > 0; i++) {
        char bytes[READ_BYTES];
        const ssize_t got = read(*pipe, bytes, sizeof bytes);
        if (got > 0)
            add(tail, bytes, (size_t)got);
        if (got == 0)
            ls_close(pipe);
    }
}

void ls_quote_tail(const ls_tail *tail, const char *heading, ls_error *error) {
    const char *end = tail->text + strnlen(tail->text, LS_TAIL_BYTES);
    while (end > tail->text && end[-1] == '\n')
        end--;
    const char *line = tail->cut ? memchr(tail->text, '\n', (size_t)(end - tail->text)) : NULL;
    const char *from = line ? line : tail->text;
    if (from < end)
        ls_error_set(error, error->status, "%s\n%s:\n%s%.*s", error->message, heading,
                     tail->cut ? "..." : "", (int)(end - from), from);
}

/* Messages of any size on a stream socket: a 64-bit length, and then the bytes. Each call moves
 * what it can, and waits only if the socket is a blocking one. */
#ifndef LS_RANKS_MESSAGE_H
#define LS_RANKS_MESSAGE_H

#include "harness/format/safetensors.h"

#include <sys/uio.h>

enum { LS_MOST_PARTS = 72 };

/* A message on its way out. A zeroed outbox is an empty one. */
typedef struct {
    uint64_t length;
    struct iovec parts[LS_MOST_PARTS]; /* [next, count) are still to be sent */
    int next, count;
} ls_outbox;

/* The bytes are not copied. They, and the outbox, must stay in place until they have been sent. */
void ls_outbox_add(ls_outbox *outbox, const void *data, size_t size);
/* Both are false if the other side has gone. */
bool ls_outbox_send(ls_outbox *outbox, int socket);
bool ls_outbox_send_all(ls_outbox *outbox, int socket);

static inline bool ls_outbox_is_empty(const ls_outbox *outbox) {
    return outbox->next == outbox->count;
}

/* A message on its way in. A zeroed inbox is an empty one. */
typedef struct {
    uint64_t length, received; /* the second counts the length's own bytes too */
    char *bytes;
    bool whole, ended;
} ls_inbox;

/* Sets `whole` once the message is, and `ended` at the socket's end. Fails for want of memory. */
bool ls_inbox_receive(ls_inbox *inbox, int socket, ls_error *error);
/* Makes it ready for the next message. */
void ls_inbox_clear(ls_inbox *inbox);

#endif

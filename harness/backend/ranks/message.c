#include "harness/backend/ranks/message.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

void ls_outbox_add(ls_outbox *outbox, const void *data, size_t size) {
    assert(outbox->count < LS_MOST_PARTS);
    if (outbox->count == 0)
        outbox->parts[outbox->count++] = (struct iovec){&outbox->length, sizeof outbox->length};
    outbox->parts[outbox->count++] = (struct iovec){(void *)data, size};
    outbox->length += size;
}

bool ls_outbox_send(ls_outbox *outbox, int socket) {
    const struct msghdr message = {.msg_iov = outbox->parts + outbox->next,
                                   .msg_iovlen = (size_t)(outbox->count - outbox->next)};
    const ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN || errno == EINTR;
    for (size_t left = (size_t)sent; outbox->next < outbox->count; outbox->next++) {
        struct iovec *part = &outbox->parts[outbox->next];
        if (left < part->iov_len) {
            *part = (struct iovec){(char *)part->iov_base + left, part->iov_len - left};
            break;
        }
        left -= part->iov_len;
    }
    return true;
}

bool ls_outbox_send_all(ls_outbox *outbox, int socket) {
    while (!ls_outbox_is_empty(outbox))
        if (!ls_outbox_send(outbox, socket))
            return false;
    return true;
}

static void receive(ls_inbox *inbox, int socket, void *to, size_t size) {
    const ssize_t got = recv(socket, to, size, 0);
    inbox->ended = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    inbox->received += got > 0 ? (size_t)got : 0;
}

bool ls_inbox_receive(ls_inbox *inbox, int socket, ls_error *error) {
    const size_t head = sizeof inbox->length;
    if (inbox->received < head)
        receive(inbox, socket, (char *)&inbox->length + inbox->received, head - inbox->received);
    if (inbox->received < head)
        return true;
    if (!inbox->bytes && !(inbox->bytes = malloc(inbox->length > 0 ? inbox->length : 1)))
        return ls_fail(error, LS_FAILED, "out of memory for a message of %.0f MiB between ranks",
                       (double)inbox->length / 0x1p20);
    const size_t filled = inbox->received - head;
    if (filled < inbox->length)
        receive(inbox, socket, inbox->bytes + filled, inbox->length - filled);
    inbox->whole = inbox->received - head == inbox->length;
    return true;
}

void ls_inbox_clear(ls_inbox *inbox) {
    free(inbox->bytes);
    *inbox = (ls_inbox){0};
}

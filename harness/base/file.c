#include "harness/base/file.h"

#include "reference/base/glob.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

void ls_close(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

bool ls_transfer(int socket, const char *from, char *to, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t more = from ? send(socket, from + done, bytes - done, MSG_NOSIGNAL)
                                  : recv(socket, to + done, bytes - done, 0);
        if (more == 0)
            errno = EPIPE;
        if (more <= 0 && errno != EINTR)
            return false;
        done += more > 0 ? (size_t)more : 0;
    }
    return true;
}

bool ls_read_line(const char *folder, const char *name, const char *prefix, char rest[PATH_MAX]) {
    char line[PATH_MAX];
    FILE *file =
        snprintf(line, sizeof line, "%s/%s", folder, name) < PATH_MAX ? fopen(line, "re") : NULL;
    if (!file)
        return false;
    const char *found = NULL;
    while (!found && fgets(line, sizeof line, file))
        found = ls_after_prefix(line, prefix);
    fclose(file);
    if (found)
        snprintf(rest, PATH_MAX, "%.*s", (int)strcspn(found, "\n"), found);
    return found;
}

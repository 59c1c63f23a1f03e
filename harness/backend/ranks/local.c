/* `--launcher local`: a launcher and a fabric that need no MPI. */
#include "harness/backend/ranks/fabric.h"
#include "harness/base/file.h"
#include "reference/base/error.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    ls_fabric fabric;
    int sockets[LS_MAX_RANKS][LS_MAX_RANKS]; /* [own rank][other rank], or -1 */
} local_fabric;

/* A peer's end of a socket closes only when it has died, which the program is about to learn and
 * act on. To fail here as well would hide which rank was first. */
static void await_end(void) {
    for (;;)
        pause();
}

static bool transfer(ls_fabric *fabric, int peer, const char *from, char *to, size_t bytes,
                     ls_error *error) {
    if (ls_transfer(((local_fabric *)fabric)->sockets[fabric->rank][peer], from, to, bytes))
        return true;
    if (errno == EPIPE || errno == ECONNRESET)
        await_end();
    return ls_fail(error, LS_FAILED, "cannot reach rank %d: %s", peer, strerror(errno));
}

static bool send_bytes(ls_fabric *fabric, int to, const void *data, size_t bytes, ls_error *error) {
    return transfer(fabric, to, data, NULL, bytes, error);
}

static bool receive_bytes(ls_fabric *fabric, int from, void *data, size_t bytes, ls_error *error) {
    return transfer(fabric, from, NULL, data, bytes, error);
}

static void close_sockets(local_fabric *local, int but_rank) {
    for (int rank = 0; rank < LS_MAX_RANKS; rank++)
        for (int other = 0; rank != but_rank && other < LS_MAX_RANKS; other++)
            ls_close(&local->sockets[rank][other]);
}

static void close_fabric(ls_fabric *fabric) {
    close_sockets((local_fabric *)fabric, -1);
    free(fabric);
}

static bool connect_all(local_fabric *local, int count, ls_error *error) {
    memset(local->sockets, -1, sizeof local->sockets);
    for (int rank = 0; rank < count; rank++)
        for (int other = 0; other < rank; other++) {
            int pair[2];
            if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
                return ls_fail(error, LS_FAILED, "cannot join the ranks: %s", strerror(errno));
            local->sockets[rank][other] = pair[0];
            local->sockets[other][rank] = pair[1];
        }
    return true;
}

ls_fabric *ls_fork_local_ranks(int count, ls_error *error) {
    *error = (ls_error){LS_OK};
    local_fabric *local = malloc(sizeof *local);
    if (!local)
        return ls_no_memory(error);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* this launcher does not outlive the program */
    bool ok = connect_all(local, count, error);
    for (int rank = 0; ok && rank < count; rank++) {
        const pid_t child = fork();
        if (child == 0) {
            close_sockets(local, rank);
            local->fabric = (ls_fabric){rank,
                                        count,
                                        rank,
                                        count,
                                        .send = send_bytes,
                                        .receive = receive_bytes,
                                        .close = close_fabric};
            return &local->fabric;
        }
        ok = child > 0 ||
             ls_fail(error, LS_FAILED, "cannot start rank %d: %s", rank, strerror(errno));
    }
    close_fabric(&local->fabric);
    while (ok && wait(NULL) > 0)
        continue;
    return NULL;
}

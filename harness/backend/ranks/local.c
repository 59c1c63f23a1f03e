/* `--launcher local`: a launcher and a fabric that need no MPI. Like mpirun, it leaves stdin to
 * rank 0, and ends the other ranks when one ends badly. */
#include "harness/backend/ranks/fabric.h"
#include "reference/base/error.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { GRACE_SECONDS = 1 };

typedef struct {
    ls_fabric fabric;
    int sockets[LS_LANES][LS_MAX_RANKS][LS_MAX_RANKS]; /* [lane][own rank][other rank], or -1 */
} local_fabric;

/* A peer's end of a socket closes only when it has died, which the launcher is about to report and
 * act on. To fail here as well would hide which rank was first. */
static void await_launcher(void) {
    for (;;)
        pause();
}

static bool transfer(ls_fabric *fabric, ls_lane lane, int peer, const char *from, char *to,
                     size_t bytes, ls_error *error) {
    const int socket = ((local_fabric *)fabric)->sockets[lane][fabric->rank][peer];
    for (size_t done = 0; done < bytes;) {
        const ssize_t more = from ? send(socket, from + done, bytes - done, MSG_NOSIGNAL)
                                  : recv(socket, to + done, bytes - done, 0);
        if (more == 0 || (more < 0 && (errno == EPIPE || errno == ECONNRESET)))
            await_launcher();
        if (more < 0 && errno != EINTR)
            return ls_fail(error, LS_FAILED, "cannot reach rank %d: %s", peer, strerror(errno));
        done += more > 0 ? (size_t)more : 0;
    }
    return true;
}

static bool send_bytes(ls_fabric *fabric, ls_lane lane, int to, const void *data, size_t bytes,
                       ls_error *error) {
    return transfer(fabric, lane, to, data, NULL, bytes, error);
}

static bool receive_bytes(ls_fabric *fabric, ls_lane lane, int from, void *data, size_t bytes,
                          ls_error *error) {
    return transfer(fabric, lane, from, NULL, data, bytes, error);
}

static void close_sockets(local_fabric *local, int but_rank) {
    for (int lane = 0; lane < LS_LANES; lane++)
        for (int rank = 0; rank < LS_MAX_RANKS; rank++)
            for (int other = 0; rank != but_rank && other < LS_MAX_RANKS; other++) {
                if (local->sockets[lane][rank][other] >= 0)
                    close(local->sockets[lane][rank][other]);
                local->sockets[lane][rank][other] = -1;
            }
}

static void close_fabric(ls_fabric *fabric) {
    close_sockets((local_fabric *)fabric, -1);
    free(fabric);
}

static bool connect_all(local_fabric *local, int count, ls_error *error) {
    memset(local->sockets, -1, sizeof local->sockets);
    for (int lane = 0; lane < LS_LANES; lane++)
        for (int rank = 0; rank < count; rank++)
            for (int other = 0; other < rank; other++) {
                int pair[2];
                if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
                    return ls_fail(error, LS_FAILED, "cannot join the ranks: %s", strerror(errno));
                local->sockets[lane][rank][other] = pair[0];
                local->sockets[lane][other][rank] = pair[1];
            }
    return true;
}

static void signal_ranks(const pid_t *ranks, int count, int number) {
    for (int rank = 0; rank < count; rank++)
        if (ranks[rank] > 0)
            kill(ranks[rank], number);
}

/* Reaps the ranks that have ended, and returns how many remain. Keeps the first bad end. */
static int reap(pid_t *ranks, int count, ls_error *error) {
    int left = 0;
    for (int rank = 0; rank < count; rank++) {
        int status = 0;
        if (ranks[rank] > 0 && waitpid(ranks[rank], &status, WNOHANG) != 0)
            ranks[rank] = 0;
        left += ranks[rank] > 0;
        if (error->status == LS_OK && WIFSIGNALED(status))
            ls_error_set(error, LS_FAILED, "rank %d died of signal %d (%s)", rank, WTERMSIG(status),
                         strsignal(WTERMSIG(status)));
        else if (error->status == LS_OK && status != 0)
            ls_error_set(error, LS_FAILED, "rank %d exited with status %d", rank,
                         WEXITSTATUS(status));
    }
    return left;
}

/* `signals` are blocked. After an error the ranks get SIGTERM, then at the alarm SIGKILL. */
static void supervise(pid_t *ranks, int count, const sigset_t *signals, ls_error *error) {
    bool ending = false;
    while (reap(ranks, count, error) > 0) {
        if (error->status != LS_OK && !ending) {
            ending = true;
            signal_ranks(ranks, count, SIGTERM);
            alarm(GRACE_SECONDS);
        }
        const int number = sigwaitinfo(signals, NULL);
        if (number == SIGALRM)
            signal_ranks(ranks, count, SIGKILL);
        if (number == SIGTERM && error->status == LS_OK)
            ls_error_set(error, LS_FAILED, "told to stop");
    }
}

ls_fabric *ls_fork_local_ranks(int count, ls_error *error) {
    *error = (ls_error){LS_OK};
    local_fabric *local = malloc(sizeof *local);
    if (!local) {
        (void)ls_out_of_memory(error);
        return NULL;
    }
    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGALRM);
    sigprocmask(SIG_BLOCK, &signals, &before);

    pid_t ranks[LS_MAX_RANKS] = {0};
    bool ok = connect_all(local, count, error);
    for (int rank = 0; ok && rank < count; rank++) {
        ranks[rank] = fork();
        if (ranks[rank] == 0) {
            sigprocmask(SIG_SETMASK, &before, NULL);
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
        ok = ranks[rank] > 0 ||
             ls_fail(error, LS_FAILED, "cannot start rank %d: %s", rank, strerror(errno));
    }
    close_fabric(&local->fabric);
    supervise(ranks, count, &signals, error);
    return NULL;
}

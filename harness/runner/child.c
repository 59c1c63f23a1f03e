#include "harness/runner/child.h"

#include "harness/backend/spawn.h"
#include "harness/base/clock.h"
#include "harness/base/file.h"
#include "harness/base/location.h"
#include "harness/runner/machine.h"
#include "harness/runner/signals.h"
#include "reference/base/glob.h"

#include <cblas.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { READ_BYTES = 64 * 1024, OUTPUT_READS = 16 };

static bool is_inherited(const char *variable, bool alone) {
    const bool pins = ls_after_prefix(variable, "OMP_PROC_BIND=") ||
                      ls_after_prefix(variable, "OMP_PLACES=") ||
                      ls_after_prefix(variable, "GOMP_CPU_AFFINITY=");
    return (alone || !pins) && !ls_after_prefix(variable, "OMP_NUM_THREADS=") &&
           !ls_after_prefix(variable, "OPENBLAS_NUM_THREADS=");
}

static bool add_default(ls_arena *arena, ls_names *variables, const char *name, const char *value) {
    return getenv(name) ||
           ls_names_add(arena, variables, ls_arena_format(arena, "%s=%s", name, value));
}

static bool make_environment(ls_arena *arena, ls_names *variables, int threads, bool alone) {
    for (char **variable = environ; *variable; variable++)
        if (is_inherited(*variable, alone) && !ls_names_add(arena, variables, *variable))
            return false;
    /* OpenBLAS built on pthreads has a pool of its own, which takes turns with OpenMP's. Each must
     * sleep, not spin, while the other has the cores. */
    if (openblas_get_parallel() == OPENBLAS_THREAD &&
        !(add_default(arena, variables, "OMP_WAIT_POLICY", "passive") &&
          add_default(arena, variables, "OPENBLAS_THREAD_TIMEOUT", "4")))
        return false;
    return ls_names_add(arena, variables, ls_arena_format(arena, "OMP_NUM_THREADS=%d", threads)) &&
           ls_names_add(arena, variables,
                        ls_arena_format(arena, "OPENBLAS_NUM_THREADS=%d", threads));
}

/* `first`, if there is one, then the names, then NULL. */
static char **make_vector(ls_arena *arena, const char *first, const ls_names *names) {
    const char **vector = LS_NEW(arena, const char *, names->count + 2);
    if (vector) {
        vector[0] = first;
        memcpy(vector + (first != NULL), names->items, (size_t)names->count * sizeof *vector);
    }
    return (char **)vector;
}

/* The pipe is copied before the socket, which keeps it safe if it is LS_WORKER_SOCKET itself. */
static bool connect_and_spawn(ls_child *child, char **argv, char **variables, ls_error *error) {
    int sockets[2] = {-1, -1}, pipes[2] = {-1, -1};
    const bool connected =
        (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0 &&
         pipe2(pipes, O_CLOEXEC) == 0 && fcntl(pipes[0], F_SETFL, O_NONBLOCK) == 0) ||
        ls_fail(error, LS_FAILED, "cannot start a worker: %s", strerror(errno));
    const int streams[] = {-1, pipes[1], pipes[1], [LS_WORKER_SOCKET] = sockets[1]};
    child->pid = connected ? ls_spawn((const char *const *)argv, variables, streams,
                                      LS_LENGTH(streams), LS_NEW_SESSION, error)
                           : 0;
    ls_close(&sockets[1]);
    ls_close(&pipes[1]);
    if (!child->pid) {
        ls_close(&sockets[0]);
        ls_close(&pipes[0]);
    }
    child->socket = sockets[0];
    child->printing = pipes[0];
    return child->pid;
}

bool ls_child_start(ls_child *child, const ls_names *arguments, int threads, bool alone,
                    ls_error *error) {
    char program[PATH_MAX];
    if (!ls_program_path(program, error))
        return false;
    ls_auto_arena arena = {0};
    ls_names variables = {0};
    char **argv = make_vector(&arena, program, arguments);
    char **environment = make_environment(&arena, &variables, threads, alone)
                             ? make_vector(&arena, NULL, &variables)
                             : NULL;
    ls_unpin_thread();
    signal(SIGCHLD, SIG_DFL); /* if it is inherited as ignored, children leave no status */
    return argv && environment ? connect_and_spawn(child, argv, environment, error)
                               : ls_out_of_memory(error);
}

void ls_child_send(ls_child *child, const ls_request *request) {
    /* The socket is empty and holds many requests, so this does not wait. */
    if (send(child->socket, request, sizeof *request, MSG_NOSIGNAL) != (ssize_t)sizeof *request)
        ls_child_dismiss(child);
}

/* Reads a bounded amount, so that a worker that prints without end cannot hold the runner. */
static void read_output(ls_child *child) {
    for (int i = 0; i < OUTPUT_READS && child->printing >= 0; i++) {
        char bytes[LS_OUTPUT_KEPT];
        const ssize_t got = read(child->printing, bytes, sizeof bytes);
        if (got == 0)
            ls_close(&child->printing);
        if (got <= 0)
            return;
        const size_t room = LS_OUTPUT_KEPT - (size_t)got;
        if (child->n_output > room) {
            memmove(child->output, child->output + child->n_output - room, room);
            child->n_output = room;
        }
        for (ssize_t at = 0; at < got; at++)
            child->output[child->n_output++] = bytes[at] ? bytes[at] : ' ';
        child->output[child->n_output] = '\0';
    }
}

static bool read_socket(ls_child *child, ls_error *error) {
    while (child->socket >= 0) {
        if (child->capacity - child->n_received < READ_BYTES) {
            char *larger = realloc(child->received, 2 * child->capacity + READ_BYTES);
            if (!larger)
                return ls_out_of_memory(error);
            child->received = larger;
            child->capacity = 2 * child->capacity + READ_BYTES;
        }
        const ssize_t got =
            recv(child->socket, child->received + child->n_received, READ_BYTES, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
            ls_close(&child->socket);
        if (got <= 0)
            break;
        child->n_received += (size_t)got;
    }
    return true;
}

bool ls_child_receive(ls_child *child, json_t **reply, ls_error *error) {
    *reply = NULL;
    if (!read_socket(child, error))
        return false;
    read_output(child); /* second, so that it has all that was printed before the reply */
    if (child->n_received == 0 || child->received[child->n_received - 1] != '\n')
        return true;
    json_error_t problem;
    *reply = json_loadb(child->received, child->n_received, 0, &problem);
    child->n_received = 0;
    return *reply || ls_fail(error, LS_FAILED, "cannot read the worker's reply: %s", problem.text);
}

void ls_child_forget_output(ls_child *child) {
    child->n_output = 0;
    child->output[0] = '\0';
}

/* Leaves the process unreaped, so that its id still names its session. */
static bool has_exited(const ls_child *child) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid;
}

bool ls_child_has_ended(const ls_child *child) {
    return child->socket < 0 || has_exited(child);
}

void ls_child_dismiss(ls_child *child) {
    if (child->pid && child->socket >= 0)
        shutdown(child->socket, SHUT_WR);
}

static void await_exit(ls_child *child, double patience) {
    const double deadline = ls_clock_seconds() + patience;
    while (!has_exited(child) && ls_clock_seconds() < deadline) {
        poll(&(struct pollfd){.fd = child->printing, .events = POLLIN}, 1, 1);
        read_output(child);
    }
}

bool ls_child_end(ls_child *child, double patience, ls_error *error) {
    await_exit(child, patience);
    const bool in_time = has_exited(child);
    ls_end_session(child->pid);
    /* A process that is stuck in a driver outlasts even SIGKILL. The run goes on without it. */
    await_exit(child, 1);
    int status = 0;
    const bool reaped = waitpid(child->pid, &status, WNOHANG) == child->pid;
    read_output(child);
    ls_close(&child->socket);
    ls_close(&child->printing);
    free(child->received);
    child->pid = 0;
    child->received = NULL;
    child->n_received = child->capacity = 0;

    if (!in_time || !reaped)
        return ls_fail(error, LS_FAILED, "the worker did not exit, and was killed");
    if (WIFSIGNALED(status))
        return ls_fail(error, LS_FAILED, "the worker crashed with signal %d (%s)", WTERMSIG(status),
                       strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) == 0 ||
           ls_fail(error, LS_FAILED, "the worker exited with status %d", WEXITSTATUS(status));
}

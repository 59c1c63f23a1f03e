#include "harness/backend/adapter_process.h"

#include "harness/backend/spawn.h"
#include "harness/base/clock.h"
#include "harness/base/file.h"
#include "harness/base/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_LINE = 64 << 20, CHUNK = 1 << 16, POLL_MILLISECONDS = 100 };

/* The adapter is asked to end first, so that it does not write into a folder being removed. */
static const char guard_script[] =
    "trap '' TERM PIPE; read -r _; kill -TERM 0; rm -rf -- \"$1\"; kill -KILL 0";

/* A socket, not a pipe: writing to a dead adapter must not raise SIGPIPE. */
static bool spawn_connected(pid_t *child, int *our_end, const char *const *argv, int log,
                            pid_t group, ls_error *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return ls_fail(error, LS_FAILED, "cannot make a socket: %s", strerror(errno));
    *our_end = ends[0];
    *child = ls_spawn(argv, environ, (int[]){ends[1], ends[1], log}, 3, group, error);
    close(ends[1]);
    return *child > 0;
}

static bool make_folder(ls_adapter_process *process, ls_error *error) {
    const char *parent = getenv("TMPDIR");
    if (!parent || parent[0] != '/' || strchr(parent, '\n') || strlen(parent) > PATH_MAX / 2)
        parent = "/tmp";
    snprintf(process->folder, sizeof process->folder, "%s/lockstep-XXXXXX", parent);
    if (mkdtemp(process->folder))
        return true;
    process->folder[0] = '\0';
    return ls_fail(error, LS_FAILED, "cannot make a folder in %s: %s", parent, strerror(errno));
}

bool ls_adapter_start(ls_adapter_process *process, const char *const *argv, ls_error *error) {
    int log[2];
    if (pipe2(log, O_CLOEXEC) != 0)
        return ls_fail(error, LS_FAILED, "cannot make a pipe: %s", strerror(errno));
    *process = (ls_adapter_process){.running = true, .lifeline = -1, .channel = -1, .log = log[0]};
    const char *const guard[] = {"/bin/sh",       "-c", guard_script, "lockstep-guard",
                                 process->folder, NULL};
    const bool ok =
        make_folder(process, error) &&
        spawn_connected(&process->guard, &process->lifeline, guard, log[1], 0, error) &&
        spawn_connected(&process->adapter, &process->channel, argv, log[1], process->guard, error);
    close(log[1]);
    if (!ok)
        ls_adapter_stop(process);
    return ok;
}

static void end_child(pid_t child) {
    if (child <= 0)
        return;
    kill(child, SIGKILL); /* it may have left the group */
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
}

void ls_adapter_stop(ls_adapter_process *process) {
    if (!process->running)
        return;
    /* The guard has not been reaped, so its number still names our group and no other. */
    if (process->guard > 0)
        kill(-process->guard, SIGKILL);
    end_child(process->adapter);
    end_child(process->guard);
    ls_close(&process->lifeline);
    ls_close(&process->channel);
    ls_close(&process->log);
    ls_remove_tree(process->folder);
    *process = (ls_adapter_process){0};
}

void ls_adapter_add_stderr(const ls_adapter_process *process, ls_error *error) {
    if (*process->printed.text) /* room is left to say where the job is saved */
        ls_error_set(error, error->status, "%.600s", error->message);
    ls_quote_tail(&process->printed, "its stderr", error);
}

/* If the adapter has ended, says how. It stays unreaped, for ls_adapter_stop. */
static bool has_ended(const ls_adapter_process *process, ls_error *error) {
    siginfo_t end = {0};
    if (waitid(P_PID, (id_t)process->adapter, &end, WEXITED | WNOHANG | WNOWAIT) != 0 ||
        end.si_pid == 0)
        return false;
    if (end.si_code == CLD_EXITED)
        ls_error_set(error, LS_FAILED, "the adapter exited with status %d before it answered",
                     end.si_status);
    else
        ls_error_set(error, LS_FAILED, "the adapter was ended by signal %d (%s)", end.si_status,
                     strsignal(end.si_status));
    return true;
}

/* Reads until what has come ends a line. The caller frees *text. */
static bool read_line(ls_adapter_process *process, double seconds, char **text, size_t *length,
                      ls_error *error) {
    const double deadline = ls_clock_seconds() + seconds;
    /* The adapter's children may hold the channel open, so its end is looked for separately. */
    int channel = process->channel;
    while (*length == 0 || (*text)[*length - 1] != '\n') {
        if (ls_clock_seconds() > deadline)
            return ls_fail(error, LS_FAILED, "the adapter gave no answer within %g s", seconds);
        if (*length > MAX_LINE)
            return ls_fail(error, LS_FAILED, "the adapter's answer passes %d bytes", MAX_LINE);
        const bool ended = has_ended(process, error);
        struct pollfd streams[] = {{channel, POLLIN}, {process->log, POLLIN}};
        poll(streams, LS_LENGTH(streams), ended ? 0 : POLL_MILLISECONDS);
        ls_tail_read(&process->printed, &process->log);
        if (!streams[0].revents) {
            if (ended)
                return false;
            continue;
        }
        char *longer = realloc(*text, *length + CHUNK);
        if (!longer)
            return ls_out_of_memory(error);
        *text = longer;
        const ssize_t got = read(process->channel, longer + *length, CHUNK);
        if (got > 0)
            *length += (size_t)got;
        else if (got == 0 || errno != EINTR)
            channel = -1;
    }
    return true;
}

json_t *ls_adapter_ask(ls_adapter_process *process, const char *line, double seconds,
                       ls_error *error) {
    /* A failure to send shows below, as the adapter's end or silence. */
    if (line) {
        ls_tail_read(&process->printed, &process->log);
        process->printed = (ls_tail){0};
        send(process->channel, line, strlen(line), MSG_NOSIGNAL | MSG_DONTWAIT);
        send(process->channel, "\n", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    }
    char *text = NULL;
    size_t length = 0;
    json_auto_t *answer = NULL;
    if (read_line(process, seconds, &text, &length, error)) {
        answer = json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL);
        ls_error_set(error, LS_FAILED, "the adapter's answer is not one JSON object: %.*s",
                     length > 200 ? 200 : (int)length - 1, text);
    }
    free(text);
    if (json_is_object(answer)) {
        *error = (ls_error){LS_OK};
        return json_incref(answer);
    }
    ls_adapter_add_stderr(process, error);
    ls_adapter_stop(process);
    return NULL;
}

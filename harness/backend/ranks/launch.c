#include "harness/backend/ranks/launch.h"

#include "harness/backend/ranks/protocol.h"
#include "harness/base/clock.h"
#include "harness/base/location.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TICK_MILLISECONDS = 50, STRANDED_SECONDS = 1, EXIT_SECONDS = 4 };

/* The cases decide the number of ranks, not the cores; and several launches may run side by side,
 * which Open MPI would bind to the same cores. The user's own settings prevail. */
static const char *const open_mpi_defaults[] = {
    "OMPI_MCA_rmaps_base_oversubscribe=1",
    "OMPI_MCA_hwloc_base_binding_policy=none",
    "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy=none",
};

static char **make_environment(ls_arena *arena) {
    int count = 0;
    while (environ[count])
        count++;
    const char **variables = LS_NEW(arena, const char *, count + LS_LENGTH(open_mpi_defaults) + 1);
    if (!variables)
        return NULL;
    memcpy(variables, environ, (size_t)count * sizeof *variables);
    for (int index = 0; index < LS_LENGTH(open_mpi_defaults); index++) {
        const char *setting = open_mpi_defaults[index];
        const char *name = ls_arena_format(arena, "%.*s", (int)strcspn(setting, "="), setting);
        if (name && !getenv(name))
            variables[count++] = setting;
    }
    return (char **)variables;
}

/* The program's path reaches the shell as an argument, never as part of the script. */
static const char *make_script(const char *launcher, int n_ranks, ls_arena *arena) {
    if (strcmp(launcher, "local") == 0)
        return ls_arena_format(arena, "exec \"$@\" --local %d", n_ranks);
    const char *script = "";
    for (const char *mark; script && (mark = strstr(launcher, "{ranks}"));) {
        script =
            ls_arena_format(arena, "%s%.*s%d", script, (int)(mark - launcher), launcher, n_ranks);
        launcher = mark + strlen("{ranks}");
    }
    return script ? ls_arena_format(arena, "%s%s \"$@\"", script, launcher) : NULL;
}

/* Returns 0 or an errno. `streams` become stdin, stdout and stderr. */
static int spawn(pid_t *process, const char *const *argv, char **variables, const int *streams) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    int cause = posix_spawn_file_actions_init(&files);
    if (cause)
        return cause;
    for (int stream = 0; !cause && stream <= STDERR_FILENO; stream++)
        cause = posix_spawn_file_actions_adddup2(&files, streams[stream], stream);
    if (!cause && !(cause = posix_spawnattr_init(&attributes))) {
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
        cause = posix_spawn(process, argv[0], &files, &attributes, (char **)argv, variables);
        posix_spawnattr_destroy(&attributes);
    }
    posix_spawn_file_actions_destroy(&files);
    return cause;
}

static void close_stream(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

static void forget(ls_launch *launch) {
    close_stream(&launch->input);
    close_stream(&launch->output);
    close_stream(&launch->errors);
    close_stream(&launch->shortcut[0]);
    close_stream(&launch->shortcut[1]);
    ls_inbox_free(&launch->inbox);
    ls_inbox_free(&launch->shortcut_inbox);
    *launch = (ls_launch){0};
}

bool ls_start_launch(ls_launch *launch, const char *launcher, int n_ranks, double patience,
                     ls_error *error) {
    char program[PATH_MAX];
    if (!ls_program_path(program, error))
        return false;
    ls_arena arena = {0};
    const char *script = make_script(launcher, n_ranks, &arena);
    const char *const argv[] = {"/bin/sh", "-c", script, "sh", program, LS_RANK_COMMAND, NULL};
    char **variables = make_environment(&arena);
    /* stdin is a socket, since writing to a closed one need not raise SIGPIPE. */
    int input[2] = {-1, -1}, output[2] = {-1, -1}, errors[2] = {-1, -1}, shortcut[2] = {-1, -1};
    const bool connected = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, input) == 0 &&
                           pipe2(output, O_CLOEXEC) == 0 && pipe2(errors, O_CLOEXEC) == 0 &&
                           pipe2(shortcut, O_CLOEXEC) == 0;
    int theirs[] = {input[1], output[1], errors[1]};
    *launch = (ls_launch){
        0, input[0], output[0], errors[0], {shortcut[0], shortcut[1]}, .patience = patience};
    const int cause = !connected            ? errno
                      : script && variables ? spawn(&launch->process, argv, variables, theirs)
                                            : ENOMEM;
    for (int stream = 0; stream < LS_LENGTH(theirs); stream++)
        close_stream(&theirs[stream]);
    ls_arena_free(&arena);
    if (cause)
        forget(launch);
    return !cause || ls_fail(error, LS_FAILED, "cannot start the launcher: %s", strerror(cause));
}

void ls_post_order(ls_launch *launch, ls_buffer frame, int n_ranks) {
    launch->unsent = frame;
    ls_roster_begin_order(&launch->roster, n_ranks, ls_clock_seconds());
}

static void send_some(ls_launch *launch) {
    ls_buffer *unsent = &launch->unsent;
    const ssize_t sent =
        send(launch->input, unsent->data, unsent->size, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent > 0)
        *unsent = (ls_buffer){(const char *)unsent->data + sent, unsent->size - (size_t)sent};
    else if (errno != EAGAIN && errno != EINTR)
        close_stream(&launch->input);
}

static void hear_some(ls_launch *launch) {
    char bytes[1 << 16];
    const ssize_t got = read(launch->errors, bytes, sizeof bytes);
    if (got > 0)
        ls_roster_hear(&launch->roster, bytes, (size_t)got, ls_clock_seconds());
    else if (got == 0 || errno != EINTR)
        close_stream(&launch->errors);
}

/* Waits a moment for the streams, and moves what can be moved. */
static bool pump(ls_launch *launch, ls_error *error) {
    struct pollfd streams[] = {{launch->unsent.size > 0 ? launch->input : -1, POLLOUT},
                               {launch->output, POLLIN},
                               {launch->errors, POLLIN},
                               {launch->shortcut[0], POLLIN}};
    if (poll(streams, LS_LENGTH(streams), TICK_MILLISECONDS) <= 0)
        return true;
    if (streams[0].revents)
        send_some(launch);
    if (streams[2].revents)
        hear_some(launch);
    if (streams[1].revents && !ls_inbox_read(&launch->inbox, launch->output, error))
        return false;
    if (launch->inbox.ended)
        close_stream(&launch->output);
    return !streams[3].revents ||
           ls_inbox_read(&launch->shortcut_inbox, launch->shortcut[0], error);
}

static bool has_ended(const ls_launch *launch) {
    return launch->output < 0 && launch->errors < 0;
}

static bool find_trouble(const ls_launch *launch, double deadline, ls_error *error) {
    const ls_roster *roster = &launch->roster;
    const double now = ls_clock_seconds();
    if (has_ended(launch))
        ls_explain_trouble(roster, LS_LAUNCH_ENDED, now, error);
    else if (ls_silent_ranks(roster, launch->patience))
        ls_explain_trouble(roster, LS_LAUNCH_SILENT, now, error);
    else if (ls_ranks_are_stranded(roster, now, STRANDED_SECONDS))
        ls_explain_trouble(roster, LS_LAUNCH_STRANDED, now, error);
    else if (now > deadline)
        ls_explain_trouble(roster, LS_LAUNCH_OVERDUE, now, error);
    else
        return false;
    return true;
}

bool ls_await_answer(ls_launch *launch, double deadline, ls_buffer *message, ls_error *error) {
    for (;;) {
        ls_buffer skipped;
        if (!ls_inbox_take(&launch->inbox, message, &skipped, error))
            return false;
        ls_roster_add_output(&launch->roster, skipped.data, skipped.size);
        if (!message->data && !ls_inbox_take(&launch->shortcut_inbox, message, &skipped, error))
            return false;
        if (message->data)
            return true;
        if (find_trouble(launch, deadline, error) || !pump(launch, error))
            return false;
    }
}

/* The leader is reaped last, so until then its id names this group and no other. */
void ls_abort_launch(ls_launch *launch) {
    if (!launch->process || launch->aborted)
        return;
    launch->aborted = true;
    kill(-launch->process, SIGTERM);
}

/* Every process of the launch on this machine holds its streams, directly or through its parent. */
static bool await_end(ls_launch *launch, double seconds) {
    const double deadline = ls_clock_seconds() + seconds;
    ls_error ignored;
    launch->unsent.size = 0;
    while (!has_ended(launch) && ls_clock_seconds() < deadline && pump(launch, &ignored)) {
        launch->inbox.used = launch->inbox.size;
        launch->shortcut_inbox.used = launch->shortcut_inbox.size;
    }
    return has_ended(launch);
}

void ls_end_launch(ls_launch *launch) {
    if (!launch->process)
        return;
    launch->roster.output[0] = '\0';
    close_stream(&launch->input);
    if (launch->aborted || !await_end(launch, EXIT_SECONDS)) {
        ls_abort_launch(launch);
        await_end(launch, EXIT_SECONDS);
    } else {
        fputs(launch->roster.output, stderr); /* such as a sanitizer's findings */
    }
    kill(-launch->process, SIGKILL);
    while (waitpid(launch->process, NULL, 0) < 0 && errno == EINTR)
        continue;
    forget(launch);
}

#include "harness/backend/ranks/launcher.h"

#include "harness/backend/ranks/protocol.h"
#include "harness/backend/spawn.h"
#include "harness/base/clock.h"
#include "harness/base/file.h"
#include "harness/base/location.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TICK_MILLISECONDS = 50, EXIT_SECONDS = 3 };

/* The cases decide the number of ranks, not the cores; and several launches may run side by side,
 * which Open MPI would bind to the same cores, and Slurm would hold back. The user's own settings
 * prevail. */
static const char *const launcher_defaults[] = {
    "OMPI_MCA_rmaps_base_oversubscribe=1",
    "OMPI_MCA_hwloc_base_binding_policy=none",
    "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy=none",
    "SLURM_OVERLAP=1",
};

static char **make_environment(ls_arena *arena) {
    int count = 0;
    while (environ[count])
        count++;
    const char **variables = LS_NEW(arena, const char *, count + LS_LENGTH(launcher_defaults) + 1);
    if (!variables)
        return NULL;
    memcpy(variables, environ, (size_t)count * sizeof *variables);
    for (int index = 0; index < LS_LENGTH(launcher_defaults); index++) {
        const char *setting = launcher_defaults[index];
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

bool ls_start_launcher(ls_launcher *launcher, const char *command, int n_ranks, const char *address,
                       ls_error *error) {
    char program[PATH_MAX];
    int output[2];
    if (!ls_program_path(program, error))
        return false;
    if (pipe2(output, O_CLOEXEC) != 0)
        return ls_fail(error, LS_FAILED, "cannot start the launcher: %s", strerror(errno));
    ls_auto_arena arena = {0};
    const char *script = make_script(command, n_ranks, &arena);
    const char *const argv[] = {"/bin/sh",       "-c",     script,  "sh", program,
                                LS_RANK_COMMAND, "--call", address, NULL};
    char **variables = make_environment(&arena);
    *launcher = (ls_launcher){.output = output[0]};
    if ((script && variables) || ls_out_of_memory(error))
        launcher->process =
            ls_spawn(argv, variables, (int[]){-1, output[1], output[1]}, 3, 0, error);
    close(output[1]);
    if (!launcher->process)
        close(output[0]);
    return launcher->process > 0;
}

/* The leader is reaped last, so until then its id names this group and no other. */
void ls_abort_launcher(ls_launcher *launcher) {
    if (launcher->process && !launcher->aborted)
        kill(-launcher->process, SIGTERM);
    launcher->aborted = true;
}

static void await_end(ls_launcher *launcher) {
    const double deadline = ls_clock_seconds() + EXIT_SECONDS;
    while (launcher->output >= 0 && ls_clock_seconds() < deadline) {
        poll(&(struct pollfd){launcher->output, POLLIN}, 1, TICK_MILLISECONDS);
        ls_tail_read(&launcher->printed, &launcher->output);
    }
}

void ls_end_launcher(ls_launcher *launcher) {
    if (!launcher->process)
        return;
    if (!launcher->aborted)
        await_end(launcher);
    ls_abort_launcher(launcher);
    await_end(launcher);
    kill(-launcher->process, SIGKILL);
    while (waitpid(launcher->process, NULL, 0) < 0 && errno == EINTR)
        continue;
    ls_close(&launcher->output);
    *launcher = (ls_launcher){0};
}

/* The command stays in this process's group, with its signal dispositions, so the terminal, nohup
 * and job control treat it as if it had been started alone. What the terminal sends therefore
 * reaches it without help, and only signals that come from a process are passed on. */
#include "harness/script/launch.h"

#include "harness/base/file.h"
#include "harness/base/location.h"
#include "reference/base/arena.h"
#include "reference/base/glob.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OWN_VARIABLES = 4 };

static const int passed[LS_PASSED_SIGNALS] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};

/* Global, because a handler can be given nothing. */
static ls_launch *volatile running;

static void pass_on(int number, siginfo_t *origin, void *context) {
    (void)context;
    const int saved = errno;
    ls_launch *launch = running;
    for (int i = 0; launch && i < LS_PASSED_SIGNALS; i++) {
        if (passed[i] != number)
            continue;
        if (origin->si_code != SI_KERNEL && launch->process && origin->si_pid != launch->process)
            kill(launch->process, number);
        if (launch->before[i].sa_handler == SIG_IGN)
            continue;
        launch->signal = number;
        if (launch->before[i].sa_handler != SIG_DFL && !(launch->before[i].sa_flags & SA_SIGINFO))
            launch->before[i].sa_handler(number);
    }
    errno = saved;
}

/* Signals that are ignored here stay so until the command has inherited that. They are then passed
 * on too, since it may choose to handle them. */
static void start_passing_signals(ls_launch *launch, bool started) {
    const struct sigaction action = {.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO | SA_RESTART};
    running = launch;
    for (int i = 0; i < LS_PASSED_SIGNALS; i++)
        if ((started || sigaction(passed[i], NULL, &launch->before[i]) == 0) &&
            (launch->before[i].sa_handler == SIG_IGN) == started)
            sigaction(passed[i], &action, NULL);
}

static void stop_passing_signals(const ls_launch *launch) {
    for (int i = 0; i < LS_PASSED_SIGNALS; i++)
        sigaction(passed[i], &launch->before[i], NULL);
    running = NULL;
}

bool ls_make_private_folder(char folder[PATH_MAX], ls_error *error) {
    const char *named = getenv("TMPDIR"), *parent = named && *named ? named : "/tmp";
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/lockstep-XXXXXX", parent);
    return (mkdtemp(pattern) && realpath(pattern, folder)) ||
           ls_fail(error, LS_FAILED, "cannot make a folder in %s: %s", parent, strerror(errno));
}

static size_t count_words(const char *const *words) {
    size_t count = 0;
    while (words && words[count])
        count++;
    return count;
}

static bool defines(const char *const *variables, size_t count, const char *variable) {
    const size_t name = strcspn(variable, "=") + 1;
    for (size_t i = 0; i < count; i++)
        if (strncmp(variables[i], variable, name) == 0)
            return true;
    return false;
}

static const char *users_python_path(const ls_launch_plan *plan) {
    for (size_t i = 0; i < count_words(plan->variables); i++)
        if (ls_after_prefix(plan->variables[i], "PYTHONPATH="))
            return ls_after_prefix(plan->variables[i], "PYTHONPATH=");
    const char *inherited = getenv("PYTHONPATH");
    return inherited ? inherited : "";
}

static const char **make_environment(const ls_launch_plan *plan, ls_arena *arena, ls_error *error) {
    char boot[PATH_MAX];
    if (!ls_bundled_path("python/lockstep/boot", boot, error))
        return NULL;
    const char *const *const sources[] = {plan->variables, (const char *const *)environ};
    const char **all = LS_NEW(
        arena, const char *, OWN_VARIABLES + count_words(sources[0]) + count_words(sources[1]) + 1);
    if (!all)
        return ls_no_memory(error);
    const char *path = users_python_path(plan);
    size_t count = 0;
    all[count++] = ls_arena_format(arena, "PYTHONPATH=%s%s%s", boot, *path ? ":" : "", path);
    all[count++] = ls_arena_format(arena, "LOCKSTEP_AGENT=%s", plan->agent);
    all[count++] = ls_arena_format(arena, "LOCKSTEP_FOLDER=%s", plan->folder);
    if (plan->steps)
        all[count++] = ls_arena_format(arena, "LOCKSTEP_STEPS=%lld", (long long)plan->steps);
    if (count_words(all) < count)
        return ls_no_memory(error);
    for (int i = 0; i < LS_LENGTH(sources); i++)
        for (const char *const *variable = sources[i]; variable && *variable; variable++)
            if (!defines(all, count, *variable) && !ls_after_prefix(*variable, "LOCKSTEP_STEPS="))
                all[count++] = *variable;
    return all;
}

/* Returns an errno. */
static int spawn(pid_t *process, const char *const *argv, const char **environment, int output) {
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    int cause = 0;
    if (output >= 0)
        cause = posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    for (int stream = STDOUT_FILENO; output >= 0 && !cause && stream <= STDERR_FILENO; stream++)
        cause = posix_spawn_file_actions_adddup2(&files, output, stream);
    if (!cause)
        cause = posix_spawnp(process, argv[0], &files, NULL, (char **)argv, (char **)environment);
    posix_spawn_file_actions_destroy(&files);
    return cause;
}

bool ls_launch_start(ls_launch *launch, const ls_launch_plan *plan, ls_error *error) {
    *launch = (ls_launch){0};
    ls_auto_arena arena = {0};
    const char **environment = make_environment(plan, &arena, error);
    if (!environment)
        return false;
    const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC;
    ls_auto_descriptor output = plan->output ? open(plan->output, flags, 0666) : -1;
    if (plan->output && output < 0)
        return ls_fail(error, LS_FAILED, "cannot write %s: %s", plan->output, strerror(errno));
    start_passing_signals(launch, false);
    const int cause = spawn(&launch->process, plan->argv, environment, output);
    if (!cause) {
        start_passing_signals(launch, true);
        return true;
    }
    launch->process = 0;
    stop_passing_signals(launch);
    return ls_fail(error, LS_FAILED, "cannot start %s: %s", plan->argv[0], strerror(cause));
}

static bool reap(ls_launch *launch, int options) {
    if (!launch->process)
        return true;
    const pid_t ended = waitpid(launch->process, &launch->status, options);
    if (ended == 0 || (ended < 0 && errno == EINTR))
        return false;
    launch->process = 0;
    stop_passing_signals(launch);
    return true;
}

bool ls_launch_poll(ls_launch *launch) {
    return reap(launch, WNOHANG);
}

void ls_launch_wait(ls_launch *launch) {
    while (!reap(launch, 0))
        continue;
}

bool ls_launch_succeeded(const ls_launch *launch, ls_error *error) {
    const int status = launch->status;
    if (WIFSIGNALED(status))
        return ls_fail(error, LS_FAILED, "was ended by signal %d (%s)", WTERMSIG(status),
                       strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) == 0 ||
           ls_fail(error, LS_FAILED, "exited with status %d", WEXITSTATUS(status));
}

bool ls_agent_accepted(const char *folder, ls_error *error) {
    DIR *entries = opendir(folder);
    char why[PATH_MAX];
    bool refused = false;
    for (const struct dirent *entry; entries && !refused && (entry = readdir(entries));)
        refused = ls_glob_matches("*.refused", entry->d_name) &&
                  ls_read_line(folder, entry->d_name, "", why);
    if (entries)
        closedir(entries);
    return !refused || ls_fail(error, LS_UNSUPPORTED, "%s", why);
}

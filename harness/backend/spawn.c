#include "harness/backend/spawn.h"

#include "reference/base/error.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>

/* posix_spawn, since a process that has started OpenMP or CUDA must not fork. */
pid_t ls_spawn(const char *const *argv, char *const *environment, const int *streams, int n_streams,
               pid_t group, ls_error *error) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&files); /* neither allocates */
    posix_spawnattr_init(&attributes);
    const short in_group = POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF;
    posix_spawnattr_setflags(&attributes, group == LS_NEW_SESSION ? POSIX_SPAWN_SETSID : in_group);
    posix_spawnattr_setpgroup(&attributes, group);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    int cause = 0;
    for (int i = 0; !cause && i < n_streams; i++)
        cause = streams[i] < 0 ? posix_spawn_file_actions_addopen(&files, i, "/dev/null", O_RDWR, 0)
                               : posix_spawn_file_actions_adddup2(&files, streams[i], i);
    pid_t child = 0;
    if (!cause)
        cause = posix_spawnp(&child, argv[0], &files, &attributes, (char **)argv, environment);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    if (cause)
        ls_error_set(error, LS_FAILED, "cannot start %s: %s", argv[0], strerror(cause));
    return cause ? 0 : child;
}

/* Starting a process that can be ended along with all that it starts. */
#ifndef LS_BACKEND_SPAWN_H
#define LS_BACKEND_SPAWN_H

#include <lockstep/device.h>
#include <sys/types.h>

/* `streams` become stdin, stdout and stderr; -1 is /dev/null. A `group` of 0 starts a new process
 * group. Signals start as by default. Returns 0 on failure. */
pid_t ls_spawn(const char *const *argv, char *const *environment, const int streams[3], pid_t group,
               ls_error *error);

#endif

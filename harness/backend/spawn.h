/* Starting a process that can be ended along with all that it starts. */
#ifndef LS_BACKEND_SPAWN_H
#define LS_BACKEND_SPAWN_H

#include <lockstep/device.h>
#include <sys/types.h>

/* A session of its own, in which the signals that are ignored here stay so. */
enum { LS_NEW_SESSION = -1 };

/* `streams` become the descriptors from 0 on, in order; -1 is /dev/null. A `group` of 0 starts a
 * new process group. In a group, signals start as by default. Returns 0 on failure. */
pid_t ls_spawn(const char *const *argv, char *const *environment, const int *streams, int n_streams,
               pid_t group, ls_error *error);

#endif

/* Being stopped, and stopping others. */
#ifndef LS_RUNNER_SIGNALS_H
#define LS_RUNNER_SIGNALS_H

#include <sys/types.h>

/* From now on SIGINT, SIGTERM, SIGHUP and SIGPIPE are only noted. */
void ls_defer_interrupts(void);
/* The latest signal that was noted, or 0. */
int ls_interrupted(void);
/* Dies of that signal, if there is one, so that a calling script stops too. */
void ls_deliver_interrupt(void);

/* Ends every process of a session but the caller: with SIGTERM, so that a launcher can stop its
 * remote ranks, and with SIGKILL two seconds later. A session, because mpirun gives each rank a
 * process group of its own. The leader must not have been reaped, or its id may be another's. */
void ls_end_session(pid_t leader);

#endif

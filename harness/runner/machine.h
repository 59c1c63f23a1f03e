/* What this process may use of the machine, within its affinity mask and control group. */
#ifndef LS_RUNNER_MACHINE_H
#define LS_RUNNER_MACHINE_H

#include <jansson.h>
#include <stdint.h>
#include <sys/types.h>

int ls_core_count(void);
int64_t ls_memory_bytes(void);
/* The memory that a process holds and shares with no other; 0 once it has gone. */
int64_t ls_resident_bytes(pid_t process);
/* Undoes the pinning to one core that OMP_PROC_BIND causes at start-up, and children inherit. */
void ls_unpin_thread(void);

/* The `host` object of a report. */
json_t *ls_describe_host(void);

#endif

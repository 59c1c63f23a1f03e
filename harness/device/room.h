/* How much memory there is, and refusing what needs more. */
#ifndef LS_DEVICE_ROOM_H
#define LS_DEVICE_ROOM_H

#include <lockstep/device.h>

/* In bytes. What nothing limits is infinite. */
typedef struct {
    double host;   /* that this process may still take */
    double device; /* on the smallest card; the host's when `shared` */
    bool shared;   /* the device has no cards, and takes its memory from the host */
} ls_room;

/* With a NULL device, the answer is that for one without cards. */
ls_room ls_find_room(const ls_device *device);

/* `device_bytes` is needed on each card, or from the host as well if there are none. Fails with
 * LS_FAILED and "WHAT needs 9.5 GiB of host memory, and 4 GiB is available". */
bool ls_check_room(const ls_device *device, double host_bytes, double device_bytes,
                   const char *what, ls_error *error);

/* What the control groups of a process leave it, given its /proc/PID/cgroup and /sys/fs/cgroup. */
double ls_control_group_room(const char *membership, const char *root);

#endif

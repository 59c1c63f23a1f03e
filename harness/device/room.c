/* Linux lends memory that it does not have, and kills a process that then uses it, so a failing
 * malloc cannot be relied on. The room is the least of what the machine has available, what each
 * control group above the process leaves (containers and Slurm set these), and what its limits on
 * address space and data leave. Cached files count as free, since the kernel drops them first. */
#include "harness/device/room.h"

#include "harness/base/file.h"
#include "reference/base/error.h"
#include "reference/base/glob.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* The number after `prefix` on the first line that starts with it. NaN if there is none, which
 * fmin and fmax pass over. */
static double read_number(const char *folder, const char *name, const char *prefix) {
    char text[PATH_MAX], *end = text;
    const double number = ls_read_line(folder, name, prefix, text) ? strtod(text, &end) : NAN;
    return end == text ? NAN : number;
}

/* The two versions of control groups. */
static const struct {
    const char *controller, *mount, *limit, *usage, *active_files, *inactive_files;
} versions[] = {
    {":memory:", "/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file ",
     "total_inactive_file "},
    {"::", "", "memory.max", "memory.current", "active_file ", "inactive_file "},
};

static double room_in_group(int version, const char *root, char *group) {
    double room = INFINITY;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        char folder[2 * PATH_MAX];
        snprintf(folder, sizeof folder, "%s%s%s", root, versions[version].mount, group);
        const double used = read_number(folder, versions[version].usage, "") -
                            read_number(folder, "memory.stat", versions[version].active_files) -
                            read_number(folder, "memory.stat", versions[version].inactive_files);
        room = fmin(room, read_number(folder, versions[version].limit, "") - fmax(used, 0));
    }
    return room;
}

double ls_control_group_room(const char *membership, const char *root) {
    double room = INFINITY;
    FILE *file = fopen(membership, "re");
    if (!file)
        return room;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        char *after_id = line + strspn(line, "0123456789");
        for (int i = 0; i < LS_LENGTH(versions); i++)
            if (ls_after_prefix(after_id, versions[i].controller))
                room =
                    fmin(room, room_in_group(i, root, after_id + strlen(versions[i].controller)));
    }
    fclose(file);
    return room;
}

static double room_under_limit(int resource, const char *usage) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return INFINITY;
    return (double)limit.rlim_cur - 1024 * read_number("/proc/self", "status", usage);
}

ls_room ls_find_room(const ls_device *device) {
    double host = fmin(ls_control_group_room("/proc/self/cgroup", "/sys/fs/cgroup"),
                       1024 * read_number("/proc", "meminfo", "MemAvailable:"));
    host = fmin(host, room_under_limit(RLIMIT_AS, "VmSize:"));
    host = fmax(0, fmin(host, room_under_limit(RLIMIT_DATA, "VmData:")));
    const int n_cards = device && device->extension ? device->extension->n_cards : 0;
    ls_room room = {host, n_cards > 0 ? INFINITY : host, n_cards <= 0};
    for (int i = 0; i < n_cards; i++)
        room.device = fmin(room.device, (double)device->extension->cards[i].memory_bytes);
    return room;
}

static bool refuse(const char *what, double needed, const char *where, double room,
                   ls_error *error) {
    const double unit = needed < 0x1p30 ? 0x1p20 : 0x1p30;
    const char *name = needed < 0x1p30 ? "MiB" : "GiB";
    return ls_fail(error, LS_FAILED, "%s needs %.1f %s of %s, and %.1f %s is available", what,
                   ceil(10 * needed / unit) / 10, name, where, floor(10 * room / unit) / 10, name);
}

bool ls_check_room(const ls_device *device, double host_bytes, double device_bytes,
                   const char *what, ls_error *error) {
    const ls_room room = ls_find_room(device);
    if (room.shared)
        host_bytes += device_bytes;
    else if (device_bytes > room.device)
        return refuse(what, device_bytes, "memory on one card", room.device, error);
    return host_bytes <= room.host || refuse(what, host_bytes, "host memory", room.host, error);
}

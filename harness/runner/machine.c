#include "harness/runner/machine.h"

#include "harness/base/file.h"
#include "harness/base/json.h"

#include <limits.h>
#include <math.h>
#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/* A control group's limit is "max", "AMOUNT" or "AMOUNT PERIOD". */
static double read_limit(const char *group, const char *name) {
    char path[2 * PATH_MAX], text[PATH_MAX], *end = NULL;
    snprintf(path, sizeof path, "/sys/fs/cgroup%s", group);
    const double amount = ls_read_line(path, name, "", text) ? strtod(text, &end) : 0;
    if (amount <= 0)
        return INFINITY;
    const double period = strtod(end, NULL);
    return period > 0 ? amount / period : amount;
}

/* The tightest limit of this process's group and of those above it. */
static double group_limit(const char *name) {
    char group[PATH_MAX] = "";
    ls_read_line("/proc/self", "cgroup", "0::", group);
    double limit = read_limit(group, name);
    for (char *slash = strrchr(group, '/'); slash; slash = strrchr(group, '/')) {
        *slash = '\0';
        limit = fmin(limit, read_limit(group, name));
    }
    return limit;
}

int ls_core_count(void) {
    return (int)fmin(omp_get_num_procs(), ceil(group_limit("cpu.max")));
}

int64_t ls_memory_bytes(void) {
    const double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return (int64_t)fmin(installed, group_limit("memory.max"));
}

int64_t ls_resident_bytes(pid_t process) {
    char path[64], text[PATH_MAX], *at = text;
    snprintf(path, sizeof path, "/proc/%d", (int)process);
    if (!ls_read_line(path, "statm", "", text))
        return 0;
    int64_t pages[3]; /* mapped, resident, shared */
    for (int i = 0; i < 3; i++)
        pages[i] = strtoll(at, &at, 10);
    return (pages[1] - pages[2]) * sysconf(_SC_PAGESIZE);
}

void ls_unpin_thread(void) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (int place = 0; place < omp_get_num_places(); place++) {
        int ids[CPU_SETSIZE];
        const int count = omp_get_place_num_procs(place);
        if (count > CPU_SETSIZE)
            return;
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < count; i++)
            CPU_SET(ids[i], &cores);
    }
    if (CPU_COUNT(&cores) > 0)
        sched_setaffinity(0, sizeof cores, &cores);
}

json_t *ls_describe_host(void) {
    struct utsname names = {0};
    uname(&names);
    char system[sizeof names], model[PATH_MAX];
    snprintf(system, sizeof system, "%s %s %s", names.sysname, names.release, names.machine);
    const char *cpu =
        ls_read_line("/proc", "cpuinfo", "model name\t: ", model) ? model : names.machine;
    return json_pack("{s:o, s:o, s:o, s:i}", "name", ls_json_text(names.nodename), "system",
                     ls_json_text(system), "cpu", ls_json_text(cpu), "cores", ls_core_count());
}

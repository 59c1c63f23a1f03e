/* A stand-in for libnvidia-ml, for the two cards of troubled_device.c. The second is hot, throttled
 * and has no memory clock to report. NVML in the environment adds a trouble: "ecc" gives it new ECC
 * errors, "driver" keeps the library from starting, and "crash" ends the process. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6, NO_DRIVER = 9 };

typedef struct {
    const char *uuid;
    unsigned megahertz, celsius, milliwatts;
    unsigned long long reasons, uncorrected;
} card;

/* The real library keeps its state in the same way. */
static int started;
static card cards[] = {{"GPU-first", 1980, 61, 699400, 0x4},
                       {"GPU-second", 1200, 92, 410000, 0x44}};

static int has_trouble(const char *name) {
    const char *trouble = getenv("NVML");
    return trouble && strcmp(trouble, name) == 0;
}

int nvmlInit_v2(void) {
    started = !has_trouble("driver");
    return started ? SUCCESS : NO_DRIVER;
}

const char *nvmlErrorString(int code) {
    return code == NO_DRIVER ? "Driver Not Loaded" : "Not Found";
}

int nvmlDeviceGetHandleByUUID(const char *uuid, card **found) {
    if (has_trouble("crash"))
        raise(SIGKILL);
    *found = &cards[strcmp(uuid, cards[0].uuid) != 0];
    return !started ? UNINITIALIZED : strcmp(uuid, (*found)->uuid) == 0 ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(card *part, card **whole) {
    (void)part, (void)whole;
    return INVALID_ARGUMENT;
}

int nvmlDeviceGetClockInfo(card *of, int which, unsigned *megahertz) {
    *megahertz = which == 1 ? of->megahertz : 2619;
    return which == 1 || (which == 2 && of == cards) ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetTemperature(card *of, int which, unsigned *celsius) {
    *celsius = of->celsius;
    return which == 0 ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetPowerUsage(card *of, unsigned *milliwatts) {
    *milliwatts = of->milliwatts;
    return SUCCESS;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(card *of, unsigned long long *reasons) {
    *reasons = of->reasons;
    return SUCCESS;
}

/* Both cards had seven errors of each kind before the run. */
int nvmlDeviceGetTotalEccErrors(card *of, int kind, int since, unsigned long long *count) {
    *count = 7 + (kind == 1 && of != cards && has_trouble("ecc") ? of->uncorrected++ : 0);
    return since == 0 ? SUCCESS : INVALID_ARGUMENT;
}

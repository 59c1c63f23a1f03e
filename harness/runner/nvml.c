/* The names, arguments and constants are those of nvml.h, which the build does not need. Every
 * function returns 0 for success. */
#include "harness/runner/nvml.h"

#include "harness/base/json.h"
#include "reference/base/glob.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { CLOCK_SM = 1, CLOCK_MEMORY = 2, TEMPERATURE_GPU = 0 };
enum { ERRORS_CORRECTED = 0, ERRORS_UNCORRECTED = 1, SINCE_DRIVER_LOAD = 0 };

typedef struct nvml_card *card_handle;

typedef struct {
    int (*init)(void);
    const char *(*explain)(int code);
    int (*find)(const char *uuid, card_handle *card);
    int (*parent)(card_handle part, card_handle *card);
    int (*clock)(card_handle card, int which, unsigned *megahertz);
    int (*temperature)(card_handle card, int which, unsigned *celsius);
    int (*power)(card_handle card, unsigned *milliwatts);
    int (*throttle)(card_handle card, unsigned long long *reasons);
    int (*ecc)(card_handle card, int kind, int since, unsigned long long *count);
} nvml;

static bool look_up(void *library, nvml *api, ls_error *error) {
    const struct {
        const char *name;
        void *slot;
    } functions[] = {
        {"nvmlInit_v2", &api->init},
        {"nvmlErrorString", &api->explain},
        {"nvmlDeviceGetHandleByUUID", &api->find},
        {"nvmlDeviceGetDeviceHandleFromMigDeviceHandle", &api->parent},
        {"nvmlDeviceGetClockInfo", &api->clock},
        {"nvmlDeviceGetTemperature", &api->temperature},
        {"nvmlDeviceGetPowerUsage", &api->power},
        {"nvmlDeviceGetCurrentClocksThrottleReasons", &api->throttle},
        {"nvmlDeviceGetTotalEccErrors", &api->ecc},
    };
    for (int i = 0; i < LS_LENGTH(functions); i++) {
        void *address = dlsym(library, functions[i].name);
        if (!address)
            return ls_fail(error, LS_UNAVAILABLE, "NVML lacks %s", functions[i].name);
        memcpy(functions[i].slot, &address, sizeof address);
    }
    return true;
}

static bool load(void **library, nvml *api, ls_error *error) {
    const bool first = !*library;
    if (first)
        *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!*library)
        return ls_fail(error, LS_UNAVAILABLE, "NVML cannot be loaded: %s", dlerror());
    if (!look_up(*library, api, error))
        return false;
    const int code = first ? api->init() : 0;
    return !code || ls_fail(error, LS_UNAVAILABLE, "NVML does not start: %s", api->explain(code));
}

/* What a card does not report, such as ECC counts on a consumer card, is left out. */
static json_t *read_card(const nvml *api, const char *uuid) {
    card_handle card = NULL;
    int code = api->find(uuid, &card);
    if (!code && ls_after_prefix(uuid, "MIG-")) /* a part of a card has no sensors of its own */
        code = api->parent(card, &card);
    if (code)
        return json_pack("{s:s+}", "note", "NVML cannot find the card: ", api->explain(code));
    json_t *readings = json_object();
    unsigned value = 0;
    unsigned long long wide = 0;
    if (api->clock(card, CLOCK_SM, &value) == 0)
        readings = ls_json_with(readings, "sm_mhz", json_integer(value));
    if (api->clock(card, CLOCK_MEMORY, &value) == 0)
        readings = ls_json_with(readings, "memory_mhz", json_integer(value));
    if (api->temperature(card, TEMPERATURE_GPU, &value) == 0)
        readings = ls_json_with(readings, "celsius", json_integer(value));
    if (api->power(card, &value) == 0)
        readings = ls_json_with(readings, "watts", json_integer(value / 1000));
    if (api->throttle(card, &wide) == 0)
        readings = ls_json_with(readings, "throttle", json_integer((json_int_t)wide));
    if (api->ecc(card, ERRORS_CORRECTED, SINCE_DRIVER_LOAD, &wide) == 0)
        readings = ls_json_with(readings, "ecc_corrected", json_integer((json_int_t)wide));
    if (api->ecc(card, ERRORS_UNCORRECTED, SINCE_DRIVER_LOAD, &wide) == 0)
        readings = ls_json_with(readings, "ecc_uncorrected", json_integer((json_int_t)wide));
    return readings;
}

json_t *ls_read_sensors(void **library, const char *uuids, ls_error *error) {
    nvml api;
    if (!load(library, &api, error))
        return NULL;
    json_t *cards = json_array();
    do {
        char uuid[sizeof((ls_card *)NULL)->uuid];
        const size_t length = strcspn(uuids, ",");
        snprintf(uuid, sizeof uuid, "%.*s", (int)length, uuids);
        cards = ls_json_plus(cards, read_card(&api, uuid));
        uuids += length;
    } while (*uuids++);
    return cards ? cards : ls_no_memory(error);
}

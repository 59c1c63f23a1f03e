/* Telemetry from NVIDIA's management library, which is loaded at run time. A call into it can hang
 * on a sick card, so only a worker makes one. */
#ifndef LS_RUNNER_NVML_H
#define LS_RUNNER_NVML_H

#include "reference/base/error.h"

#include <jansson.h>

/* A new array with an object for each of the comma-separated UUIDs. It holds those of sm_mhz,
 * memory_mhz, celsius, watts, ecc_corrected, ecc_uncorrected and throttle (NVML's bits) that the
 * card reports, or a `note` on why there are none. `library` starts as NULL, and is kept between
 * calls. LS_UNAVAILABLE without a working NVML. */
json_t *ls_read_sensors(void **library, const char *uuids, ls_error *error);

#endif

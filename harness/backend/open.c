/* The table of backends. The first entry whose glob matches the name opens it. */
#include "harness/backend/adapter.h"
#include "harness/backend/device_backend.h"
#include "harness/backend/ranks/ranks.h"
#include "harness/device/devices.h"
#include "reference/base/glob.h"

static ls_backend *open_on_device(const ls_backend_config *config, ls_error *error) {
    if (!ls_names_device(config->name))
        return ls_fail_null(
            error, LS_INVALID,
            "unknown backend '%s': choose auto, cuda, cpu, reference, sim:v100, sim:a100, "
            "sim:h100, sim:b200, torch, torch:cuda, paddle, paddle:cuda, adapter:COMMAND "
            "or PATH.so",
            config->name);
    return (config->launcher ? ls_open_launched_backend : ls_open_device_backend)(config, error);
}

static const struct {
    const char *glob;
    ls_backend *(*open)(const ls_backend_config *config, ls_error *error);
} backends[] = {
    {"torch", ls_open_adapter},       {"torch:cuda", ls_open_adapter}, {"paddle", ls_open_adapter},
    {"paddle:cuda", ls_open_adapter}, {"adapter:*", ls_open_adapter},  {"*", open_on_device},
};

ls_backend *ls_open_backend(const ls_backend_config *config, ls_error *error) {
    int index = 0;
    while (!ls_glob_matches(backends[index].glob, config->name))
        index++;
    if (config->borrows && backends[index].open != open_on_device)
        return ls_fail_null(error, LS_INVALID,
                            "--missing-ops is for devices, and '%s' is a framework", config->name);
    return backends[index].open(config, error);
}

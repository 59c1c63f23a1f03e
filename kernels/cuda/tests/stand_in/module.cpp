/* The CUDA device on the stand-ins, as a module that never passes for a GPU. It has one option of
 * its own: gpus=N, the size of the pretended machine (8). */
#include "kernels/cuda/tests/stand_in/stand_in.h"

#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <vector>

#include "kernels/cuda/gpu.h"
extern "C" {
#include "kernels/cuda/cuda_device.h"
}

/* What the device says of NCCL is true only of the stand-in, and moves to a key that says so. */
static const ls_property *describe(ls_device *device) {
    static std::vector<ls_property> properties;
    properties = {{"note", "No GPU was tested: the CUDA device's code ran on CPU stand-ins."},
                  {"nccl", "not exercised: a stand-in took its place"}};
    for (const ls_property *own = ls_cuda_describe(device); own->key; own++)
        if (strcmp(own->key, "nccl") == 0)
            properties.push_back({"stand_in_collectives", own->value});
        else if (!strstr(own->key, "_version") && strcmp(own->key, "driver") != 0)
            properties.push_back(*own);
    properties.push_back({});
    return properties.data();
}

static ls_device *open_stand_in(const ls_device_config *config, ls_error *error) {
    std::vector<ls_property> options;
    /* This file holds the stand-in for NCCL too. */
    Dl_info self;
    if (dladdr(reinterpret_cast<void *>(open_stand_in), &self))
        options.push_back({"nccl_library", self.dli_fname});
    long gpus = LS_MAX_RANKS;
    for (int i = 0; i < config->n_options; i++)
        if (strcmp(config->options[i].key, "gpus") == 0)
            gpus = strtol(config->options[i].value, nullptr, 10);
        else
            options.push_back(config->options[i]);
    stand_in::reset(gpus < 0 || gpus > LS_CUDA_MAX_GPUS ? 0 : static_cast<int>(gpus));

    ls_device_config own = *config;
    own.options = options.data();
    own.n_options = static_cast<int>(options.size());
    ls_device *device = ls_cuda_open(&own, error);
    if (device) {
        device->name = "cuda-stand-in";
        device->gpu = false;
        device->simulated = true;
        device->describe = describe;
    }
    return device;
}

extern "C" __attribute__((visibility("default")))
const ls_module lockstep_module = {LS_DEVICE_VERSION, open_stand_in};

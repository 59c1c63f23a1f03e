/* The CUDA device on the stand-ins, as a module. It always says that it is simulated, so no report
 * takes it for a GPU. Its own options describe the pretended machine:
 *   gpus=N      how many GPUs (8)
 *   memory=N    MiB on each (4096)
 *   mig=on      they are MIG instances
 *   sparse=on   see stand_in::Machine
 *   pose=gpu    it sets `gpu` as well as `simulated`, so that cases do what they would on a GPU */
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
    stand_in::Machine machine;
    bool poses = false;
    for (const ls_property *option = config->options; option != config->options + config->n_options;
         option++) {
        const auto is = [=](const char *key, const char *value = nullptr) {
            return strcmp(option->key, key) == 0 && (!value || strcmp(option->value, value) == 0);
        };
        const unsigned long number = strtoul(option->value, nullptr, 10);
        if (is("gpus"))
            machine.gpus = number > LS_CUDA_MAX_GPUS ? 0 : static_cast<int>(number);
        else if (is("memory"))
            machine.gpu_bytes = number << 20;
        else if (is("mig", "on"))
            machine.mig = true;
        else if (is("sparse", "on"))
            machine.sparse = true;
        else if (is("pose", "gpu"))
            poses = true;
        else
            options.push_back(*option);
    }
    stand_in::reset(machine);

    ls_device_config own = *config;
    own.options = options.data();
    own.n_options = static_cast<int>(options.size());
    ls_device *device = ls_cuda_open(&own, error);
    if (device) {
        device->name = "cuda-stand-in";
        device->gpu = poses;
        device->simulated = true;
        device->describe = describe;
    }
    return device;
}

extern "C" __attribute__((visibility("default")))
const ls_module lockstep_module = {LS_DEVICE_VERSION, open_stand_in};

#include "harness/device/devices.h"

#include "harness/base/file.h"
#include "harness/device/folders.h"
#include "harness/device/module_file.h"
#include "kernels/cpu/device.h"
#include "reference/base/glob.h"
#include "reference/run/reference_device.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PCI_NVIDIA = 0x10de, PCI_DISPLAY_CLASS = 0x03 };

bool ls_find_companion(const char *file, const char *built, char *path) {
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return false;
    const int folder = (int)(strrchr(program, '/') - program);
    const char *const places[] = {".", built, LS_COMPANION_FOLDER};
    for (int index = 0; index < LS_LENGTH(places); index++) {
        char candidate[2 * PATH_MAX];
        snprintf(candidate, sizeof candidate, "%.*s/%s/%s", folder, program, places[index], file);
        if (realpath(candidate, path))
            return true;
    }
    return false;
}

/* The hexadecimal number in a PCI device's file, or 0. */
static unsigned long pci_number(const char *folder, const char *device, const char *name) {
    char path[2 * PATH_MAX], text[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, device);
    return ls_read_line(path, name, "", text) ? strtoul(text, NULL, 16) : 0;
}

bool ls_sees_nvidia_gpu(const char *root) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/dev/nvidiactl", root);
    if (access(path, F_OK) == 0)
        return true;
    snprintf(path, sizeof path, "%s/sys/bus/pci/devices", root);
    DIR *devices = opendir(path);
    if (!devices)
        return false;
    bool seen = false;
    for (const struct dirent *entry = readdir(devices); entry && !seen; entry = readdir(devices))
        seen = pci_number(path, entry->d_name, "vendor") == PCI_NVIDIA &&
               pci_number(path, entry->d_name, "class") >> 16 == PCI_DISPLAY_CLASS;
    closedir(devices);
    return seen;
}

static ls_device *open_cuda(const ls_device_config *config, ls_error *error) {
    char path[PATH_MAX];
    if (ls_find_companion("liblockstep-cuda.so", "kernels/cuda", path))
        return ls_open_module_file(path, config, error);
    return ls_fail_null(error, LS_UNAVAILABLE,
                        "liblockstep-cuda.so was not found: this lockstep was built without CUDA");
}

/* A broken driver must not turn a GPU check into a green CPU run. Some systems, such as WSL, have
 * a working driver and show no hardware; with neither, CUDA's large libraries are never loaded. */
static ls_device *open_auto(const ls_device_config *config, ls_error *error) {
    const bool hardware = ls_sees_nvidia_gpu("");
    if (hardware || dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL)) {
        ls_device *device = open_cuda(config, error);
        if (device || error->status == LS_INVALID)
            return device;
    }
    if (!hardware)
        return ls_open_cpu_device(config, error);
    return ls_fail_null(
        error, LS_UNAVAILABLE,
        "this machine has an NVIDIA GPU, but it cannot be used: %s (--backend cpu runs "
        "without it)",
        error->message);
}

static const struct {
    const char *name;
    ls_device *(*open)(const ls_device_config *config, ls_error *error);
} plain_devices[] = {
    {"auto", open_auto},
    {"cpu", ls_open_cpu_device},
    {"cuda", open_cuda},
    {"reference", ls_open_reference_device},
};

bool ls_names_device(const char *name) {
    for (int index = 0; index < LS_LENGTH(plain_devices); index++)
        if (strcmp(plain_devices[index].name, name) == 0)
            return true;
    return ls_after_prefix(name, "sim:") || ls_glob_matches("*.so", name);
}

ls_device *ls_open_device(const char *name, const ls_device_config *config, ls_error *error) {
    for (int index = 0; index < LS_LENGTH(plain_devices); index++)
        if (strcmp(plain_devices[index].name, name) == 0)
            return plain_devices[index].open(config, error);
    const char *gpu = ls_glob_matches("*.so", name) ? NULL : ls_after_prefix(name, "sim:");
    return gpu ? ls_open_simulated_device(gpu, config, error)
               : ls_open_module_file(name, config, error);
}

#include "kernels/cuda/options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool read_switch(const char *text, bool *value, ls_error *error) {
    static const char *const words[] = {"off", "on", "false", "true", "no", "yes", "0", "1"};
    for (int i = 0; i < LS_LENGTH(words); i++)
        if (strcasecmp(text, words[i]) == 0) {
            *value = i % 2 == 1;
            return true;
        }
    return ls_fail(error, LS_INVALID, "expected on or off");
}

static bool read_nccl_mode(const char *text, ls_nccl_mode *mode, ls_error *error) {
    static const char *const words[] = {
        [LS_NCCL_AUTO] = "auto", [LS_NCCL_OFF] = "off", [LS_NCCL_LOOPBACK] = "loopback"};
    for (int i = 0; i < LS_LENGTH(words); i++)
        if (strcasecmp(text, words[i]) == 0) {
            *mode = (ls_nccl_mode)i;
            return true;
        }
    return ls_fail(error, LS_INVALID, "expected auto, off or loopback");
}

static bool read_ordinals(const char *text, ls_cuda_options *options, ls_error *error) {
    options->n_ordinals = 0;
    for (char *end = NULL; !end || *end; text = end + 1) {
        const long ordinal = strtol(text, &end, 10);
        if (!isdigit((unsigned char)*text) || (*end && *end != ',') || ordinal >= LS_CUDA_MAX_GPUS)
            return ls_fail(error, LS_INVALID, "expected GPU numbers below %d, such as 0,1",
                           LS_CUDA_MAX_GPUS);
        for (int i = 0; i < options->n_ordinals; i++)
            if (options->ordinals[i] == ordinal)
                return ls_fail(error, LS_INVALID, "GPU %ld is listed twice", ordinal);
        options->ordinals[options->n_ordinals++] = (int)ordinal;
    }
    return true;
}

static bool read_option(const ls_property *option, ls_cuda_options *options, ls_error *error) {
    if (strcmp(option->key, "devices") == 0)
        return read_ordinals(option->value, options, error);
    if (strcmp(option->key, "tf32") == 0)
        return read_switch(option->value, &options->math.tf32, error);
    if (strcmp(option->key, "reduced_precision_reduction") == 0)
        return read_switch(option->value, &options->math.reduced_precision_reduction, error);
    if (strcmp(option->key, "fast_accumulation") == 0)
        return read_switch(option->value, &options->math.fast_accumulation, error);
    if (strcmp(option->key, "nccl") == 0)
        return read_nccl_mode(option->value, &options->nccl, error);
    if (strcmp(option->key, "nccl_library") == 0) {
        options->nccl_library = option->value;
        return *option->value || ls_fail(error, LS_INVALID, "expected the path of libnccl.so.2");
    }
    return ls_fail(error, LS_INVALID,
                   "unknown; the cuda device has devices, tf32, reduced_precision_reduction, "
                   "fast_accumulation, nccl and nccl_library");
}

bool ls_cuda_read_options(const ls_device_config *config, ls_cuda_options *options,
                          ls_error *error) {
    *options = (ls_cuda_options){.nccl = LS_NCCL_AUTO};
    for (int i = 0; i < config->n_options; i++) {
        const ls_property *option = &config->options[i];
        if (!read_option(option, options, error))
            return ls_fail_within(error, "option %s=%s", option->key, option->value);
    }
    return true;
}

/* The cpu device as a module, with collectives of its own that rest on config.broadcast. When the
 * rank that the option `victim` names meets a tanh, it does what the option `deed` says. The deed
 * "missum" spoils its collectives instead. */
#include "kernels/cpu/device.h"
#include "reference/base/error.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static ls_device honest;
static ls_device_config settings;

static void spoil(const ls_tensor *tensor) {
    if (tensor->type.dtype == LS_F32)
        *(float *)tensor->data += 0x1p-12F;
}

static bool sabotage(const char *deed, const ls_call *call, ls_error *error) {
    for (int line = 0; line < 10000 && strcmp(deed, "kill") == 0; line++)
        puts("a line that fills the output");
    printf("about to %s\n", deed);
    if (strcmp(deed, "abort") == 0)
        abort();
    if (strcmp(deed, "exit") == 0)
        _exit(0);
    if (strcmp(deed, "orphan") == 0)
        kill(getppid(), SIGKILL);
    if (strcmp(deed, "kill") == 0)
        kill(getpid(), SIGKILL);
    if (strcmp(deed, "terminate") == 0)
        kill(getpid(), SIGTERM);
    if (strcmp(deed, "stop") == 0)
        kill(getpid(), SIGSTOP);
    if (strcmp(deed, "fail") == 0)
        return ls_fail(error, LS_FAILED, "the card fell off the bus");
    if (strcmp(deed, "refuse") == 0)
        return ls_fail(error, LS_UNSUPPORTED, "this card has no tanh");
    while (strcmp(deed, "hang") == 0 || strcmp(deed, "terminate") == 0 ||
           strcmp(deed, "orphan") == 0)
        pause();
    if (strcmp(deed, "miscompute") == 0)
        spoil(&call->outputs[0]);
    return true;
}

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    const bool chosen = strcmp(call->op, "tanh") == 0 && rank == settings.options[0].value[0] - '0';
    return honest.run(device, rank, call, error) &&
           (!chosen || sabotage(settings.options[1].value, call, error));
}

static bool collective(ls_device *device, const ls_collective *call, ls_error *error) {
    const size_t bytes = ls_bytes(&call->inputs[0].type);
    char *all = malloc((size_t)call->size * bytes + 1);
    bool ok = all || ls_out_of_memory(error);
    ls_collective whole = *call;
    for (int member = 0; ok && member < call->size; member++) {
        whole.inputs[member].data = all + (size_t)member * bytes;
        if (call->inputs[member].data)
            memcpy(whole.inputs[member].data, call->inputs[member].data, bytes);
        int ranks[LS_MAX_RANKS];
        for (int index = 0; index < call->size; index++)
            ranks[index] = call->ranks[(member + index) % call->size];
        ok = settings.broadcast(settings.context, ranks, call->size, whole.inputs[member].data,
                                bytes, error);
    }
    ok = ok && honest.collective(device, &whole, error);
    const int victim = settings.options[0].value[0] - '0';
    if (ok && strcmp(settings.options[1].value, "missum") == 0 && call->outputs[victim].data)
        spoil(&call->outputs[victim]);
    free(all);
    return ok;
}

static ls_device *open_device(const ls_device_config *config, ls_error *error) {
    ls_device *device = ls_open_cpu_device(&(ls_device_config){0}, error);
    if (device) {
        settings = *config;
        honest = *device;
        device->run = run;
        device->collective = collective;
    }
    return device;
}

const ls_module lockstep_module = {LS_DEVICE_VERSION, open_device};

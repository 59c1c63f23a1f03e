/* The example device, made to misbehave. The length of a tensor chooses how: see `run`.
 * Its one option is devices=LIST: the device "bad" computes wrongly, and "absent" does not open.
 * With CARDS in the environment it has two cards, 0 and 1, of which BAD_CARD flips a bit in every
 * third call. CARDS=gpu also claims to be a GPU, and CARDS=deaf ignores the option. */
#include <lockstep/device.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CRASH = 101, HANG, HOG, ABANDON_CHILD, BREAK, WRONG, EXERCISE, QUIT, BABBLE };
enum { MEBIBYTE = 1 << 20, HOGGED_MEBIBYTES = 600 };

extern const ls_module example_module;

typedef struct {
    ls_device device;
    ls_device *example;
    bool bad, broken;
    ls_property properties[4];
    ls_extension extension;
    int flaky_calls; /* negative on a sound card */
} troubled_device;

static bool fail(ls_error *error, ls_status status, const char *message) {
    error->status = status;
    snprintf(error->message, sizeof error->message, "%s", message);
    return false;
}

static void hang(void) {
    for (;;)
        pause();
}

static void hog(void) {
    for (int i = 0; i < HOGGED_MEBIBYTES; i++) {
        volatile char *block = malloc(MEBIBYTE);
        for (int at = 0; block && at < MEBIBYTE; at += 1024)
            block[at] = 1;
    }
    hang();
}

/* Like a rank of mpirun's, the child has a process group of its own. The file `pids` appears once
 * both processes are in place. */
static void abandon_child(void) {
    const pid_t worker = getpid();
    if (fork() == 0) {
        setpgid(0, 0);
        if (getenv("IGNORE_SIGTERM"))
            signal(SIGTERM, SIG_IGN);
        FILE *file = fopen("pids.new", "w");
        if (!file || fprintf(file, "%d %d\n", worker, getpid()) < 0 || fclose(file) != 0 ||
            rename("pids.new", "pids") != 0)
            _exit(EXIT_FAILURE);
    }
    hang();
}

static bool run(ls_device *device, int rank, const ls_call *call, ls_error *error) {
    troubled_device *self = (troubled_device *)device;
    const int64_t length = ls_elements(&call->outputs[0].type);
    switch (length) {
    case CRASH:
        fputs("last words\n", stderr);
        raise(SIGKILL); /* sanitizers and core dumps leave this one alone */
        break;
    case HANG:
        hang();
        break;
    case HOG:
        hog();
        break;
    case ABANDON_CHILD:
        abandon_child();
        break;
    case BREAK:
        self->broken = true;
        break;
    case EXERCISE:
        self->properties[0].value = "exercised";
        break;
    case QUIT:
        _exit(EXIT_SUCCESS);
    case BABBLE:
        for (;;)
            fputs("\033[2Jbabble\n", stderr);
    }
    if (self->broken)
        return fail(error, LS_FAILED, "the context is lost");
    if (!self->example->run(self->example, rank, call, error))
        return false;
    if (self->bad || length == WRONG)
        ((float *)call->outputs[0].data)[0] += 1;
    if (self->flaky_calls >= 0 && ++self->flaky_calls % 3 == 0)
        ((uint32_t *)call->outputs[0].data)[2] ^= 1U << 20;
    return true;
}

static const ls_property *describe(ls_device *device) {
    return ((troubled_device *)device)->properties;
}

static void close_device(ls_device *device) {
    troubled_device *self = (troubled_device *)device;
    self->example->close(self->example);
    free(self);
}

static void choose_cards(troubled_device *self, const char *devices) {
    static const ls_card cards[] = {{"Stand-in", "GPU-first", 1 << 30},
                                    {"Stand-in", "GPU-second", 1 << 30}};
    const char *mode = getenv("CARDS"), *bad = getenv("BAD_CARD");
    const bool one = mode && *devices && strcmp(mode, "deaf") != 0;
    self->extension = (ls_extension){sizeof(ls_extension), cards + (one && *devices == '1'),
                                     !mode ? 0
                                     : one ? 1
                                           : 2};
    self->device.gpu = mode && strcmp(mode, "gpu") == 0;
    self->flaky_calls = bad && strcmp(bad, devices) == 0 ? 0 : -1;
}

static ls_device *open_device(const ls_device_config *config, ls_error *error) {
    const char *devices = config->n_options ? config->options[0].value : "";
    if (strcmp(devices, "absent") == 0) {
        fail(error, LS_UNAVAILABLE, "no such card");
        return NULL;
    }
    troubled_device *self = malloc(sizeof *self);
    ls_device *example = self ? example_module.open(&(ls_device_config){0}, error) : NULL;
    if (!example) {
        free(self);
        fail(error, LS_FAILED, "out of memory");
        return NULL;
    }
    *self = (troubled_device){*example, example, .bad = strcmp(devices, "bad") == 0,
                              .properties = {{"link", "idle"},
                                             {"version", "2.10.1+test"},
                                             {"threads", getenv("OMP_NUM_THREADS")}}};
    self->device.name = "troubled";
    self->device.describe = describe;
    self->device.run = run;
    self->device.close = close_device;
    choose_cards(self, devices);
    return &self->device;
}

ls_extender lockstep_extend;

const ls_extension *lockstep_extend(ls_device *device) {
    return &((troubled_device *)device)->extension;
}

const ls_module lockstep_module = {LS_DEVICE_VERSION, open_device};

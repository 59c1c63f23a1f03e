/* Running single calls on a module in the build folder, and auditing them with the reference. */
#ifndef LS_CUDA_TESTS_RIG_H
#define LS_CUDA_TESTS_RIG_H

#include "reference/base/error.h"
#include "reference/base/tests/suite.h"
#include "reference/ops/sample.h"

#define STAND_IN "tests/libcuda-stand-in.so"

/* `module` is relative to kernels/cuda in the build folder. */
void *rig_symbol(const char *module, const char *name);
/* `options` is "KEY=VALUE KEY=VALUE";
 * `config` may be NULL. */
ls_device *rig_try_open(const char *module, const char *options, const ls_device_config *config,
                        ls_error *error);
ls_device *rig_open(const char *module, const char *options);
/* Fails the test unless the device's property contains `text`. */
void rig_expect_property(ls_device *device, const char *key, const char *text);

ls_sample rig_sample(const char *op, ls_args args, int n_inputs, const ls_type *inputs);
#define RIG_SAMPLE(op, args, ...)                                                                  \
    rig_sample(op, args, LS_COUNT_OF(ls_type, __VA_ARGS__), (ls_type[]){__VA_ARGS__})
#define RIG_INTS(...) ((ls_args){.attrs.ints = {__VA_ARGS__}})

typedef struct {
    const char *op;
    ls_sample sample;
} rig_call;

#define RIG_CALL(op, args, ...)                                                                    \
    { op, RIG_SAMPLE(op, args, __VA_ARGS__) }

typedef struct {
    ls_device *device;
    uint64_t seed;
    bool special;                  /* values */
    bool shifted;                  /* tensors lie one element past an aligned address */
    int only_rank;                 /* plus 1; 0 for a device that runs all ranks */
    const ls_liberties *liberties; /* to judge by, if not the device's own */
} rig;

/* False when the device fails, or some element is wrong: the message then starts with "wrong". */
bool rig_check_op(const rig *setup, const char *op, const ls_sample *sample, ls_error *error);
/* `type` is that of an input. The members are the ranks below `size`. */
bool rig_check_collective(const rig *setup, const char *op, int size, ls_type type,
                          ls_error *error);

#endif

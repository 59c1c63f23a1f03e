/* A sample with its tensors, ready to run on the reference or on a device in host memory. */
#ifndef LS_OPS_TESTS_TRIAL_H
#define LS_OPS_TESTS_TRIAL_H

#include "reference/base/tests/suite.h"
#include "reference/ops/evaluate.h"
#include "reference/ops/sample.h"

/* A collective has an input and an output for each member. */
typedef struct {
    const ls_op_def *def;
    const ls_sample *sample;
    uint64_t seed;
    bool special;
    int n_inputs, n_outputs;
    ls_tensor inputs[LS_MAX_RANKS], outputs[LS_MAX_RANKS];
} trial;

/* Draws the inputs, and fills the outputs with a pattern that no op gives. */
trial new_trial(const ls_op_def *def, const ls_sample *sample, uint64_t seed, bool special,
                ls_arena *arena);
/* A sample of the named op with these inputs. */
ls_sample *new_sample(const char *op, ls_args args, const ls_sample_input *inputs, int count,
                      ls_arena *arena);
#define TRIAL(arena, op, args, ...)                                                                \
    new_trial(ls_find_op(op),                                                                      \
              new_sample(op, args, (ls_sample_input[]){__VA_ARGS__},                               \
                         LS_COUNT_OF(ls_sample_input, __VA_ARGS__), arena),                        \
              0, false, arena)
#define NO_ARGS ((ls_args){.name = NULL})

ls_evaluation evaluate(const trial *call, ls_mode mode, const ls_liberties *liberties,
                       uint64_t variant);
void run_on(ls_device *device, const trial *call);
/* Fails the test, naming the call and the element, unless the audit accepts the outputs. */
void assert_accepted(const trial *call, const ls_liberties *liberties);
uint64_t hash_outputs(const trial *call);

/* Visits each of the op's samples in each dtype, with seeds [0, n_seeds); the odd ones bring
 * special values. */
void each_trial(const ls_op_def *def, int n_seeds, void (*visit)(trial *call, void *context),
                void *context);

#endif

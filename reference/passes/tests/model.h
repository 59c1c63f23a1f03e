/* Building jobs in tests, without Lua. */
#ifndef LS_TESTS_MODEL_H
#define LS_TESTS_MODEL_H

#include "reference/base/tests/suite.h"
#include "reference/ops/sample.h"
#include "reference/run/executor.h"

enum { MAX_LEAVES = 96 };

typedef struct {
    ls_arena arena;
    ls_error error;
    ls_builder builder;
    ls_job job;
    ls_leaf leaves[MAX_LEAVES];
    ls_value *rng;
    int n_customs;
} test_model;

#define ARGS(...) (&(ls_args){__VA_ARGS__})
#define OP(model, ...) LS_EMIT(&(model)->builder, __VA_ARGS__)

test_model *model_new(uint64_t seed);
void model_free(test_model *model);
/* A floating leaf is normal(0, 0.5); an integer one lies in [0, below). */
ls_value *model_leaf(test_model *model, ls_role role, ls_type type, int tp_axis, int below);
ls_value *model_dropout(test_model *model, ls_value *x, double p);
/* Over all axes. */
ls_value *model_mean(test_model *model, ls_value *x);
/* Ends the graph, and returns the job for the test to set options on. */
ls_job *model_finish(test_model *model, ls_value *loss);

/* x[8, 16] -> block0: linear, ReLU, dropout -> block1: layer norm, linear -> mse. Its leaves are
 * x0, w1, w2 (gain), w3 (bias), w4, x5; w1 and w4 are split by tensor parallelism. */
test_model *model_mlp(uint64_t seed, ls_dtype dtype);

/* Runs the job on the exact kernels. */
ls_trace *run_exactly(const ls_job *job);
/* Only that step, from the state in `from`. It is step 1 of the trace. */
ls_trace *step_exactly(const ls_job *job, int step, const ls_step *from);

#endif

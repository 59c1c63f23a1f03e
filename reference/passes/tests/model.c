#include "reference/passes/tests/model.h"

#include "reference/run/reference_device.h"

#include <stdlib.h>

test_model *model_new(uint64_t seed) {
    test_model *model = calloc(1, sizeof *model);
    ck_assert_ptr_nonnull(model);
    ls_program *graph = ls_program_new(&model->arena, &model->error);
    graph->untyped = true;
    ls_builder_start(&model->builder, graph, &model->error);
    model->builder.site.source = "model.lua:1";
    model->job = ls_default_job();
    model->job.graph = graph;
    model->job.leaves = model->leaves;
    model->job.seed = seed;
    return model;
}

void model_free(test_model *model) {
    ls_arena_free(&model->arena);
    free(model);
}

ls_value *model_leaf(test_model *model, ls_role role, ls_type type, int tp_axis, int below) {
    ck_assert_int_lt(model->job.n_leaves, MAX_LEAVES);
    const int number = model->job.n_leaves++;
    const char *name = ls_builder_text(&model->builder, "%c%d", "xwc"[role], number);
    const ls_source source = ls_is_float(type.dtype) ? (ls_source){LS_NORMAL, 0, 0.5}
                                                     : (ls_source){LS_INTEGERS, 0, below};
    model->leaves[number] = (ls_leaf){name, role, type, source, .tp_axis = tp_axis};
    return ls_emit_feed(&model->builder,
                        ls_builder_text(&model->builder, "%s/%s", ls_role_name(role), name), &type);
}

ls_value *model_dropout(test_model *model, ls_value *x, double p) {
    if (!model->rng)
        model->rng = ls_emit_feed(&model->builder, "rng", &(ls_type){LS_I64});
    const ls_op *op = ls_emit_op(&model->builder, "dropout", (ls_value *[]){x, model->rng}, 2,
                                 ARGS(.attrs.reals = {p}));
    model->rng = op->outputs[2];
    return op->outputs[0];
}

ls_value *model_mean(test_model *model, ls_value *x) {
    const ls_args all = {.attrs = {{0, x->type.ndim}, {(double)ls_elements(&x->type)}}};
    return OP(model, "mean", &all, x);
}

ls_job *model_finish(test_model *model, ls_value *loss) {
    model->builder.site.scope = "";
    ls_emit_fetch(&model->builder, "loss", loss);
    if (model->rng)
        ls_emit_fetch(&model->builder, "rng", model->rng);
    ck_assert_ok(ls_builder_ok(&model->builder), model->error);
    int node = 0;
    LS_EACH_OP(op, model->builder.program)
        op->site.node = ++node;
    return &model->job;
}

test_model *model_mlp(uint64_t seed, ls_dtype dtype) {
    test_model *model = model_new(seed);
    ls_value *h = model_leaf(model, LS_INPUT, LS_TYPE(dtype, 8, 16), -1, 0);
    model->builder.site.scope = "block0";
    h = OP(model, "matmul", NULL, h, model_leaf(model, LS_PARAM, LS_TYPE(dtype, 16, 32), 1, 0));
    h = model_dropout(model, OP(model, "relu", NULL, h), 0.25);
    model->builder.site.scope = "block1";
    ls_value *gain = model_leaf(model, LS_PARAM, LS_TYPE(dtype, 32), -1, 0);
    ls_value *bias = model_leaf(model, LS_PARAM, LS_TYPE(dtype, 32), -1, 0);
    h = OP(model, "layer_norm", ARGS(.attrs.reals = {1e-5}), h, gain, bias);
    h = OP(model, "matmul", NULL, h, model_leaf(model, LS_PARAM, LS_TYPE(dtype, 32, 4), 0, 0));
    model->builder.site.scope = "";
    ls_value *target = model_leaf(model, LS_INPUT, LS_TYPE(dtype, 8, 4), -1, 0);
    model_finish(model, OP(model, "mse", ARGS(.attrs.reals = {32}), h, target));
    return model;
}

ls_trace *step_exactly(const ls_job *job, int step, const ls_step *from) {
    ls_error error;
    ls_arena arena = {0};
    ls_plan plan;
    ck_assert_ok(ls_compile(job, NULL, &plan, &arena, &error), error);
    ls_device *device = ls_open_reference_device(&(ls_device_config){.only_rank = -1}, &error);
    ls_trace *trace =
        ls_execute(&(ls_execution){job, &plan, device, .step = step, .from = from}, &error);
    ck_assert_ok(trace, error);
    device->close(device);
    ls_arena_free(&arena);
    return trace;
}

ls_trace *run_exactly(const ls_job *job) {
    return step_exactly(job, 0, NULL);
}

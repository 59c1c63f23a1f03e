#include "harness/format/tests/sample_job.h"

#include "reference/base/tests/suite.h"
#include "reference/run/reference_device.h"

static const double weights[] = {0.1, -0.0, 1e-300, 3, -2, 0.5};
static const ls_leaf leaves[] = {
    {"x", LS_INPUT, {LS_F32, 2, {6, 3}}, {LS_NORMAL, 0.5, 2}, .grad = true, .tp_axis = -1},
    {"w", LS_PARAM, {LS_F32, 2, {3, 2}}, {LS_LIST, .values = weights}, .tp_axis = -1},
};
static const double rates[] = {0.1, 1e-3};
static const int64_t sizes[] = {4, 2};
static const char *layer[] = {"layer"}, *black[] = {"mul"};
static const ls_names regions[] = {{layer, 1}};
static const ls_overflow overflows[] = {{.step = 2, .rank = 1, .param = "w"}};

static const ls_program *sample_graph(ls_arena *arena) {
    ls_error error;
    ls_program *graph = ls_program_new(arena, &error);
    graph->untyped = true;
    ls_builder builder;
    ls_builder_start(&builder, graph, &error);
    builder.site = (ls_site){.scope = "layer", .source = "sample.lua:3"};
    ls_value *x = ls_emit_feed(&builder, "input/x", &leaves[0].type);
    ls_value *w = ls_emit_feed(&builder, "param/w", &leaves[1].type);
    ls_value *y = LS_EMIT(&builder, "matmul", NULL, x, w);
    y = LS_EMIT(&builder, "relu", NULL, y);
    ls_value *tenth = ls_emit_scalar(&builder, LS_F32, 0.1);
    y = LS_EMIT(&builder, "mul", NULL, y, tenth);
    const ls_args all = {.attrs = {.ints = {0, 2}, .reals = {12}}};
    ls_emit_fetch(&builder, "loss", LS_EMIT(&builder, "mean", &all, y));
    ck_assert_ok(ls_builder_ok(&builder), error);
    int node = 0;
    LS_EACH_OP(op, graph)
        op->site.node = ++node;
    return graph;
}

ls_job ls_sample_job(ls_arena *arena) {
    return (ls_job){
        .graph = sample_graph(arena),
        .leaves = leaves,
        .n_leaves = LS_LENGTH(leaves),
        .source = "sample.lua:9",
        .steps = 2,
        .seed = UINT64_MAX - 1,
        .optimizer = {LS_ADAMW, rates, 2, .beta1 = 0.9, .beta2 = 0.99, .eps = 1e-8,
                      .weight_decay = 0.01},
        .clip = {LS_TENSOR_NORM, 0.3},
        .amp = {LS_O1, LS_BF16, {LS_DYNAMIC_SCALE, 1024, 2, 0.5, 7, 1}, .black = {black, 1}},
        .recompute = {true, regions, 1, true},
        .parallel = {2, 1, 1, 1, LS_SYNC_MANUAL, true, LS_F16, .bucket_bytes = INT64_C(1) << 40},
        .accumulate = {2, sizes},
        .overflows = overflows,
        .n_overflows = 1,
    };
}

ls_trace *ls_sample_trace(const ls_job *job) {
    ls_arena arena = {0};
    ls_error error;
    ls_plan plan;
    ck_assert_ok(ls_compile(job, NULL, &plan, &arena, &error), error);
    ls_device *device = ls_open_reference_device(&(ls_device_config){.only_rank = -1}, &error);
    ls_trace *trace = ls_execute(&(ls_execution){job, &plan, device}, &error);
    ck_assert_ok(trace, error);
    device->close(device);
    ls_arena_free(&arena);
    return trace;
}

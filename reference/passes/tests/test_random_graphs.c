/* Seeded random models under random plans must give the plain job's results in f64, and recompute
 * must change no bit in any precision. */
#include "reference/base/glob.h"
#include "reference/number/random.h"
#include "reference/passes/tests/model.h"

#include <math.h>

enum { BATCH = 12, LENGTH = 6, WIDTH = 12, CLASSES = 12, BLOCKS = 3, EXPERTS = 6 };

static const char *block_names[BLOCKS] = {"a", "b", "c"};

typedef struct {
    test_model *model;
    uint64_t state;
    ls_dtype dtype;
    bool mixes_samples; /* the plan allows it */
    ls_value *earlier, *tied;
} generator;

static int pick(generator *g, int count) {
    g->state = ls_hash_word(g->state, 1);
    return (int)(g->state % (uint64_t)count);
}

static ls_value *param(generator *g, ls_type type) {
    return model_leaf(g->model, LS_PARAM, type, pick(g, type.ndim + 1) - 1, 0);
}

static ls_value *swap(generator *g, ls_value *x, int a, int b) {
    return OP(g->model, "transpose", ARGS(.attrs.ints = {a, b}), x);
}

static ls_value *linear(generator *g, ls_value *x) {
    g->tied = param(g, LS_TYPE(g->dtype, WIDTH, WIDTH));
    ls_value *y = OP(g->model, "matmul", NULL, x, g->tied);
    return pick(g, 2) ? OP(g->model, "add", NULL, y, param(g, LS_TYPE(g->dtype, WIDTH))) : y;
}

static ls_value *attention(generator *g, ls_value *x) {
    const int heads = 1 + pick(g, 4);
    const ls_args split = {.result = LS_TYPE(g->dtype, BATCH, LENGTH, heads, WIDTH / heads)};
    ls_value *q = swap(g, OP(g->model, "reshape", &split, linear(g, x)), 1, 2);
    ls_value *weights =
        OP(g->model, "softmax", NULL, OP(g->model, "matmul", NULL, q, swap(g, q, 2, 3)));
    return OP(g->model, "reshape", ARGS(.result = x->type),
              swap(g, OP(g->model, "matmul", NULL, weights, q), 1, 2));
}

static ls_value *rotate(generator *g, ls_value *x) {
    ls_builder *builder = &g->model->builder;
    const int axis = g->mixes_samples ? pick(g, 3) : 1 + pick(g, 2);
    ls_value *head = ls_emit_slice(builder, x, axis, 0, 2);
    ls_value *tail = ls_emit_slice(builder, x, axis, 2, x->type.shape[axis]);
    return OP(g->model, "concat", ARGS(.attrs.ints = {axis}), tail, head);
}

/* x * w, with a backward written by hand. */
static ls_value *custom_product(generator *g, ls_value *x) {
    test_model *model = g->model;
    ls_value *w = param(g, LS_TYPE(g->dtype, WIDTH));
    ls_value *y = OP(model, "mul", NULL, x, w);
    model->builder.site.custom = ++model->n_customs;
    y = OP(model, "custom_result", NULL, y);
    model->builder.site.phase = LS_BACKWARD;
    ls_value *dy = OP(model, "custom_upstream", NULL, y);
    (void)OP(model, "custom_gradient", NULL, OP(model, "mul", NULL, dy, w), x);
    ls_value *dw = OP(model, "sum", ARGS(.attrs.ints = {0, 2}), OP(model, "mul", NULL, dy, x));
    (void)OP(model, "custom_gradient", NULL, dw, w);
    model->builder.site.phase = LS_FORWARD;
    model->builder.site.custom = 0;
    return y;
}

static ls_value *centre(generator *g, ls_value *x) {
    const int axis = g->mixes_samples ? pick(g, 3) : 1 + pick(g, 2);
    const ls_args along = {.attrs = {{axis, axis + 1, 1}, {(double)x->type.shape[axis]}}};
    return OP(g->model, "sub", NULL, x, OP(g->model, "mean", &along, x));
}

/* Each token goes to two of the experts. Without the router's bias, a token that cancels to zero
 * would tie them all, and rounding alone would choose. */
static ls_value *mixture(generator *g, ls_value *x) {
    test_model *model = g->model;
    const ls_args flat = {.result = LS_TYPE(g->dtype, BATCH * LENGTH, WIDTH)};
    ls_value *tokens = OP(model, "reshape", &flat, x);
    ls_value *logits =
        OP(model, "matmul", NULL, tokens, param(g, LS_TYPE(g->dtype, WIDTH, EXPERTS)));
    logits = OP(model, "add", NULL, logits, param(g, LS_TYPE(g->dtype, EXPERTS)));
    ls_value *scores = OP(model, "softmax", NULL, logits);
    ls_value *chosen = OP(model, "top_k_mask", ARGS(.attrs.ints = {2}), scores);
    const ls_args by_expert = {.result = LS_TYPE(g->dtype, EXPERTS, BATCH * LENGTH, 1)};
    ls_value *gates = swap(g, OP(model, "mul", NULL, scores, chosen), 0, 1);
    ls_value *routed =
        OP(model, "mul", NULL, OP(model, "reshape", &by_expert, swap(g, chosen, 0, 1)), tokens);
    ls_value *weights = model_leaf(model, LS_PARAM, LS_TYPE(g->dtype, EXPERTS, WIDTH, WIDTH),
                                   pick(g, 3) ? 1 + pick(g, 2) : -1, 0);
    model->leaves[model->job.n_leaves - 1].experts = true;
    ls_value *y = OP(model, "matmul", NULL, routed, weights);
    gates = OP(model, "reshape", &by_expert, gates);
    y = pick(g, 2) ? OP(model, "mul", NULL, gates, y) : OP(model, "mul", NULL, y, gates);
    return OP(model, "reshape", ARGS(.result = x->type),
              OP(model, "sum", ARGS(.attrs.ints = {0, 1}), y));
}

static ls_value *layer(generator *g, ls_value *x) {
    static const char *const unary[] = {"tanh", "sigmoid", "gelu", "relu", "neg", "softmax"};
    static const char *const binary[] = {"add", "sub", "mul"};
    test_model *model = g->model;
    switch (pick(g, 12)) {
    case 0:
        return OP(model, unary[pick(g, LS_LENGTH(unary))], NULL, x);
    case 1:
        return OP(model, binary[pick(g, LS_LENGTH(binary))], NULL, x, g->earlier);
    case 2: {
        ls_value *gain = param(g, LS_TYPE(g->dtype, WIDTH));
        ls_value *bias = param(g, LS_TYPE(g->dtype, WIDTH));
        return OP(model, "layer_norm", ARGS(.attrs.reals = {1e-2}), x, gain, bias);
    }
    case 3:
        return model_dropout(model, x, 0.3);
    case 4:
        return attention(g, x);
    case 5:
        return rotate(g, x);
    case 6:
        return custom_product(g, x);
    case 7:
        return centre(g, x);
    case 8:
        return OP(model, "matmul", NULL, x, swap(g, g->tied, 0, 1));
    case 9:
        return OP(model, "tanh", NULL, mixture(g, x));
    default:
        return OP(model, "tanh", NULL, linear(g, x));
    }
}

static ls_value *loss_of(generator *g, ls_value *x) {
    test_model *model = g->model;
    if (pick(g, 2)) {
        ls_value *target = model_leaf(model, LS_INPUT, x->type, -1, 0);
        return OP(model, "mse", ARGS(.attrs.reals = {(double)ls_elements(&x->type)}), x, target);
    }
    ls_value *labels = model_leaf(model, LS_INPUT, LS_TYPE(LS_I64, BATCH, LENGTH), -1, CLASSES);
    ls_value *losses = OP(model, "cross_entropy", NULL, linear(g, x), labels);
    if (pick(g, 2))
        return model_mean(model, losses);
    ls_value *weight = OP(model, "sigmoid", NULL, model_leaf(model, LS_INPUT, losses->type, -1, 0));
    return OP(model, "weighted_mean", NULL, losses, weight,
              OP(model, "sum", ARGS(.attrs.ints = {0, 2}), weight));
}

static ls_job *random_model(generator *g) {
    test_model *model = g->model;
    g->tied = param(g, LS_TYPE(g->dtype, CLASSES, WIDTH));
    ls_value *x = NULL;
    if (pick(g, 2)) {
        x = model_leaf(model, LS_INPUT, LS_TYPE(g->dtype, BATCH, LENGTH, WIDTH), -1, 0);
        model->leaves[model->job.n_leaves - 1].grad = true;
        x = linear(g, x);
    } else {
        ls_value *ids = model_leaf(model, LS_INPUT, LS_TYPE(LS_I64, BATCH, LENGTH), -1, CLASSES);
        x = OP(model, "embedding", NULL, g->tied, ids);
    }
    g->earlier = x;
    for (int i = 0; i < 3 * BLOCKS; i++) {
        model->builder.site.scope = block_names[i / 3];
        x = layer(g, x);
        g->earlier = pick(g, 3) ? g->earlier : x;
    }
    ls_emit_fetch(&model->builder, "value/last", x);
    ls_value *loss = loss_of(g, x);
    if (pick(g, 3) == 0) /* a penalty on a weight, which no rank or micro-batch may count again */
        loss = OP(model, "add", NULL, loss,
                  model_mean(model, OP(model, "mul", NULL, g->tied, g->tied)));
    if (g->mixes_samples && pick(g, 2))
        loss = OP(model, "mul", NULL, loss, loss);

    /* Low enough for a squared loss without a clip: once runs diverge, rounding parts them. */
    static const double rate = 0.001;
    ls_job *job = model_finish(model, loss);
    job->steps = 2;
    job->optimizer = (ls_optimizer){LS_MOMENTUM, &rate, 1, .momentum = 0.9};
    job->clip = (ls_clip){(ls_clip_kind)pick(g, 3), 0.05};
    return job;
}

static void random_plan(generator *g, ls_job *plan) {
    static const int meshes[][4] = {
        {1, 1, 1, 1}, {2, 1, 1, 1}, {1, 2, 1, 1}, {2, 2, 1, 1}, {3, 1, 1, 1}, {1, 3, 1, 1},
        {4, 2, 1, 1}, {2, 4, 1, 1}, {5, 1, 1, 1}, {1, 5, 1, 1}, {3, 2, 1, 1}, {1, 6, 1, 1},
        {1, 1, 2, 1}, {1, 1, 3, 1}, {2, 1, 3, 1}, {2, 2, 2, 1}, {1, 1, 1, 2}, {1, 1, 1, 5},
        {2, 1, 1, 2}, {2, 2, 1, 2}, {1, 2, 1, 4}, {2, 1, 2, 2}};
    static const ls_names stages[][BLOCKS] = {
        {{block_names, 1}, {block_names + 1, 2}},
        {{block_names, 1}, {block_names + 1, 1}, {block_names + 2, 1}}};
    static const int64_t uneven[] = {5, 7};
    const int *mesh = meshes[pick(g, LS_LENGTH(meshes))];
    ls_parallel *parallel = &plan->parallel;
    *parallel =
        (ls_parallel){mesh[0], mesh[1], mesh[2], mesh[3], (ls_sync)pick(g, 3), .uneven = true};
    parallel->bucket_bytes = pick(g, 2) ? 1000 : 0;
    parallel->sequence = parallel->tp > 1 && pick(g, 2);
    if (parallel->dp > 1)
        parallel->zero = pick(g, parallel->sync == LS_SYNC_PLACEMENT ? 4 : 2);
    if (parallel->pp > 1) {
        parallel->schedule = (ls_pipeline_schedule)pick(g, 2);
        parallel->stages = stages[parallel->pp - 2];
        parallel->n_stages = parallel->pp;
    }
    if (pick(g, 2))
        plan->accumulate = (ls_accumulate){2, pick(g, 2) ? uneven : NULL};
    g->mixes_samples = plan->accumulate.count == 1 && parallel->sync == LS_SYNC_PLACEMENT;
}

static ls_recompute random_recompute(generator *g) {
    static const ls_names regions[] = {
        {block_names, 2}, {block_names + 2, 1}, {block_names, 1}, {block_names + 1, 2}};
    return (ls_recompute){true, regions + (pick(g, 2) ? 2 : 0), 1 + pick(g, 2), true};
}

static double largest_of(const ls_tensor *tensor) {
    double largest = 0;
    for (int64_t i = 0; i < ls_elements(&tensor->type); i++)
        largest = fmax(largest, fabs(ls_tensor_get(tensor, i)));
    return largest;
}

/* Every rank's every piece is held against the plain run's global tensor. An element that cancels
 * keeps the rounding of its terms, so the tolerance follows the size of the whole tensor. */
static void assert_agree(int number, const ls_step *step, const ls_step *plain) {
    ls_arena arena = {0};
    ls_error error;
    ls_tensor whole;
    for (int i = 0; i < plain->n_pieces; i++)
        ck_assert_ok(ls_step_gather(step, plain->pieces[i].name, &whole, &arena, &error), error);
    for (const ls_piece *piece = step->pieces; piece < step->pieces + step->n_pieces; piece++) {
        if (ls_after_prefix(piece->name, "local_grad/"))
            continue;
        ck_assert_ok(ls_step_gather(plain, piece->name, &whole, &arena, &error), error);
        const double allowed = 1e-11 * (1 + largest_of(&whole));
        for (int64_t i = 0; i < ls_elements(&piece->tensor.type); i++) {
            const double x = ls_tensor_get(&piece->tensor, i);
            const double y =
                ls_tensor_get(&whole, ls_global_index(&piece->tensor.type, piece->region, i));
            if (!(fabs(x - y) <= allowed && isfinite(y)))
                ck_abort_msg("step %d, rank %d, %s: %.17g, not %.17g", number, piece->rank,
                             piece->name, x, y);
        }
    }
    ls_arena_free(&arena);
}

static ls_job generate(generator *g, int seed, ls_dtype dtype) {
    *g = (generator){model_new((uint64_t)seed), (uint64_t)seed, dtype};
    ls_job plan = ls_default_job();
    random_plan(g, &plan);
    ls_job job = *random_model(g);
    job.parallel = plan.parallel;
    job.accumulate = plan.accumulate;
    return job;
}

/* The second step starts from the plan's own state. A steep model magnifies the first step's
 * rounding, so that two plain runs from the two states would part too: seed 632 does. */
START_TEST(every_plan_gives_the_plain_results_in_f64) {
    generator g;
    ls_job job = generate(&g, _i, LS_F64);
    if (pick(&g, 2))
        job.recompute = random_recompute(&g);
    ls_job plain = ls_plain_job(&job);
    ls_trace *got = run_exactly(&job), *second = step_exactly(&plain, 2, &got->steps[1]);
    plain.steps = 1;
    ls_trace *want = run_exactly(&plain);
    assert_agree(0, &got->steps[0], &want->steps[0]);
    assert_agree(1, &got->steps[1], &want->steps[1]);
    assert_agree(2, &got->steps[2], &second->steps[1]);
    ls_trace_free(second);
    ls_trace_free(got);
    ls_trace_free(want);
    model_free(g.model);
}
END_TEST

START_TEST(recompute_changes_no_bit_in_any_precision) {
    generator g;
    ls_job job = generate(&g, 1000 + _i, LS_F32);
    job.amp.level = (ls_amp_level)pick(&g, 3);
    job.amp.dtype = pick(&g, 2) ? LS_F16 : LS_BF16;
    job.amp.promote = (ls_promotion)pick(&g, 3);
    job.amp.cast_params = job.amp.master_weights = job.amp.level == LS_O2;
    job.amp.master_grad = pick(&g, 2);
    job.amp.scaler = (ls_scaler){(ls_scaler_kind)pick(&g, 3), 128, 2, 0.5, 1, 1};
    ls_trace *want = run_exactly(&job);
    job.recompute = random_recompute(&g);
    ls_trace *got = run_exactly(&job);
    ck_assert_uint_eq(ls_trace_digest(got), ls_trace_digest(want));
    ck_assert_int_gt(got->steps[1].op_counts.count, want->steps[1].op_counts.count);
    ls_trace_free(got);
    ls_trace_free(want);
    model_free(g.model);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_plan_gives_the_plain_results_in_f64, 0, 260);
    tcase_add_loop_test(tests, every_plan_gives_the_plain_results_in_f64, 632, 633);
    tcase_add_loop_test(tests, recompute_changes_no_bit_in_any_precision, 0, 60);
}

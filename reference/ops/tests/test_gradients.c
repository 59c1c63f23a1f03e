/* Every gradient rule, on every f64 sample of its op, against finite differences. */
#include "reference/ops/rules.h"
#include "reference/ops/tests/trial.h"

#include <math.h>
#include <string.h>

enum { MAX_VALUES = 64 };

/* A program of one op and its gradients, and a tensor for each of its values. */
typedef struct {
    ls_arena arena;
    ls_builder builder;
    ls_error error;
    ls_op *op;
    ls_value *dy;
    ls_tensor tensors[MAX_VALUES];
} bench;

static void run_op(bench *test, const ls_op *op) {
    ls_tensor inputs[LS_MAX_SAMPLE_INPUTS], outputs[LS_MAX_OUTPUTS];
    for (int i = 0; i < op->n_inputs; i++)
        inputs[i] = test->tensors[op->inputs[i]->id];
    for (int i = 0; i < op->n_outputs; i++) {
        ls_tensor *output = &test->tensors[op->outputs[i]->id];
        if (op->def->flags & LS_OP_VIEW)
            *output = (ls_tensor){op->outputs[i]->type, inputs[0].data};
        else if (!output->data)
            ck_assert(ls_tensor_new(output, &op->outputs[i]->type, &test->arena, &test->error));
        outputs[i] = *output;
    }
    ls_call call = {op->def->name, op->n_inputs, op->n_outputs, inputs, outputs, op->args.attrs};
    if (op->def->kernel && !ls_evaluate(&call, &(ls_evaluation){LS_NEAREST}, &test->error))
        ck_abort_msg("%s", test->error.message);
}

static ls_value *feed(bench *test, ls_tensor tensor) {
    ls_value *value = ls_emit_feed(&test->builder, "x", &tensor.type);
    test->tensors[value->id] = tensor;
    return value;
}

static ls_tensor draw(bench *test, const ls_type *type, uint64_t seed) {
    ls_tensor tensor;
    ls_sample sample = {1, {{*type}}};
    ck_assert(ls_draw_sample(&sample, seed, false, &tensor, &test->arena, &test->error));
    return tensor;
}

/* Also gives the sum of the terms' sizes. */
static double dot(const ls_tensor *a, const ls_tensor *b, double *sizes) {
    double sum = 0;
    for (int64_t i = 0; i < ls_elements(&a->type); i++) {
        double term = ls_tensor_get(a, i) * ls_tensor_get(b, i);
        sum += term;
        *sizes += fabs(term);
    }
    return sum;
}

/* y . dy, with x moved by `step` along `direction`. */
static double objective(bench *test, const ls_value *x, const ls_tensor *direction, double step,
                        double *sizes) {
    ls_tensor saved = test->tensors[x->id], moved = draw(test, &x->type, 0);
    for (int64_t i = 0; i < ls_elements(&x->type); i++)
        ls_tensor_set(&moved, i, ls_tensor_get(&saved, i) + step * ls_tensor_get(direction, i));
    test->tensors[x->id] = moved;
    run_op(test, test->op);
    test->tensors[x->id] = saved;
    return dot(&test->tensors[test->op->outputs[0]->id], &test->tensors[test->dy->id], sizes);
}

static void check_input(bench *test, const ls_value *x, const ls_value *gradient) {
    ck_assert_msg(ls_same_type(&x->type, &gradient->type), "%s has a gradient of %s",
                  ls_type_text(&x->type).text, ls_type_text(&gradient->type).text);
    /* A step that crosses no kink of ReLU and no pole of a quotient. */
    double step = 1e-6;
    for (int64_t i = 0; i < ls_elements(&x->type); i++)
        step = fmin(step, fabs(ls_tensor_get(&test->tensors[x->id], i)) * 1e-4);
    for (uint64_t seed = 100; seed < 103; seed++) {
        ls_tensor direction = draw(test, &x->type, seed);
        double sizes = 0, noise = 0, want = dot(&test->tensors[gradient->id], &direction, &sizes);
        double slope = (objective(test, x, &direction, step, &noise) -
                        objective(test, x, &direction, -step, &noise)) /
                       (2 * step);
        ck_assert_msg(isnan(noise) || fabs(slope - want) <= 1e-6 * sizes + 0x1p-50 * noise / step,
                      "%s of %s: the rule gives %.12g, differences %.12g", test->op->def->name,
                      ls_type_text(&x->type).text, want, slope);
    }
}

static bool is_all_f64(const trial *call) {
    return call->inputs[0].type.dtype == LS_F64 && call->outputs[0].type.dtype == LS_F64;
}

static void check_call(trial *call, void *context) {
    /* With a given lse the rule is that of the whole row, not of this op: see the split below. */
    if (!is_all_f64(call) || (call->def->contract && call->n_inputs == 3))
        return;
    bench test = {0};
    ls_value *inputs[LS_MAX_SAMPLE_INPUTS], *gradients[LS_MAX_SAMPLE_INPUTS];
    ls_op *memo = NULL;
    ls_builder_start(&test.builder, ls_program_new(&test.arena, &test.error), &test.error);
    for (int i = 0; i < call->n_inputs; i++)
        inputs[i] = feed(&test, call->inputs[i]);
    test.op =
        ls_emit_op(&test.builder, call->def->name, inputs, call->n_inputs, &call->sample->args);
    test.op->args = call->sample->args; /* as a shard, where the sample is one */
    test.dy = feed(&test, draw(&test, &call->outputs[0].type, 99));
    for (int i = 0; i < call->n_inputs; i++)
        gradients[i] = call->def->gradient(&test.builder, test.op, i, test.dy, &memo);
    ck_assert_ok(ls_builder_ok(&test.builder), test.error);
    ck_assert_int_le(test.builder.program->n_values, MAX_VALUES);
    LS_EACH_OP(op, test.builder.program)
        run_op(&test, op);
    for (int i = 0; i < call->n_inputs; i++) {
        ck_assert((gradients[i] != NULL) == ls_is_float(inputs[i]->type.dtype));
        if (gradients[i])
            check_input(&test, inputs[i], gradients[i]);
    }
    ++*(int *)context;
    ls_arena_free(&test.arena);
}

START_TEST(rules_match_finite_differences) {
    const ls_op_def *def = ls_op_at(_i);
    /* The gradients of collectives and of `share` span ranks, and the passes' tests hold them. */
    if (!def->gradient || def->flags & (LS_OP_COLLECTIVE | LS_OP_MARKER))
        return;
    int checked = 0;
    each_trial(def, 1, check_call, &checked);
    if (checked > 0)
        return;
    /* reshape has no samples, and cast none that stay in f64. */
    ls_arena arena = {0};
    ls_args args = {.result = LS_TYPE(LS_F64, -1, 2)};
    trial call = TRIAL(&arena, def->name, args, {LS_TYPE(LS_F64, 2, 3)});
    check_call(&call, &checked);
    ck_assert_int_eq(checked, 1);
    ls_arena_free(&arena);
}
END_TEST

/* The loss and gradient of classes [first, first + count) of the logits, which hold `whole`. */
static void run_shard(bench *test, const trial *whole, int first, int count, ls_tensor results[2]) {
    ls_builder *builder = &test->builder;
    ls_value *logits = feed(test, whole->inputs[0]), *labels = feed(test, whole->inputs[1]);
    ls_value *part = ls_emit_slice(builder, logits, 1, first, first + count);
    part->region.origin[1] = first;
    ls_value *inputs[] = {part, labels, LS_EMIT(builder, "logsumexp", NULL, logits)};
    ls_op *op = ls_emit_op(builder, "cross_entropy", inputs, part == logits ? 2 : 3, NULL);
    ls_value *dy = feed(test, draw(test, &op->outputs[0]->type, 99));
    ls_value *dx = op->def->gradient(builder, op, 0, dy, &(ls_op *){NULL});
    dx = ls_emit_pad(builder, dx, 1, first, logits->type.shape[1]);
    ck_assert_ok(ls_builder_ok(builder), test->error);
    LS_EACH_OP(each, builder->program)
        run_op(test, each);
    results[0] = test->tensors[op->outputs[0]->id];
    results[1] = test->tensors[dx->id];
}

START_TEST(shards_of_cross_entropy_add_up_to_the_whole) {
    bench test = {0};
    ls_builder_start(&test.builder, ls_program_new(&test.arena, &test.error), &test.error);
    trial call = TRIAL(&test.arena, "cross_entropy", NO_ARGS, {LS_TYPE(LS_F64, 9, 7)},
                       {LS_TYPE(LS_I64, 9), LS_DRAW_WHOLE, 0, 6});
    ls_tensor whole[2], left[2], right[2];
    run_shard(&test, &call, 0, 7, whole);
    run_shard(&test, &call, 0, 4, left);
    run_shard(&test, &call, 4, 3, right);
    for (int result = 0; result < 2; result++)
        for (int64_t i = 0; i < ls_elements(&whole[result].type); i++)
            ck_assert_double_eq_tol(ls_tensor_get(&left[result], i) +
                                        ls_tensor_get(&right[result], i),
                                    ls_tensor_get(&whole[result], i), 1e-14);
    ls_arena_free(&test.arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, rules_match_finite_differences, 0, ls_op_count());
    tcase_add_test(tests, shards_of_cross_entropy_add_up_to_the_whole);
}

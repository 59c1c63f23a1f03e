/* The table itself, the shape rules' refusals, and the sharding rules. */
#include "reference/ops/rules.h"
#include "reference/ops/tests/trial.h"

#include <math.h>
#include <string.h>

START_TEST(every_entry_is_complete) {
    const ls_op_def *def = ls_op_at(_i);
    bool computes = !(def->flags & (LS_OP_MARKER | LS_OP_VIEW));
    ck_assert_ptr_eq(ls_find_op(def->name), def);
    ck_assert(def->signature && def->meaning && def->infer);
    ck_assert(computes == (def->kernel != NULL) && computes == (def->sample != NULL));
    if (def->flags & LS_OP_PUBLIC)
        ck_assert(def->label && (def->gradient || def->max_inputs == 0 ||
                                 !strcmp(def->name, "detach") || !strcmp(def->name, "top_k_mask")));
}
END_TEST

#define F32(...)                                                                                   \
    {                                                                                              \
        LS_F32, LS_COUNT_OF(int64_t, __VA_ARGS__), {                                               \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

static const struct {
    const char *op;
    int n_inputs;
    const char *message;
    ls_type inputs[3];
    ls_args args;
} refusals[] = {
    {"add", 1, "add takes 2 inputs, not 1", {F32(2)}},
    {"add", 2, "add: the shapes of f32[2, 3] and f32[2] do not broadcast", {F32(2, 3), F32(2)}},
    {"add", 2, "must be f32[2], not f16[2]", {F32(2), {LS_F16, 1, {2}}}},
    {"mul", 2, "must be floating", {{LS_I64}, {LS_I64}}},
    {"mul", 2, "elements", {F32(1 << 20, 1), F32(1 << 20)}},
    {"cast", 1, "must be floating", {F32(2)}, {.result = {LS_I64}}},
    {"fill", 0, "i64 cannot hold 0.5", .args = {{.reals = {0.5}}, {LS_I64}}},
    {"matmul", 2, "the inner lengths 3 and 2 differ", {F32(2, 3), F32(2, 3)}},
    {"matmul", 2, "at least 2 axes", {F32(3), F32(3, 2)}},
    {"matmul", 2, "leading axes", {F32(2, 1, 1), F32(3, 1, 1)}},
    {"sum", 1, "has no axes [1, 2)", {F32(2)}, {{{1, 2}}}},
    {"softmax", 1, "at least one axis", {{LS_F32}}},
    {"layer_norm", 3, "the gain must be f32[3], not f32[2]", {F32(2, 3), F32(2), F32(3)}},
    {"layer_norm", 3, "eps must be", {F32(3), F32(3), F32(3)}, {{.reals = {-1}}}},
    {"dropout", 2, "p must be from 0 to 1", {F32(2), {LS_I64}}, {{.reals = {NAN}}}},
    {"embedding", 2, "the ids must be i64[2]", {F32(5, 3), F32(2)}},
    {"cross_entropy", 2, "the labels must be i64[2]", {F32(2, 5), {LS_I64, 1, {5}}}},
    {"mse", 2, "must be alike", {F32(2, 1), F32(2)}},
    {"reshape", 1, "the 6 elements of f32[2, 3] do not fit", {F32(2, 3)}, {.result = F32(4, -1)}},
    {"reshape", 1, "only one length", {F32(2, 3)}, {.result = F32(-1, -1)}},
    {"reshape", 1, "any length", {F32(0, 3)}, {.result = F32(0, -1)}},
    {"transpose", 1, "has no axis 2", {F32(2, 3)}, {{{0, 2}}}},
    {"slice", 1, "[1, 4) is not a range of axis 1", {F32(2, 3)}, {{{1, 1, 4}}}},
    {"pad", 1, "does not fit", {F32(3)}, {{{0, 2, 4}}}},
    {"concat", 2, "may differ only on axis 0", {F32(2, 3), F32(2, 4)}},
    {"reduce_scatter", 1, "the group's size, 2", {F32(3)}, {{{LS_MESH_DP, 2}}}},
    {"all_reduce", 1, "has no member 2", {F32(3)}, {{{LS_MESH_DP, 2, 2}}}},
    {"custom_gradient", 2, "does not have the shape", {F32(3), F32(2)}},
};

START_TEST(bad_calls_are_refused_with_their_cause) {
    ls_signature signature = {refusals[_i].n_inputs, refusals[_i].inputs, &refusals[_i].args};
    ls_outputs outputs;
    ls_error error;
    ck_assert(!ls_infer(ls_find_op(refusals[_i].op), &signature, false, &outputs, &error));
    ck_assert_int_eq(error.status, LS_INVALID);
    ck_assert_msg(strstr(error.message, refusals[_i].message), "%s", error.message);
}
END_TEST

START_TEST(untyped_inputs_are_promoted) {
    ls_signature signature = {2, (ls_type[]){LS_TYPE(LS_F16, 2), LS_TYPE(LS_BF16, 3, 1)}};
    ls_outputs outputs;
    ls_error error;
    ck_assert_ok(ls_infer(ls_find_op("add"), &signature, true, &outputs, &error), error);
    ck_assert_str_eq(ls_type_text(outputs.types).text, "f32[3, 2]");
}
END_TEST

START_TEST(reshape_pairs_axes_that_start_together) {
    ls_signature signature = {1, &LS_TYPE(LS_F32, 4, 6, 8),
                              &(ls_args){.result = LS_TYPE(LS_F32, 1, -1, 2, 4)}};
    const ls_op_def *def = ls_find_op("reshape");
    ls_outputs types;
    ls_labels input = {0}, output = {0};
    ls_error error;
    ck_assert_ok(ls_infer(def, &signature, false, &types, &error), error);
    def->label(&signature, &types, &input, &output);
    ck_assert_str_eq(ls_type_text(types.types).text, "f32[1, 24, 2, 4]");
    ck_assert_mem_eq(&input, (&(ls_labels){{1, 0, 3}}), sizeof input);
    ck_assert_mem_eq(&output, (&(ls_labels){{0, 1, 3}}), sizeof output);
}
END_TEST

typedef struct {
    ls_labels inputs[LS_MAX_SAMPLE_INPUTS], outputs[LS_MAX_OUTPUTS];
    int label; /* the one that is being split */
} split;

/* Narrows `type` to its first or second half along the axis with the label, if it has one. */
static ls_region take_half(ls_type *type, const ls_labels *labels, int label, int half) {
    ls_region region = ls_whole_region(type);
    for (int axis = 0; axis < type->ndim; axis++) {
        if (labels->of[axis] != label)
            continue;
        int64_t middle = type->shape[axis] / 2;
        region.origin[axis] = half ? middle : 0;
        type->shape[axis] = half ? type->shape[axis] - middle : middle;
    }
    return region;
}

/* Runs the op on one half of its inputs, and adds the first output to its place in `total`. */
static void add_half(const trial *whole, const split *plan, int half, double *total,
                     ls_arena *arena) {
    ls_value values[LS_MAX_SAMPLE_INPUTS], *pointers[LS_MAX_SAMPLE_INPUTS];
    ls_sample_input inputs[LS_MAX_SAMPLE_INPUTS];
    for (int i = 0; i < whole->n_inputs; i++) {
        values[i].type = whole->inputs[i].type;
        values[i].region = take_half(&values[i].type, &plan->inputs[i], plan->label, half);
        inputs[i] = (ls_sample_input){values[i].type};
        pointers[i] = &values[i];
    }
    ls_type type = whole->outputs[0].type;
    ls_region region = take_half(&type, plan->outputs, plan->label, half);
    ls_op op = {whole->def, whole->sample->args, .n_inputs = whole->n_inputs, .inputs = pointers};
    op.args.result = type;
    if (op.def->locate)
        op.def->locate(&op);
    ls_sample *sample = new_sample(op.def->name, op.args, inputs, op.n_inputs, arena);
    trial part = new_trial(op.def, sample, 0, false, arena);
    for (int i = 0; i < op.n_inputs; i++)
        ls_copy_from_region(&part.inputs[i], &whole->inputs[i], &values[i].region);
    evaluate(&part, LS_NEAREST, NULL, 0);
    for (int64_t i = 0; i < ls_elements(&type); i++)
        total[ls_global_index(&type, &region, i)] += ls_tensor_get(part.outputs, i);
}

static bool has_label(const ls_labels *labels, int count, int label) {
    for (int i = 0; i < count * LS_MAX_DIMS; i++)
        if (labels[i / LS_MAX_DIMS].of[i % LS_MAX_DIMS] == label)
            return true;
    return false;
}

static void check_splits(trial *call, void *context LS_UNUSED) {
    if (call->outputs[0].type.dtype != LS_F64 || call->n_inputs == 0 ||
        (call->inputs[0].type.dtype == LS_I64))
        return;
    ls_arena arena = {0};
    ls_type types[LS_MAX_SAMPLE_INPUTS];
    for (int i = 0; i < call->n_inputs; i++)
        types[i] = call->inputs[i].type;
    split plan = {0};
    call->def->label(&(ls_signature){call->n_inputs, types, &call->sample->args},
                     &call->sample->outputs, plan.inputs, plan.outputs);
    int64_t count = ls_elements(&call->outputs[0].type);
    double *whole = LS_NEW(&arena, double, count);
    plan.label = -1;
    add_half(call, &plan, 0, whole, &arena);
    for (plan.label = 1; plan.label <= LS_MAX_DIMS + 1; plan.label++) {
        if (!has_label(plan.inputs, call->n_inputs, plan.label) ||
            (call->def->contract && !has_label(plan.outputs, 1, plan.label)))
            continue;
        double *total = LS_NEW(&arena, double, count);
        add_half(call, &plan, 0, total, &arena);
        add_half(call, &plan, 1, total, &arena);
        for (int64_t i = 0; i < count; i++)
            if (!isnan(whole[i]) && !(total[i] == whole[i] || fabs(total[i] - whole[i]) < 1e-10))
                ck_abort_msg("%s of %s cannot be split on label %d", call->def->name,
                             ls_type_text(types).text, plan.label);
    }
    ls_arena_free(&arena);
}

START_TEST(halves_along_any_label_make_up_the_whole) {
    const ls_op_def *def = ls_op_at(_i);
    if (def->label && !(def->flags & LS_OP_COLLECTIVE))
        each_trial(def, 1, check_splits, NULL);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_entry_is_complete, 0, ls_op_count());
    tcase_add_loop_test(tests, bad_calls_are_refused_with_their_cause, 0, LS_LENGTH(refusals));
    tcase_add_test(tests, untyped_inputs_are_promoted);
    tcase_add_test(tests, reshape_pairs_axes_that_start_together);
    tcase_add_loop_test(tests, halves_along_any_label_make_up_the_whole, 0, ls_op_count());
}

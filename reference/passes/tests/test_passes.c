/* What each pass must and must not put into a program, and the jobs that are refused. */
#include "reference/passes/tests/model.h"

#include <string.h>

static const ls_program *compiled(test_model *model, const char *last_pass) {
    ls_plan plan;
    const ls_compile_options options = {.last_pass = last_pass};
    ck_assert_ok(ls_compile(&model->job, &options, &plan, &model->arena, &model->error),
                 model->error);
    return plan.programs[0];
}

static void assert_refused(test_model *model, const char *cause) {
    ls_plan plan;
    ck_assert(!ls_compile(&model->job, NULL, &plan, &model->arena, &model->error));
    ck_assert_int_eq(model->error.status, LS_INVALID);
    ck_assert_msg(strstr(model->error.message, cause), "%s", model->error.message);
    model_free(model);
}

static const ls_op *first_op(const ls_program *program, const char *name) {
    LS_EACH_OP(op, program)
        if (ls_op_is(op, name))
            return op;
    ck_abort_msg("there is no %s", name);
    return NULL;
}

static int count_ops(const ls_op *from, const char *name) {
    int count = 0;
    for (const ls_op *op = from; op; op = op->next)
        count += ls_op_is(op, name);
    return count;
}

/* The expected types are those of Paddle's lists and rules, for mean(gelu(x w + b)). */
static const struct {
    ls_amp_level level;
    ls_promotion promote;
    ls_dtype add, gelu, mean;
} promotions[] = {
    {LS_O1, LS_PROMOTE_EAGER, LS_F32, LS_F32, LS_F32},
    {LS_O1, LS_PROMOTE_STATIC, LS_F16, LS_F32, LS_F32},
    {LS_O1, LS_PROMOTE_ACTIVATIONS, LS_F16, LS_F16, LS_F32},
    {LS_O2, LS_PROMOTE_EAGER, LS_F16, LS_F16, LS_F16},
    {LS_O2, LS_PROMOTE_STATIC, LS_F16, LS_F16, LS_F16},
};

START_TEST(each_promotion_rule_gives_its_types) {
    test_model *model = model_new(0);
    ls_value *h = model_leaf(model, LS_INPUT, LS_TYPE(LS_F32, 4, 4), -1, 0);
    h = OP(model, "matmul", NULL, h, model_leaf(model, LS_PARAM, h->type, -1, 0));
    h = OP(model, "add", NULL, h, model_leaf(model, LS_PARAM, LS_TYPE(LS_F32, 4), -1, 0));
    ls_job *job = model_finish(model, model_mean(model, OP(model, "gelu", NULL, h)));
    job->amp = (ls_amp){promotions[_i].level, LS_F16, .promote = promotions[_i].promote,
                        .cast_params = promotions[_i].level == LS_O2};
    const ls_program *program = compiled(model, "amp");
    ck_assert_int_eq(first_op(program, "matmul")->outputs[0]->type.dtype, LS_F16);
    ck_assert_int_eq(first_op(program, "add")->outputs[0]->type.dtype, promotions[_i].add);
    ck_assert_int_eq(first_op(program, "gelu")->outputs[0]->type.dtype, promotions[_i].gelu);
    ck_assert_int_eq(first_op(program, "mean")->outputs[0]->type.dtype, promotions[_i].mean);
    model_free(model);
}
END_TEST

START_TEST(o2_keeps_norm_parameters_in_f32_and_scopes_can_be_blacklisted) {
    test_model *model = model_mlp(0, LS_F32);
    model->job.amp =
        (ls_amp){LS_O2, LS_BF16, .black = {(const char *[]){"*0"}, 1}, .cast_params = true};
    const ls_program *program = compiled(model, "amp");
    ck_assert_int_eq(ls_program_find(program, "feed", "param/w1")->outputs[0]->type.dtype, LS_BF16);
    ck_assert_int_eq(ls_program_find(program, "feed", "param/w2")->outputs[0]->type.dtype, LS_F32);
    ck_assert_int_eq(first_op(program, "matmul")->outputs[0]->type.dtype, LS_F32);
    model_free(model);
}
END_TEST

START_TEST(buckets_are_averaged_during_the_backward_pass_and_a_manual_sync_after_it) {
    test_model *model = model_mlp(0, LS_F32);
    model->job.parallel = (ls_parallel){2, 1, 1, 1, LS_SYNC_BUCKETS, .bucket_bytes = 1};
    const ls_op *loss_sum = first_op(compiled(model, NULL), "all_reduce");
    ck_assert_int_eq(count_ops(loss_sum->next, "all_reduce"), 4);
    const ls_op *op = loss_sum->next;
    while (!ls_op_is(op, "all_reduce"))
        op = op->next;
    ck_assert_int_gt(count_ops(op, "matmul"), 0);

    model->job.parallel = (ls_parallel){2, 1, 1, 1, LS_SYNC_MANUAL};
    op = first_op(compiled(model, NULL), "concat");
    ck_assert_int_eq(count_ops(op, "all_reduce"), 1);
    ck_assert_int_eq(count_ops(op, "matmul"), 0);
    model_free(model);
}
END_TEST

START_TEST(every_sum_of_gradients_runs_in_the_reduce_dtype) {
    test_model *model = model_mlp(0, LS_BF16);
    model->job.parallel =
        (ls_parallel){2, 2, 1, 1, .has_reduce_dtype = true, .reduce_dtype = LS_F32};
    int sums[LS_MESH_AXES] = {0};
    LS_EACH_OP(op, compiled(model, NULL)) {
        if (ls_op_is(op, "all_reduce") && op->site.phase == LS_BACKWARD) {
            ck_assert_int_eq(op->inputs[0]->type.dtype, LS_F32);
            sums[op->args.attrs.ints[LS_COLLECTIVE_AXIS]]++;
        }
    }
    ck_assert_int_eq(sums[LS_MESH_DP], 4);
    ck_assert_int_eq(sums[LS_MESH_TP], 1);
    model_free(model);
}
END_TEST

START_TEST(zero_keeps_a_share_of_the_state) {
    static const double rate = 0.1;
    test_model *model = model_mlp(0, LS_F32);
    model->job.optimizer = (ls_optimizer){LS_ADAM, &rate, 1, 0, 0.9, 0.999, 1e-8};
    model->job.parallel = (ls_parallel){4, 1, 1, 1, .zero = 1};
    const ls_op *state = ls_program_find(compiled(model, NULL), "feed", "state/w1/m");
    ck_assert_str_eq(ls_type_text(&state->outputs[0]->type).text, "f32[4, 32]");
    model_free(model);
}
END_TEST

START_TEST(sizes_that_cannot_be_split_are_refused) {
    test_model *model = model_mlp(0, LS_F32);
    model->job.parallel.dp = 3;
    assert_refused(model, "model.lua:1: dp = 3 cannot split input 'x0'");
    model = model_mlp(0, LS_F32);
    model->job.parallel.tp = 3;
    assert_refused(model, "tp = 3 cannot split param 'w1'");
    model = model_mlp(0, LS_F32);
    model->job.accumulate = (ls_accumulate){2, (const int64_t[]){3, 4}};
    assert_refused(model, "accumulate = 2 cannot split");
    model = model_mlp(0, LS_F32);
    model->job.parallel = (ls_parallel){4, 4, 1, 1};
    assert_refused(model, "limit of 8 ranks");
}
END_TEST

START_TEST(a_loss_that_mixes_samples_needs_placement) {
    test_model *model = model_new(0);
    ls_value *x = model_leaf(model, LS_INPUT, LS_TYPE(LS_F32, 4), -1, 0);
    ls_value *mean = model_mean(
        model, OP(model, "mul", NULL, x, model_leaf(model, LS_PARAM, (ls_type){LS_F32}, -1, 0)));
    ls_job *job = model_finish(model, OP(model, "tanh", NULL, mean));
    job->parallel.dp = 2;
    compiled(model, NULL);
    job->parallel.sync = _i ? LS_SYNC_BUCKETS : LS_SYNC_PLACEMENT;
    job->accumulate.count = _i ? 1 : 2;
    assert_refused(model, "the loss must be a sum or mean over samples");
}
END_TEST

START_TEST(indices_past_the_table_are_refused) {
    test_model *model = model_new(0);
    ls_value *table = model_leaf(model, LS_PARAM, LS_TYPE(LS_F32, 10, 2), -1, 0);
    ls_value *ids = model_leaf(model, LS_INPUT, LS_TYPE(LS_I64, 4), -1, 11);
    model_finish(model, model_mean(model, OP(model, "embedding", NULL, table, ids)));
    assert_refused(model, "range from 0 to 10, but must lie in [0, 10)");
}
END_TEST

START_TEST(the_verifier_refuses_a_broken_program) {
    test_model *model = model_mlp(0, LS_F32);
    ls_program *program = (ls_program *)compiled(model, "backward");
    ls_op *relu = (ls_op *)first_op(program, "relu");
    relu->outputs[0]->type.dtype = LS_F16;
    ck_assert(!ls_verify(program, &model->error));
    ck_assert_ptr_nonnull(strstr(model->error.message, "its inputs make it f32[8, 32]"));
    ls_program_remove(program, relu);
    ck_assert(!ls_verify(program, &model->error));
    ck_assert_ptr_nonnull(strstr(model->error.message, "read before it is written"));
    model_free(model);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_promotion_rule_gives_its_types, 0, LS_LENGTH(promotions));
    tcase_add_test(tests, o2_keeps_norm_parameters_in_f32_and_scopes_can_be_blacklisted);
    tcase_add_test(tests, buckets_are_averaged_during_the_backward_pass_and_a_manual_sync_after_it);
    tcase_add_test(tests, every_sum_of_gradients_runs_in_the_reduce_dtype);
    tcase_add_test(tests, zero_keeps_a_share_of_the_state);
    tcase_add_test(tests, sizes_that_cannot_be_split_are_refused);
    tcase_add_loop_test(tests, a_loss_that_mixes_samples_needs_placement, 0, 2);
    tcase_add_test(tests, indices_past_the_table_are_refused);
    tcase_add_test(tests, the_verifier_refuses_a_broken_program);
}

/* Masks such as a framework records: fair ones pass, and wrong or stale ones do not. */
#include "harness/judge/envelope/dropout.h"
#include "reference/number/random.h"
#include "reference/passes/tests/model.h"

#include <string.h>

static const struct {
    double dropped; /* the model's p is 0.25 */
    bool stale;
    const char *complaint;
} drawings[] = {
    {0.25, false, NULL},
    {0.75, false, "chance does not explain"},
    {0, false, "chance does not explain"},
    {0.25, true, "not drawn afresh"},
};

START_TEST(masks_must_be_what_dropout_draws) {
    enum { STEPS = 200 };
    test_model *model = model_mlp(1, LS_F32);
    const ls_op *op = model->job.graph->first;
    while (!ls_op_is(op, "dropout"))
        op = op->next;
    char name[32];
    snprintf(name, sizeof name, "dropout/%d", op->site.node);

    ls_trace *trace = ls_trace_new(STEPS, 1, &model->error);
    ck_assert_ok(trace, model->error);
    ls_verdict verdict = {0};
    ls_trace_check check = {&model->job,           trace, NULL, &verdict, LS_JUDGE_ENVELOPE,
                            .error = &model->error};
    while (ls_next_step(&check)) {
        const ls_type *type = &op->outputs[1]->type;
        ls_piece piece = {name};
        ck_assert_ok(ls_tensor_new(&piece.tensor, type, &trace->arena, &model->error),
                     model->error);
        uint8_t *mask = piece.tensor.data;
        const uint64_t stream = ls_hash_word(0, drawings[_i].stale ? 0 : (uint64_t)check.step);
        for (int64_t i = 0; i < ls_elements(type); i++)
            mask[i] = (double)ls_hash_word(stream, (uint64_t)i) * 0x1p-64 >= drawings[_i].dropped;
        ck_assert_ok(ls_trace_put(trace, check.step, &piece, &model->error), model->error);
        ls_check_dropout_masks(&check);
    }
    const char *complaint = drawings[_i].complaint;
    ck_assert_msg(complaint ? strstr(verdict.failure.message, complaint) != NULL
                            : !verdict.failure.failed && check.step > STEPS,
                  "the verdict is '%s'", verdict.failure.message);
    ls_trace_free(trace);
    model_free(model);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, masks_must_be_what_dropout_draws, 0, LS_LENGTH(drawings));
}

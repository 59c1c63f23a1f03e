/* The reference gives the same bits on every machine. The pinned digests hold it to that wherever
 * the tests run; tools/soak compares all that this program prints across compilers and processors.
 * A pin may change only together with a deliberate change to what a job means. */
#include "reference/number/random.h"
#include "reference/ops/evaluate.h"
#include "reference/passes/tests/model.h"

#include <inttypes.h>

static const struct {
    ls_amp_level level;
    ls_dtype dtype;
    ls_parallel parallel;
    const char *digest;
} pins[] = {
    {LS_NO_AMP, LS_F32, {.dp = 1, .tp = 1, .pp = 1, .ep = 1}, "9704072e8b98ce5e"},
    {LS_O1,
     LS_F16,
     {.dp = 2, .tp = 2, .pp = 1, .ep = 1, .sync = LS_SYNC_BUCKETS},
     "a4925ae2350e3692"},
    {LS_O2, LS_BF16, {.dp = 4, .tp = 2, .pp = 1, .ep = 1, .zero = 2}, "bf5a62d4bc59d950"},
};

START_TEST(a_training_job_has_its_pinned_digest) {
    static const double rate = 0.01;
    test_model *model = model_mlp(7, LS_F32);
    ls_job *job = &model->job;
    const bool o2 = pins[_i].level == LS_O2;
    job->steps = 5;
    job->amp = (ls_amp){pins[_i].level,
                        pins[_i].dtype,
                        {LS_DYNAMIC_SCALE, 1000, 2, 0.5, 2, 1},
                        .cast_params = o2,
                        .master_weights = o2};
    job->optimizer = (ls_optimizer){LS_ADAMW, &rate, 1, 0, 0.9, 0.999, 1e-8, 0.01};
    job->clip = (ls_clip){LS_GLOBAL_NORM, 0.5};
    job->parallel = pins[_i].parallel;
    ls_trace *trace = run_exactly(job);
    char digest[17];
    snprintf(digest, sizeof digest, "%016" PRIx64, ls_trace_digest(trace));
    printf("digest of job %d: %s\n", _i, digest);
    ck_assert_str_eq(digest, pins[_i].digest);
    ls_trace_free(trace);
    model_free(model);
}
END_TEST

static uint64_t fold_sample(uint64_t digest, const ls_op_def *def, const ls_sample *sample,
                            bool special) {
    ls_arena arena = {0};
    ls_error error;
    ls_tensor inputs[LS_MAX_SAMPLE_INPUTS], outputs[LS_MAX_OUTPUTS];
    ck_assert_ok(ls_draw_sample(sample, 1, special, inputs, &arena, &error), error);
    for (int i = 0; i < sample->outputs.count; i++)
        ck_assert_ok(ls_tensor_new(&outputs[i], &sample->outputs.types[i], &arena, &error), error);
    const ls_call call = {def->name, sample->n_inputs, sample->outputs.count,
                          inputs,    outputs,          sample->args.attrs};
    ck_assert_ok(ls_evaluate(&call, &(ls_evaluation){LS_NEAREST}, &error), error);
    for (int i = 0; i < sample->outputs.count; i++)
        digest = ls_hash_tensor(digest, &outputs[i]);
    ls_arena_free(&arena);
    return digest;
}

/* Not pinned, since these change whenever an op gains a sample. */
START_TEST(every_op_has_a_digest) {
    for (int index = 0; index < ls_op_count(); index++) {
        const ls_op_def *def = ls_op_at(index);
        for (ls_dtype dtype = LS_F32; dtype <= LS_BF16 && !(def->flags & LS_OP_COLLECTIVE);
             dtype++) {
            ls_arena arena = {0};
            ls_error error;
            ls_samples samples;
            ck_assert_ok(ls_list_samples(def, dtype, &samples, &arena, &error), error);
            uint64_t digest = 0;
            for (int i = 0; i < 2 * samples.count; i++)
                digest = fold_sample(digest, def, &samples.items[i / 2], i % 2);
            if (samples.count > 0)
                printf("digest of %s in %s: %016" PRIx64 "\n", def->name, ls_dtype_name(dtype),
                       digest);
            ls_arena_free(&arena);
        }
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_training_job_has_its_pinned_digest, 0, LS_LENGTH(pins));
    tcase_add_test(tests, every_op_has_a_digest);
}

#include "harness/audit/kernel_test.h"

#include "harness/audit/audit.h"
#include "harness/audit/observe.h"
#include "harness/audit/probe.h"
#include "reference/number/random.h"
#include "reference/number/round.h"

#include <math.h>
#include <string.h>

enum { HALF_VALUES = 1 << 16, NEAR_A_TIE = 3 };

static int members_of(const ls_op_def *def, const ls_sample *sample) {
    return def->flags & LS_OP_COLLECTIVE ? (int)sample->args.attrs.ints[LS_COLLECTIVE_SIZE] : 0;
}

ls_kernel_name ls_name_kernel(const ls_op_def *def, const ls_sample *sample) {
    const ls_type *result = &sample->outputs.types[0];
    const int members = members_of(def, sample);
    ls_kernel_name name;
    if (members)
        snprintf(name.text, sizeof name.text, "%s on %d rank%s", def->name, members,
                 members == 1 ? "" : "s");
    else if (strcmp(def->name, "cast") == 0)
        snprintf(name.text, sizeof name.text, "cast to %s", ls_dtype_name(result->dtype));
    else
        snprintf(name.text, sizeof name.text, "%s%s", def->name,
                 strcmp(def->name, "matmul") == 0 && result->ndim > 2 ? " with batches" : "");
    return name;
}

bool ls_is_unary(const ls_op_def *def, const ls_samples *samples) {
    int scalars = 0;
    for (int i = 0; i < samples->count; i++) {
        const ls_sample *sample = &samples->items[i];
        if (sample->n_inputs != 1 || sample->outputs.count != 1 ||
            !ls_same_shape(&sample->inputs[0].type, &sample->outputs.types[0]))
            return false;
        scalars += sample->inputs[0].type.ndim == 0;
    }
    return scalars > 0 && scalars < samples->count && !(def->flags & LS_OP_COLLECTIVE);
}

static bool is_on(const ls_kernel_test *test, ls_judge judge) {
    return !(test->skipped & 1U << judge);
}

static bool require(const ls_kernel_test *test, ls_judge judge) {
    return is_on(test, judge) || ls_fail(test->check.error, LS_UNSUPPORTED,
                                         "the %s judge is turned off", ls_judge_name(judge));
}

static bool conclude(ls_kernel_test *test, bool ok) {
    ls_op_check *check = &test->check;
    ls_verdict_share(&test->verdict, check->judge,
                     check->judge == LS_JUDGE_AUDIT ? check->share : 0);
    ls_verdict_fail(&test->verdict, &check->failure);
    test->n_calls += ok;
    return ok;
}

static bool audit(ls_kernel_test *test, const ls_op_call *call) {
    ls_op_call seen;
    test->check.judge = LS_JUDGE_AUDIT;
    const bool ok = ls_try_call(&test->check, call, &seen) && ls_audit(&test->check, &seen);
    for (int i = 0; ok && i < seen.n_outputs; i++)
        test->digest = ls_hash_tensor(test->digest, &seen.outputs[i]);
    return conclude(test, ok);
}

static bool probe(ls_kernel_test *test, const ls_op_call *call) {
    test->check.judge = LS_JUDGE_PROBE;
    test->seed = ls_hash_word(test->seed, 1);
    return conclude(test, ls_probe(&test->check, call, test->seed));
}

/* The work that a sample stands for, on ranks from 0. It lives in the bench's arena. */
static bool draw_op_call(ls_kernel_test *test, const ls_op_def *def, const ls_sample *sample,
                         bool special, ls_op_call *call) {
    ls_op_check *check = &test->check;
    const int members = members_of(def, sample);
    *call = (ls_op_call){def, sample->args.attrs, members ? members : sample->n_inputs,
                         members ? members : sample->outputs.count};
    ls_tensor *inputs = LS_NEW(&check->arena, ls_tensor, call->n_inputs);
    ls_tensor *outputs = LS_NEW(&check->arena, ls_tensor, call->n_outputs);
    if (!inputs || !outputs)
        return ls_out_of_memory(check->error);
    for (int i = 0; i < call->n_outputs; i++)
        outputs[i].type = sample->outputs.types[members ? 0 : i];
    for (int member = 0; member == 0 || member < members; member++) {
        call->ranks[member] = member;
        test->seed = ls_hash_word(test->seed, 1);
        if (!ls_draw_sample(sample, test->seed, special, inputs + member, &check->arena,
                            check->error))
            return false;
    }
    call->inputs = inputs;
    call->outputs = outputs;
    return true;
}

static bool try_draws(ls_kernel_test *test, const ls_op_def *def, const ls_sample *sample,
                      int draws) {
    bool ok = true;
    for (int draw = 0; ok && draw < draws && !test->check.failure.failed; draw++) {
        ls_op_call call;
        ok = draw_op_call(test, def, sample, draw > 0, &call) && audit(test, &call);
        if (ok && draw == 0 && is_on(test, LS_JUDGE_PROBE) && ls_can_probe(&call))
            ok = probe(test, &call);
        ls_arena_free(&test->check.arena);
    }
    return ok;
}

static double half_value(ls_dtype dtype, int bits) {
    double value = 0;
    ls_decode(&value, &(uint16_t){(uint16_t)bits}, dtype, 1);
    return value;
}

/* Above the largest number lies the tie between it and infinity. */
static void fill_with_ties(const ls_tensor *input, ls_dtype result) {
    for (int bits = 0; bits < HALF_VALUES; bits++) {
        const double value = half_value(result, bits);
        const double tie = value + copysign(ls_ulp(result, value) / 2, value);
        const double step = ls_ulp(input->type.dtype, tie);
        for (int i = 0; i < NEAR_A_TIE; i++)
            ls_tensor_set(input, (int64_t)bits * NEAR_A_TIE + i, tie + (i - 1) * step);
    }
}

/* Each op's scalar samples give each of its settings once. */
static bool try_all_values(ls_kernel_test *test, const ls_op_def *def, const ls_sample *sample,
                           int draws) {
    (void)draws;
    const ls_dtype from = sample->inputs[0].type.dtype, to = sample->outputs.types[0].dtype;
    if (sample->inputs[0].type.ndim > 0 || !ls_is_float(from) ||
        !(ls_is_half(from) || ls_is_half(to)))
        return true;
    const int64_t count = ls_is_half(from) ? HALF_VALUES : HALF_VALUES * NEAR_A_TIE;
    ls_tensor input, output = {LS_TYPE(to, count)};
    if (!ls_tensor_new(&input, &LS_TYPE(from, count), &test->check.arena, test->check.error))
        return false;
    if (ls_is_half(from))
        for (int bits = 0; bits < HALF_VALUES; bits++)
            ((uint16_t *)input.data)[bits] = (uint16_t)bits;
    else
        fill_with_ties(&input, to);
    const bool ok = audit(test, &(ls_op_call){def, sample->args.attrs, 1, 1, &input, &output});
    ls_arena_free(&test->check.arena);
    return ok;
}

typedef bool sample_trier(ls_kernel_test *test, const ls_op_def *def, const ls_sample *sample,
                          int draws);

/* A call that the device lacks does not excuse the others, and nor do they make a pass. */
static bool try_listed(ls_kernel_test *test, const ls_op_def *def, const char *name,
                       const ls_samples *samples, sample_trier *try_sample, int draws) {
    ls_error *error = test->check.error, refusal = {LS_OK};
    for (int i = 0; i < samples->count && !test->check.failure.failed; i++) {
        if (strcmp(ls_name_kernel(def, &samples->items[i]).text, name) != 0 ||
            try_sample(test, def, &samples->items[i], draws))
            continue;
        if (error->status != LS_UNSUPPORTED)
            return ls_fail_within(error, "%s", name);
        refusal = *error;
    }
    if (test->check.failure.failed || refusal.status == LS_OK)
        return true;
    return ls_fail(error, LS_UNSUPPORTED, "%s%s", refusal.message,
                   test->n_calls ? "; the calls that it has were right" : "");
}

static bool try_samples(ls_kernel_test *test, const ls_op_def *def, const char *name,
                        ls_dtype dtype, sample_trier *try_sample, int draws) {
    ls_arena arena = {0};
    ls_samples samples;
    const bool ok = require(test, LS_JUDGE_AUDIT) &&
                    ls_list_samples(def, dtype, &samples, &arena, test->check.error) &&
                    try_listed(test, def, name, &samples, try_sample, draws);
    ls_arena_free(&arena);
    return ok && (test->n_calls > 0 ||
                  ls_fail(test->check.error, LS_INVALID, "%s has no such inputs in %s", name,
                          ls_dtype_name(dtype)));
}

bool ls_try_kernel(ls_kernel_test *test, const ls_op_def *def, const char *name, ls_dtype dtype,
                   int draws) {
    return try_samples(test, def, name, dtype, try_draws, draws);
}

bool ls_try_every_input(ls_kernel_test *test, const ls_op_def *def, const char *name,
                        ls_dtype dtype) {
    return try_samples(test, def, name, dtype, try_all_values, 1);
}

bool ls_try_probe(ls_kernel_test *test, ls_dtype dtype, const ls_gemm *shape) {
    const int64_t m = shape->m, n = shape->n, k = shape->k;
    const ls_tensor tensors[] = {{shape->transpose_a ? LS_TYPE(dtype, k, m) : LS_TYPE(dtype, m, k)},
                                 {shape->transpose_b ? LS_TYPE(dtype, n, k) : LS_TYPE(dtype, k, n)},
                                 {LS_TYPE(dtype, m, n)}};
    for (int i = 0; i < LS_LENGTH(tensors); i++)
        if (!ls_check_type(&tensors[i].type, test->check.error))
            return false;
    const ls_op_call call = {
        ls_find_op("matmul"), {{shape->transpose_a, shape->transpose_b}}, 2, 1, tensors,
        tensors + 2};
    const bool ok = require(test, LS_JUDGE_PROBE) && probe(test, &call);
    ls_arena_free(&test->check.arena);
    return ok;
}

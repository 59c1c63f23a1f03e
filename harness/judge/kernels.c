#include "harness/judge/kernels.h"

#include "harness/judge/audit.h"
#include "harness/judge/probe.h"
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

static bool is_on(const ls_kernel_trial *trial, ls_judge judge) {
    return !(trial->skipped & 1U << judge);
}

static bool require(const ls_kernel_trial *trial, ls_judge judge) {
    return is_on(trial, judge) || ls_fail(trial->bench.error, LS_UNSUPPORTED,
                                          "the %s judge is turned off", ls_judge_name(judge));
}

static bool conclude(ls_kernel_trial *trial, bool ok) {
    ls_bench *bench = &trial->bench;
    ls_verdict_share(&trial->verdict, bench->judge,
                     bench->judge == LS_JUDGE_AUDIT ? bench->share : 0);
    ls_verdict_fail(&trial->verdict, &bench->failure);
    trial->n_calls += ok;
    return ok;
}

static bool audit(ls_kernel_trial *trial, const ls_work *work) {
    ls_work seen;
    trial->bench.judge = LS_JUDGE_AUDIT;
    const bool ok = ls_try_work(&trial->bench, work, &seen) && ls_audit(&trial->bench, &seen);
    for (int i = 0; ok && i < seen.n_outputs; i++)
        trial->digest = ls_hash_tensor(trial->digest, &seen.outputs[i]);
    return conclude(trial, ok);
}

static bool probe(ls_kernel_trial *trial, const ls_work *work) {
    trial->bench.judge = LS_JUDGE_PROBE;
    trial->seed = ls_hash_word(trial->seed, 1);
    return conclude(trial, ls_probe(&trial->bench, work, trial->seed));
}

/* The work that a sample stands for, on ranks from 0. It lives in the bench's arena. */
static bool draw_work(ls_kernel_trial *trial, const ls_op_def *def, const ls_sample *sample,
                      bool special, ls_work *work) {
    ls_bench *bench = &trial->bench;
    const int members = members_of(def, sample);
    *work = (ls_work){def, sample->args.attrs, members ? members : sample->n_inputs,
                      members ? members : sample->outputs.count};
    ls_tensor *inputs = LS_NEW(&bench->arena, ls_tensor, work->n_inputs);
    ls_tensor *outputs = LS_NEW(&bench->arena, ls_tensor, work->n_outputs);
    if (!inputs || !outputs)
        return ls_out_of_memory(bench->error);
    for (int i = 0; i < work->n_outputs; i++)
        outputs[i].type = sample->outputs.types[members ? 0 : i];
    for (int member = 0; member == 0 || member < members; member++) {
        work->ranks[member] = member;
        trial->seed = ls_hash_word(trial->seed, 1);
        if (!ls_draw_sample(sample, trial->seed, special, inputs + member, &bench->arena,
                            bench->error))
            return false;
    }
    work->inputs = inputs;
    work->outputs = outputs;
    return true;
}

static bool try_draws(ls_kernel_trial *trial, const ls_op_def *def, const ls_sample *sample,
                      int draws) {
    bool ok = true;
    for (int draw = 0; ok && draw < draws && !trial->bench.failure.failed; draw++) {
        ls_work work;
        ok = draw_work(trial, def, sample, draw > 0, &work) && audit(trial, &work);
        if (ok && draw == 0 && is_on(trial, LS_JUDGE_PROBE) && ls_can_probe(&work))
            ok = probe(trial, &work);
        ls_arena_free(&trial->bench.arena);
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
static bool try_all_values(ls_kernel_trial *trial, const ls_op_def *def, const ls_sample *sample,
                           int draws) {
    (void)draws;
    const ls_dtype from = sample->inputs[0].type.dtype, to = sample->outputs.types[0].dtype;
    if (sample->inputs[0].type.ndim > 0 || !ls_is_float(from) ||
        !(ls_is_half(from) || ls_is_half(to)))
        return true;
    const int64_t count = ls_is_half(from) ? HALF_VALUES : HALF_VALUES * NEAR_A_TIE;
    ls_tensor input, output = {LS_TYPE(to, count)};
    if (!ls_tensor_new(&input, &LS_TYPE(from, count), &trial->bench.arena, trial->bench.error))
        return false;
    if (ls_is_half(from))
        for (int bits = 0; bits < HALF_VALUES; bits++)
            ((uint16_t *)input.data)[bits] = (uint16_t)bits;
    else
        fill_with_ties(&input, to);
    const bool ok = audit(trial, &(ls_work){def, sample->args.attrs, 1, 1, &input, &output});
    ls_arena_free(&trial->bench.arena);
    return ok;
}

typedef bool sample_trier(ls_kernel_trial *trial, const ls_op_def *def, const ls_sample *sample,
                          int draws);

/* A call that the device lacks does not excuse the others, and nor do they make a pass. */
static bool try_listed(ls_kernel_trial *trial, const ls_op_def *def, const char *name,
                       const ls_samples *samples, sample_trier *try_sample, int draws) {
    ls_error *error = trial->bench.error, refusal = {LS_OK};
    for (int i = 0; i < samples->count && !trial->bench.failure.failed; i++) {
        if (strcmp(ls_name_kernel(def, &samples->items[i]).text, name) != 0 ||
            try_sample(trial, def, &samples->items[i], draws))
            continue;
        if (error->status != LS_UNSUPPORTED)
            return ls_fail_within(error, "%s", name);
        refusal = *error;
    }
    if (trial->bench.failure.failed || refusal.status == LS_OK)
        return true;
    return ls_fail(error, LS_UNSUPPORTED, "%s%s", refusal.message,
                   trial->n_calls ? "; the calls that it has were right" : "");
}

static bool try_samples(ls_kernel_trial *trial, const ls_op_def *def, const char *name,
                        ls_dtype dtype, sample_trier *try_sample, int draws) {
    ls_arena arena = {0};
    ls_samples samples;
    const bool ok = require(trial, LS_JUDGE_AUDIT) &&
                    ls_list_samples(def, dtype, &samples, &arena, trial->bench.error) &&
                    try_listed(trial, def, name, &samples, try_sample, draws);
    ls_arena_free(&arena);
    return ok && (trial->n_calls > 0 ||
                  ls_fail(trial->bench.error, LS_INVALID, "%s has no such inputs in %s", name,
                          ls_dtype_name(dtype)));
}

bool ls_try_kernel(ls_kernel_trial *trial, const ls_op_def *def, const char *name, ls_dtype dtype,
                   int draws) {
    return try_samples(trial, def, name, dtype, try_draws, draws);
}

bool ls_try_every_input(ls_kernel_trial *trial, const ls_op_def *def, const char *name,
                        ls_dtype dtype) {
    return try_samples(trial, def, name, dtype, try_all_values, 1);
}

bool ls_try_probe(ls_kernel_trial *trial, ls_dtype dtype, const ls_gemm *shape) {
    const int64_t m = shape->m, n = shape->n, k = shape->k;
    const ls_tensor tensors[] = {{shape->transpose_a ? LS_TYPE(dtype, k, m) : LS_TYPE(dtype, m, k)},
                                 {shape->transpose_b ? LS_TYPE(dtype, n, k) : LS_TYPE(dtype, k, n)},
                                 {LS_TYPE(dtype, m, n)}};
    for (int i = 0; i < LS_LENGTH(tensors); i++)
        if (!ls_check_type(&tensors[i].type, trial->bench.error))
            return false;
    const ls_work work = {
        ls_find_op("matmul"), {{shape->transpose_a, shape->transpose_b}}, 2, 1, tensors,
        tensors + 2};
    const bool ok = require(trial, LS_JUDGE_PROBE) && probe(trial, &work);
    ls_arena_free(&trial->bench.arena);
    return ok;
}

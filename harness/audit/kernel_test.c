#include "harness/audit/kernel_test.h"

#include "harness/audit/audit.h"
#include "harness/audit/observe.h"
#include "harness/audit/probe.h"
#include "harness/device/room.h"
#include "harness/device/target.h"
#include "reference/number/random.h"
#include "reference/number/round.h"
#include "reference/ops/fp8.h"

#include <math.h>
#include <string.h>

enum { NEAR_A_TIE = 3, SURELY_FITS = 256 << 20 };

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
    else if (strcmp(def->name, "cast") == 0 || strcmp(def->name, "quantize") == 0)
        snprintf(name.text, sizeof name.text, "%s to %s", def->name, ls_dtype_name(result->dtype));
    else if (strcmp(def->name, "scaled_matmul") == 0 && sample->args.attrs.ints[LS_SCALED_LINES])
        snprintf(name.text, sizeof name.text, "scaled_matmul by blocks");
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

bool ls_require_judge(const ls_kernel_test *test, ls_judge judge) {
    return ls_judge_is_on(test, judge) ||
           ls_fail(test->check.error, LS_UNSUPPORTED, "the %s judge is turned off",
                   ls_judge_name(judge));
}

bool ls_count_call(ls_kernel_test *test, bool ok) {
    ls_op_check *check = &test->check;
    if (!ok && check->error->status == LS_UNSUPPORTED) {
        test->refusal = *check->error;
        return true;
    }
    ls_verdict_share(&test->verdict, check->judge,
                     check->judge == LS_JUDGE_AUDIT ? check->share : 0);
    ls_verdict_fail(&test->verdict, &check->failure);
    test->n_calls += ok;
    return ok;
}

bool ls_end_audit(ls_kernel_test *test, const ls_op_call *call, bool probed) {
    ls_failure *failure = &test->check.failure;
    if (!ls_report_inconclusive(&test->check, call, probed, &test->verdict))
        return false;
    ls_verdict_fail(&test->verdict, failure);
    failure->failed &= !failure->inconclusive; /* a later call may still be wrong */
    return true;
}

bool ls_end_kernel_test(ls_kernel_test *test, bool ok) {
    ls_error *error = test->check.error;
    ls_arena_free(&test->check.arena);
    ls_arena_free(&test->arena);
    if (!ok)
        return error->status == LS_UNSUPPORTED ? false : ls_fail_within(error, "%s", test->name);
    if (ls_has_failed(test))
        return true;
    if (test->refusal.status != LS_OK)
        return ls_fail(error, LS_UNSUPPORTED, "%s%s", test->refusal.message,
                       test->n_calls ? "; the calls that it has were right" : "");
    return test->n_calls > 0 || ls_fail(error, LS_INVALID, "%s has no such inputs in %s",
                                        test->name, ls_dtype_name(test->dtype));
}

bool ls_list_kernel(ls_kernel_test *test, const int64_t *lengths, ls_samples *samples) {
    if (!ls_require_judge(test, LS_JUDGE_AUDIT) ||
        !ls_list_samples_at(test->def, test->dtype, lengths, samples, &test->arena,
                            test->check.error))
        return false;
    int kept = 0;
    for (int i = 0; i < samples->count; i++)
        if (strcmp(ls_name_kernel(test->def, &samples->items[i]).text, test->name) == 0)
            samples->items[kept++] = samples->items[i];
    samples->count = kept;
    return true;
}

static bool audit(ls_kernel_test *test, const ls_op_call *call) {
    ls_op_call seen;
    test->check.judge = LS_JUDGE_AUDIT;
    const bool ok = ls_try_call(&test->check, call, &seen) && ls_audit(&test->check, &seen);
    for (int i = 0; ok && i < seen.n_outputs; i++)
        test->digest = ls_hash_tensor(test->digest, &seen.outputs[i]);
    return ls_count_call(test, ok);
}

static bool probe(ls_kernel_test *test, const ls_op_call *call) {
    test->check.judge = LS_JUDGE_PROBE;
    test->seed = ls_hash_word(test->seed, 1);
    return ls_count_call(test, ls_probe(&test->check, call, test->seed));
}

/* The host holds each tensor once, and the outputs again if they turn out wrong. */
static bool has_room(const ls_kernel_test *test, const ls_sample *sample) {
    const double members = fmax(members_of(test->def, sample), 1);
    double in = 0, out = 0;
    for (int i = 0; i < sample->n_inputs; i++)
        in += members * (double)ls_bytes(&sample->inputs[i].type);
    for (int i = 0; i < sample->outputs.count; i++)
        out += members * (double)ls_bytes(&sample->outputs.types[i]);
    return in + out < SURELY_FITS ||
           ls_check_room(test->check.device, in + 2 * out, in + out, "the call", test->check.error);
}

/* The call that a sample stands for, on ranks from 0. It lives in the check's arena. */
static bool draw_call(ls_kernel_test *test, const ls_sample *sample, ls_drawing drawing,
                      ls_op_call *call) {
    ls_op_check *check = &test->check;
    const int members = members_of(test->def, sample);
    *call = (ls_op_call){test->def, sample->args.attrs, members ? members : sample->n_inputs,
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
        if (!ls_draw_sample(sample, test->seed, drawing.special, inputs + member, &check->arena,
                            check->error))
            return false;
    }
    for (int i = 0; i < call->n_inputs; i++) {
        const ls_sample_input *input = &sample->inputs[members ? 0 : i];
        if (drawing.patterned >> i & 1 && ls_takes_pattern(input, drawing.pattern))
            ls_lay_pattern(input, drawing.pattern, &inputs[i]);
    }
    call->inputs = inputs;
    call->outputs = outputs;
    return true;
}

bool ls_try_sample(ls_kernel_test *test, const ls_sample *sample, ls_drawing drawing) {
    if (ls_has_failed(test))
        return true;
    if (!ls_check_dtype_support(test->check.device, sample->outputs.types[0].dtype,
                                test->check.error))
        return ls_count_call(test, false);
    const int audited = test->n_calls;
    ls_op_call call;
    bool ok =
        has_room(test, sample) && draw_call(test, sample, drawing, &call) && audit(test, &call);
    /* Special values may leave nothing to judge; the ordinary ones must not. */
    if (ok && test->n_calls > audited && !drawing.special && !drawing.patterned) {
        const bool probes = ls_judge_is_on(test, LS_JUDGE_PROBE) && ls_can_probe(&call) &&
                            (!drawing.short_sums || test->check.n_inconclusive > 0);
        ok = (!probes || probe(test, &call)) && ls_end_audit(test, &call, probes);
    }
    ls_arena_free(&test->check.arena);
    return ok;
}

bool ls_try_kernel(ls_kernel_test *test, int draws) {
    ls_samples samples;
    bool ok = ls_list_kernel(test, NULL, &samples);
    for (int i = 0; ok && i < samples.count; i++)
        for (int draw = 0; ok && draw < draws; draw++)
            ok = ls_try_sample(test, &samples.items[i], (ls_drawing){.special = draw > 0});
    return ok;
}

static bool is_narrow(ls_dtype dtype) {
    return ls_is_half(dtype) || ls_is_fp8(dtype);
}

static int64_t count_codes(ls_dtype narrow) {
    return INT64_C(1) << 8 * ls_dtype_size(narrow);
}

/* Above the largest number lies the tie between it and infinity. */
static void fill_with_ties(const ls_tensor *input, ls_dtype result) {
    for (int64_t bits = 0; bits < count_codes(result); bits++) {
        const double value = ls_tensor_get(&(ls_tensor){{result}, &bits}, 0);
        const double tie = value + copysign(ls_ulp(result, value) / 2, value);
        const double step = ls_ulp(input->type.dtype, tie);
        for (int i = 0; i < NEAR_A_TIE; i++)
            ls_tensor_set(input, bits * NEAR_A_TIE + i, tie + (i - 1) * step);
    }
}

/* Each op's scalar samples give each of its settings once. */
static bool try_all_values(ls_kernel_test *test, const ls_sample *sample) {
    const ls_dtype from = sample->inputs[0].type.dtype, to = sample->outputs.types[0].dtype;
    if (sample->inputs[0].type.ndim > 0 || !ls_is_float(from) ||
        !(is_narrow(from) || is_narrow(to)))
        return true;
    if (!ls_check_dtype_support(test->check.device, to, test->check.error))
        return ls_count_call(test, false);
    const int64_t count = is_narrow(from) ? count_codes(from) : count_codes(to) * NEAR_A_TIE;
    ls_tensor input, output = {LS_TYPE(to, count)};
    if (!ls_tensor_new(&input, &LS_TYPE(from, count), &test->check.arena, test->check.error))
        return false;
    if (is_narrow(from))
        for (int64_t bits = 0; bits < count; bits++)
            memcpy(ls_address(&input, bits), &bits, ls_dtype_size(from));
    else
        fill_with_ties(&input, to);
    const bool ok =
        audit(test, &(ls_op_call){test->def, sample->args.attrs, 1, 1, &input, &output});
    ls_arena_free(&test->check.arena);
    return ok;
}

bool ls_try_every_input(ls_kernel_test *test) {
    ls_samples samples;
    bool ok = ls_list_kernel(test, NULL, &samples);
    for (int i = 0; ok && i < samples.count && !ls_has_failed(test); i++)
        ok = try_all_values(test, &samples.items[i]);
    return ok;
}

bool ls_try_probe(ls_kernel_test *test, const ls_gemm *shape) {
    ls_tensor tensors[3];
    const ls_op_call call = ls_matmul_call(test->dtype, shape, tensors);
    for (int i = 0; i < LS_LENGTH(tensors); i++)
        if (!ls_check_type(&tensors[i].type, test->check.error))
            return false;
    const bool ok = ls_require_judge(test, LS_JUDGE_PROBE) && probe(test, &call);
    ls_arena_free(&test->check.arena);
    return ok;
}

bool ls_try_adder(ls_kernel_test *test) {
    ls_op_check *check = &test->check;
    check->judge = LS_JUDGE_PROBE;
    if (!ls_require_judge(test, LS_JUDGE_PROBE))
        return false;
    if (!ls_measure_adder(check, test->dtype, &test->adder))
        return ls_count_call(test, false);
    char words[96];
    ls_describe_adder(test->adder, words, sizeof words);
    snprintf(test->verdict.ran, sizeof test->verdict.ran, "the adder of %s products %s",
             ls_dtype_name(test->dtype), words);
    test->digest = ls_hash_word((uint64_t)test->adder.bits, (uint64_t)test->adder.span);
    if (!ls_has_failed(test) &&
        !ls_declares_adder(&check->device->liberties, test->dtype, test->adder)) {
        check->failure =
            ls_new_failure(ls_judge_name(LS_JUDGE_PROBE), -1,
                           "%s, which the device's liberties do not allow for", test->verdict.ran);
        snprintf(check->failure.op, sizeof check->failure.op, "%s", test->def->name);
    }
    return ls_count_call(test, true);
}

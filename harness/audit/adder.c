/* Each experiment is a sum of three products among zeros: 2^15, its negative, and a small power of
 * two. The sum is the small term if the adder keeps it beside a large one, and otherwise is not.
 * With the three as neighbours, in every place of the small one, that gives the bits that are kept.
 * With the large ones at the two ends of a long sum, and a term that is just too small at growing
 * distances from the start, it shows where the sum moves on to a wider adder. All factors are
 * normal numbers of every type. Experiment i is element [i, i] of one product. */
#include "harness/audit/adder.h"

#include "harness/audit/observe.h"

#include <math.h>

enum {
    LARGE = 15,
    PLACES = 3,
    EXPERIMENTS = 96, /* a multiple of 16, for which libraries use their tensor cores */
    SHORT_SUM = 64,
    LONG_SUM = 2048,
    SPAN_STEP = 16,
    LONGEST_SPAN = 1024,
};

typedef struct {
    int64_t large, small, negative; /* places in the sum */
    int depth;                      /* the binades from the large term down to the small one */
    bool kept;
} experiment;

static void put_term(const ls_tensor *operands, int line, int64_t place, int exponent, int sign) {
    const int64_t index = line * operands[0].type.shape[1] + place;
    ls_tensor_set(&operands[0], index, ldexp(sign, exponent / 2));
    ls_tensor_set(&operands[1], index, ldexp(1, exponent - exponent / 2));
}

static bool run_experiments(ls_op_check *check, ls_dtype dtype, int64_t k, experiment *all,
                            int count) {
    ls_tensor tensors[LS_PRODUCT_TENSORS];
    const ls_gemm shape = {EXPERIMENTS, EXPERIMENTS, k, .transpose_b = true};
    ls_op_call call = ls_product_call(dtype, (ls_fp8_form){LS_F32}, &shape, tensors), seen;
    call.inputs = ls_tensors_like(call.inputs, call.n_inputs, &check->arena, check->error);
    if (!call.inputs)
        return false;
    for (int i = 2; i < call.n_inputs; i++)
        ls_tensor_set(&call.inputs[i], 0, 1);
    for (int i = 0; i < count; i++) {
        put_term(call.inputs, i, all[i].large, LARGE, 1);
        put_term(call.inputs, i, all[i].small, LARGE - all[i].depth, 1);
        put_term(call.inputs, i, all[i].negative, LARGE, -1);
    }
    if (!ls_try_call(check, &call, &seen))
        return false;
    for (int i = 0; i < count; i++)
        all[i].kept = ls_tensor_get(&seen.outputs[0], (int64_t)i * (EXPERIMENTS + 1)) ==
                      ldexp(1, LARGE - all[i].depth);
    return true;
}

bool ls_measure_adder(ls_op_check *check, ls_dtype dtype, ls_adder *adder) {
    experiment all[EXPERIMENTS];
    int count = (LS_MOST_ADDER_BITS + 1) * PLACES, kept = 0;
    for (int i = 0; i < count; i++)
        all[i] = (experiment){(i + 1) % PLACES, i % PLACES, (i + 2) % PLACES, i / PLACES};
    if (!run_experiments(check, dtype, SHORT_SUM, all, count))
        return false;
    while (kept < count && all[kept].kept)
        kept++;
    *adder = (ls_adder){kept / PLACES - 1};
    if (adder->bits >= LS_F32_FRACTION_BITS)
        return true;

    count = LONGEST_SPAN / SPAN_STEP;
    for (int i = 0; i < count; i++)
        all[i] = (experiment){0, (int64_t)(i + 1) * SPAN_STEP, LONG_SUM - 1, adder->bits + 1};
    if (!run_experiments(check, dtype, LONG_SUM, all, count))
        return false;
    while (count > 0 && all[count - 1].kept)
        adder->span = (int)all[--count].small;
    return true;
}

bool ls_declares_adder(const ls_liberties *liberties, ls_dtype dtype, ls_adder adder) {
    if (adder.bits >= LS_F32_FRACTION_BITS)
        return true;
    if (!ls_is_fp8(dtype))
        return ls_is_half(dtype) && (liberties->half_accumulator || liberties->half_split_k) &&
               adder.bits >= ls_precision(dtype) - 1;
    const int span = liberties->fp8_sum_span;
    return liberties->fp8_sum_bits > 0 && adder.bits >= liberties->fp8_sum_bits &&
           (span == 0 || (adder.span > 0 ? adder.span <= span : span > LONGEST_SPAN));
}

void ls_describe_adder(ls_adder adder, char *text, size_t size) {
    if (adder.bits < 0)
        snprintf(text, size, "loses a term as large as the others");
    else if (adder.bits >= LS_F32_FRACTION_BITS)
        snprintf(text, size, "keeps %d fraction bits%s", adder.bits,
                 adder.bits == LS_MOST_ADDER_BITS ? " or more" : "");
    else
        snprintf(text, size, "keeps %d fraction bits, for %s%d products at a time", adder.bits,
                 adder.span ? "" : "more than ", adder.span ? adder.span : LONGEST_SPAN);
}

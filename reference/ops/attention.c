/* Fused attention and its gradients: shapes, sharding and samples. */
#include "reference/ops/attention_kernels.h"
#include "reference/ops/family.h"

#include <inttypes.h>

enum { Q, K, V, OUT, LSE, DY };
enum { BATCH, HEADS, TOKENS, SIZE };
enum { WIDEST_HEAD = 256 }; /* that samples have */

/* [batch, heads, queries, last], without the last axis if that is negative. */
static ls_type per_query(const ls_type *q, ls_dtype dtype, int64_t last) {
    return (ls_type){dtype,
                     last < 0 ? 3 : 4,
                     {q->shape[BATCH], q->shape[HEADS], q->shape[TOKENS], last < 0 ? 0 : last}};
}

static ls_type out_type(const ls_type *inputs) {
    return per_query(inputs, inputs->dtype, inputs[V].shape[SIZE]);
}

static ls_type lse_type(const ls_type *inputs) {
    return per_query(inputs, ls_compute_dtype(inputs->dtype), -1);
}

static ls_type pairs_type(const ls_type *inputs) {
    return per_query(inputs, inputs->dtype, inputs[K].shape[TOKENS]);
}

static const ls_type *mask_of(const ls_signature *signature) {
    return signature->n_inputs % 3 ? &signature->inputs[signature->n_inputs - 1] : NULL;
}

static bool expect_operands(const ls_type *inputs, ls_error *error) {
    for (int i = Q; i <= V; i++)
        if (!ls_is_float(inputs[i].dtype) || inputs[i].ndim != 4)
            return ls_fail(
                error, LS_INVALID,
                "%c must be floating, with the axes [batch, heads, tokens, size], not %s", "qkv"[i],
                ls_type_text(&inputs[i]).text);
    const int64_t *q = inputs[Q].shape, *k = inputs[K].shape;
    ls_type wanted = LS_TYPE(inputs->dtype, q[BATCH], k[HEADS], k[TOKENS], q[SIZE]);
    if (!ls_expect_type(&inputs[K], wanted, "k", error))
        return false;
    wanted.shape[SIZE] = inputs[V].shape[SIZE];
    return ls_expect_type(&inputs[V], wanted, "v", error) &&
           ((k[HEADS] ? q[HEADS] % k[HEADS] : q[HEADS]) == 0 ||
            ls_fail(error, LS_INVALID,
                    "the %" PRId64 " heads of q are no multiple of the %" PRId64 " of k and v",
                    q[HEADS], k[HEADS]));
}

static bool expect_call(const ls_signature *signature, ls_error *error) {
    const ls_type *inputs = signature->inputs, *mask = mask_of(signature);
    const double scale = signature->args->attrs.reals[0];
    if (!expect_operands(inputs, error) ||
        !ls_expect_flag(signature->args->attrs.ints[0], "causal", error))
        return false;
    if (!(scale >= ls_smallest_normal(LS_F32) && scale <= ls_largest(LS_F32)))
        return ls_fail(error, LS_INVALID, "the scale must be positive and finite in f32, not %g",
                       scale);
    if (!mask)
        return true;
    const ls_type pairs = pairs_type(inputs);
    ls_type both;
    if (!ls_broadcast(&pairs, mask, &both) || !ls_same_shape(&both, &pairs))
        return ls_fail(error, LS_INVALID,
                       "the mask %s does not broadcast to [batch, heads, queries, keys], %s",
                       ls_type_text(mask).text, ls_type_text(&pairs).text);
    return mask->dtype == LS_I64 ||
           ls_expect_type(mask, ls_with_dtype(*mask, inputs->dtype), "the mask", error);
}

static bool infer_attention(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    return expect_call(signature, error) && ls_yield(outputs, out_type(signature->inputs)) &&
           ls_yield(outputs, lse_type(signature->inputs));
}

static bool expect_backward(const ls_signature *signature, ls_error *error) {
    const ls_type *inputs = signature->inputs;
    return expect_call(signature, error) &&
           ls_expect_type(&inputs[OUT], out_type(inputs), "o", error) &&
           ls_expect_type(&inputs[LSE], lse_type(inputs), "lse", error) &&
           ls_expect_type(&inputs[DY], out_type(inputs), "dy", error);
}

static bool infer_grad(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *inputs = signature->inputs;
    return expect_backward(signature, error) && ls_yield(outputs, inputs[Q]) &&
           ls_yield(outputs, inputs[K]) && ls_yield(outputs, inputs[V]);
}

static bool infer_mask_grad(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    return expect_backward(signature, error) && ls_yield(outputs, pairs_type(signature->inputs));
}

/* Equal shares of the heads of q and of k keep each group together. A single head of k is shared.
 */
static void label_attention(const ls_signature *signature, const ls_outputs *types LS_UNUSED,
                            ls_labels *inputs, ls_labels *outputs) {
    const ls_type *x = signature->inputs, *mask = mask_of(signature);
    const bool shared = x[K].shape[HEADS] == 1 && x[Q].shape[HEADS] != 1;
    for (int i = Q; i <= V; i++)
        ls_label_leading(&inputs[i], i != Q && shared ? 1 : 2);
    outputs[0] = outputs[1] = inputs[Q];
    for (int own = 0; mask && own < mask->ndim - 2; own++) {
        const int axis = own + 4 - mask->ndim;
        if (mask->shape[own] == x[Q].shape[axis])
            inputs[3].of[own] = axis + 1;
    }
}

LS_GRADIENT_RULE(attention_gradient) {
    ls_value *const *x = op->inputs;
    ls_value *inputs[] = {
        x[Q], x[K], x[V], op->outputs[0], op->outputs[1], dy, x[op->n_inputs - 1]};
    const ls_args args = {op->args.attrs};
    if (input <= V) {
        if (!*memo)
            *memo = ls_emit_op(builder, "attention_grad", inputs, op->n_inputs + 3, &args);
        return (*memo)->outputs[input];
    }
    if (!ls_is_float(x[input]->type.dtype))
        return NULL;
    const ls_op *pairs = ls_emit_op(builder, "attention_mask_grad", inputs, 7, &args);
    return ls_emit_unbroadcast(builder, pairs->outputs[0], &x[input]->type);
}

typedef enum { NO_MASK, ADDED, ADDED_BY_HEAD, KEEPS_KEYS, KEEPS_QUERIES, KEEPS_PAIRS } mask_kind;

typedef struct {
    int64_t batch, heads, kv_heads, queries, keys, size, value_size;
    bool causal;
    mask_kind mask;
    double sharpness; /* the scale over the usual one, less 1 */
    bool low;         /* every score is near -16 sqrt(size) */
} sample_call;

static void offer(ls_sampler *sampler, sample_call call) {
    const ls_dtype dtype = sampler->dtype;
    const bool backward = sampler->def->min_inputs > 3;
    if (sampler->def->min_inputs == 7)
        call.mask = call.mask == ADDED ? ADDED : ADDED_BY_HEAD;
    const double root = sqrt(fmax((double)call.size, 1)), scale = (1 + call.sharpness) / root;
    const double lse = log((double)call.keys + 1) + (call.low ? -15.6 * root : scale * root);
    ls_sample_input inputs[LS_MAX_SAMPLE_INPUTS] = {
        {LS_TYPE(dtype, call.batch, call.heads, call.queries, call.size),
         call.low ? LS_DRAW_BETWEEN : LS_DRAW_ANY, 3.9, 4},
        {LS_TYPE(dtype, call.batch, call.kv_heads, call.keys, call.size),
         call.low ? LS_DRAW_BETWEEN : LS_DRAW_ANY, -4, -3.9},
        {LS_TYPE(dtype, call.batch, call.kv_heads, call.keys, call.value_size)},
    };
    const ls_type types[] = {inputs[Q].type, inputs[K].type, inputs[V].type};
    inputs[OUT] = inputs[DY] = (ls_sample_input){out_type(types)};
    inputs[LSE] = (ls_sample_input){lse_type(types), LS_DRAW_BETWEEN, floor(lse), floor(lse) + 2};
    const ls_sample_input masks[] = {
        [ADDED] = {LS_TYPE(dtype, call.queries, call.keys)},
        [ADDED_BY_HEAD] = {LS_TYPE(dtype, call.heads, 1, call.keys)},
        [KEEPS_KEYS] = {LS_TYPE(LS_I64, call.batch, 1, 1, call.keys), LS_DRAW_WHOLE, 0, 1},
        [KEEPS_QUERIES] = {LS_TYPE(LS_I64, call.queries, 1), LS_DRAW_WHOLE, 0, 1},
        [KEEPS_PAIRS] = {ls_with_dtype(pairs_type(types), LS_I64), LS_DRAW_WHOLE, 0, 1},
    };
    const int count = backward ? 6 : 3;
    inputs[count] = masks[call.mask];
    ls_offer(sampler, &(ls_args){.attrs = {{call.causal}, {scale}}}, inputs,
             count + (call.mask != NO_MASK));
}

/* Lengths are those of the queries and keys, a head's size, and the heads. */
static void sample_at(ls_sampler *sampler, const int64_t *lengths) {
    const int64_t heads = lengths[3], group = heads % 4 == 0 ? 4 : heads % 2 == 0 ? 2 : 1;
    static const mask_kind masks[] = {NO_MASK, NO_MASK, ADDED, KEEPS_KEYS};
    for (int i = 0; i < LS_LENGTH(masks) && lengths[2] <= WIDEST_HEAD; i++)
        offer(sampler, (sample_call){1, heads, heads / group, lengths[0], lengths[1], lengths[2],
                                     lengths[2], i % 2, masks[i], i == 0 || i == 3});
}

static void sample_attention(ls_sampler *sampler) {
    static const sample_call calls[] = {
        {1, 1, 1, 1, 1, 1, 1},
        {0, 2, 1, 3, 3, 2, 2},
        {1, 2, 2, 0, 3, 2, 2, true},
        {1, 2, 1, 3, 0, 2, 2},
        {2, 4, 2, 5, 7, 3, 2, false, ADDED_BY_HEAD},
        {2, 3, 3, 7, 5, 4, 4, true, KEEPS_KEYS},
        {2, 2, 1, 9, 9, 8, 8, false, KEEPS_QUERIES, 2},
        {1, 1, 1, 17, 33, 80, 40, true, KEEPS_PAIRS},
        {1, 2, 1, 2, 15, 256, 128},
        {1, 1, 1, 65, 31, 2, 2, false, ADDED},
        {1, 1, 1, 129, 9, 2, 3, false, KEEPS_PAIRS},
        {1, 1, 1, 66, 63, 4, 4, true, NO_MASK, 3},
        {1, 1, 1, 2, 64, 64, 8, .low = true},
        {1, 1, 1, 1, 192, 64, 8, .low = true},
        {1, 1, 1, 3, 513, 3, 3, false, ADDED, 1},
    };
    if (sampler->lengths)
        sample_at(sampler, sampler->lengths);
    for (int i = 0; !sampler->lengths && i < LS_LENGTH(calls); i++)
        offer(sampler, calls[i]);
}

#define ATTENTION .ints = {"causal"}, .reals = {"scale"}, .sample = sample_attention

static const ls_op_def ops[] = {
    {.name = "attention",
     .signature = "q[b, h, m, d], k[b, g, n, d], v[b, g, n, e] [, mask] -> o[b, h, m, e], "
                  "lse[b, h, m]",
     .meaning =
         "`s = scale * q k^T + mask`, `lse = logsumexp(s)` and `o = exp(s - lse) v`, where head i "
         "of q reads head `i / (h / g)` of k and v. The mask broadcasts to `[b, h, m, n]`; one of "
         "i64 hides the pairs where it is 0. `causal` hides key j from query i if `j > i`. A "
         "hidden "
         "pair's score is -inf, and a query that sees no key has `o = 0` and `lse = -inf`.\n\n"
         "Scores, lse and all sums have dtype C. The probabilities, before or after their division "
         "by the row's sum, may be rounded to T for the product with v. An infinity or NaN in a "
         "head may also make those of its results NaN from which it is hidden.",
     .min_inputs = 3,
     .max_inputs = 4,
     .flags = LS_OP_PUBLIC | LS_OP_FEATURE,
     .amp = LS_AMP_WHITE,
     .infer = infer_attention,
     .gradient = attention_gradient,
     .label = label_attention,
     .kernel = ls_attention_kernel,
     ATTENTION},
    {.name = "attention_grad",
     .signature = "q, k, v, o, lse, dy [, mask] -> dq, dk, dv",
     .meaning = "With the scores of `attention` and the given o and lse: `p = exp(s - lse)`, or 0 "
                "where lse is -inf, and `ds = p * (dy v^T - sum(dy * o))`. Then `dv = p^T dy`, "
                "`dq = scale * ds k` and `dk = scale * ds^T q`. p and ds may be rounded to T for "
                "those three products. dk and dv are summed over a group's heads in C.",
     .min_inputs = 6,
     .max_inputs = 7,
     .flags = LS_OP_FEATURE,
     .infer = infer_grad,
     .kernel = ls_attention_grad_kernel,
     ATTENTION},
    {.name = "attention_mask_grad",
     .signature = "q, k, v, o, lse, dy, mask -> ds[b, h, m, n]",
     .meaning = "The ds of `attention_grad`, for a mask that is trained.",
     LS_INPUTS(7),
     .flags = LS_OP_FEATURE,
     .infer = infer_mask_grad,
     .kernel = ls_attention_grad_kernel,
     ATTENTION},
};

const ls_family ls_attention_ops = {"Attention", ops, LS_LENGTH(ops)};

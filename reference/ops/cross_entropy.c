/* Cross entropy, plain and with ignored labels and smoothing: shapes, sharding and samples. */
#include "reference/ops/cross_entropy_kernels.h"
#include "reference/ops/exponentials.h"
#include "reference/ops/family.h"

static ls_type one_per_row(ls_type x, ls_dtype dtype) {
    x.shape[--x.ndim] = 0;
    return ls_with_dtype(x, dtype);
}

/* logits, labels and perhaps lse. */
static bool expect_logits(const ls_type *inputs, int count, ls_error *error) {
    return ls_expect_rows(inputs, "the logits", error) &&
           ls_expect_type(&inputs[1], one_per_row(inputs[0], LS_I64), "the labels", error) &&
           (count == 2 || ls_expect_type(&inputs[2], ls_log_sum_exp_type(inputs[0]), "lse", error));
}

static bool infer_cross_entropy(const ls_signature *signature, ls_outputs *outputs,
                                ls_error *error) {
    const ls_type *logits = signature->inputs;
    return expect_logits(logits, signature->n_inputs, error) &&
           ls_yield(outputs, one_per_row(*logits, logits->dtype));
}

static bool infer_cross_entropy_grad(const ls_signature *signature, ls_outputs *outputs,
                                     ls_error *error) {
    const ls_type *logits = &signature->inputs[1];
    return expect_logits(logits, signature->n_inputs - 1, error) &&
           ls_expect_type(signature->inputs, one_per_row(*logits, logits->dtype), "dy", error) &&
           ls_yield(outputs, *logits);
}

static bool expect_smoothing(const ls_attrs *attrs, ls_error *error) {
    if (!(attrs->reals[0] >= 0 && attrs->reals[0] <= 1))
        return ls_fail(error, LS_INVALID, "smoothing must be from 0 to 1, not %g", attrs->reals[0]);
    return attrs->ints[LS_CLASSES] > 0 || ls_fail(error, LS_INVALID, "there must be a class");
}

static bool infer_token_loss(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    return infer_cross_entropy(signature, outputs, error) &&
           expect_smoothing(&signature->args->attrs, error);
}

static bool infer_token_loss_grad(const ls_signature *signature, ls_outputs *outputs,
                                  ls_error *error) {
    return infer_cross_entropy_grad(signature, outputs, error) &&
           expect_smoothing(&signature->args->attrs, error);
}

static void label_cross_entropy(const ls_signature *signature, const ls_outputs *types LS_UNUSED,
                                ls_labels *inputs, ls_labels *outputs) {
    int ndim = signature->inputs[0].ndim;
    for (int i = 0; i < signature->n_inputs; i++)
        ls_label_leading(&inputs[i], i == 0 ? ndim : ndim - 1);
    ls_label_leading(outputs, ndim - 1);
}

static void locate_cross_entropy(ls_op *op) {
    const ls_value *logits = op->inputs[0];
    if (logits->type.ndim > 0) /* else `infer` is about to refuse it */
        op->args.attrs.ints[LS_FIRST_CLASS] = logits->region.origin[logits->type.ndim - 1];
}

/* With the vocabulary split, a row's log-sum-exp is the log-sum-exp of the shards' own. */
static void contract_cross_entropy(ls_builder *builder, ls_op *op, const ls_args *group) {
    ls_value *logits = op->inputs[0];
    if (op->n_inputs == 3)
        return;
    ls_type shards = ls_log_sum_exp_type(logits->type);
    shards.shape[shards.ndim - 1] = group->attrs.ints[LS_COLLECTIVE_SIZE];
    ls_value *lse = LS_EMIT(builder, "logsumexp", NULL, logits);
    lse = LS_EMIT(builder, "all_gather", group, lse);
    lse = LS_EMIT(builder, "transpose", (&(ls_args){.attrs.ints = {0, shards.ndim}}), lse);
    lse = LS_EMIT(builder, "logsumexp", NULL, ls_emit_reshape(builder, lse, &shards));
    ls_value **inputs = ls_builder_alloc(builder, 3, sizeof(ls_value *));
    if (!inputs || !ls_builder_ok(builder))
        return;
    inputs[0] = logits;
    inputs[1] = op->inputs[1];
    inputs[2] = lse;
    op->inputs = inputs;
    op->n_inputs = 3;
}

LS_GRADIENT_RULE(cross_entropy_gradient) {
    if (input != 0)
        return NULL;
    ls_value *inputs[] = {dy, op->inputs[0], op->inputs[1], op->inputs[op->n_inputs - 1]};
    ls_args args = {op->args.attrs};
    const char *name = ls_builder_text(builder, "%s_grad", op->def->name);
    return ls_emit_op(builder, name, inputs, op->n_inputs + 1, &args)->outputs[0];
}

static void sample_cross_entropy(ls_sampler *sampler) {
    int count = sampler->def->min_inputs, skipped = 3 - count; /* dy, for the forward op */
    ls_type x;
    for (int i = 0; ls_sample_rows(sampler, i, &x); i++) {
        double n = (double)ls_row_length(&x);
        ls_sample_input inputs[] = {
            {one_per_row(x, x.dtype)},
            {x},
            {one_per_row(x, LS_I64), LS_DRAW_WHOLE, 0, fmax(n - 1, 0)},
            {ls_log_sum_exp_type(x), LS_DRAW_BETWEEN, 3, 9},
        };
        ls_args args = {0};
        if (ls_is_token_loss(sampler->def)) { /* ignores a class, or the number before the first */
            args.attrs = (ls_attrs){{0, i % 2 - 1, (int64_t)fmax(n, 1)}, {i % 3 == 1 ? 0 : 0.1}};
            inputs[2].low = (double)args.attrs.ints[LS_IGNORE_INDEX];
            inputs[2].high = fmin(inputs[2].high, i % 2 ? n : 3);
        }
        ls_offer(sampler, &args, inputs + skipped, count);
        /* The middle one of three shards. */
        inputs[2].high = 3 * n;
        args.attrs.ints[LS_FIRST_CLASS] = (int64_t)n;
        args.attrs.ints[LS_CLASSES] *= 3;
        ls_offer(sampler, &args, inputs + skipped, count + 1);
    }
}

static const ls_op_def ops[] = {
    {.name = "cross_entropy",
     .signature = "logits[.., n], labels[..] [, lse[.., 1]] -> y[..]",
     .meaning =
         "For each row, `y = lse - logits[label - first]`, or +0 where `label - first` is "
         "outside `[0, n)`. labels is i64. lse has dtype C; without that input it is the "
         "row's own `logsumexp`. That must not be rounded by itself, since the bound does not grow "
         "with an offset that the row shares: take `(max - logit) + log(sum(exp(logits - max)))`.",
     .ints = {"first"},
     .min_inputs = 2,
     .max_inputs = 3,
     .flags = LS_OP_PUBLIC,
     .amp = LS_AMP_BLACK_AT_O1,
     .wide_inputs = 1 << 2,
     .infer = infer_cross_entropy,
     .gradient = cross_entropy_gradient,
     .label = label_cross_entropy,
     .locate = locate_cross_entropy,
     .contract = contract_cross_entropy,
     .kernel = ls_cross_entropy_kernel,
     .sample = sample_cross_entropy},
    {.name = "cross_entropy_grad",
     .signature = "dy[..], logits[.., n], labels[..] [, lse[.., 1]] -> dx[.., n]",
     .meaning = "`dx[j] = dy * (exp(logits[j] - lse) - (j == label - first))`, with the inputs of "
                "`cross_entropy`. A row whose label is outside the shard still has the first term.",
     .ints = {"first"},
     .min_inputs = 3,
     .max_inputs = 4,
     .wide_inputs = 1 << 3,
     .infer = infer_cross_entropy_grad,
     .kernel = ls_cross_entropy_grad_kernel,
     .sample = sample_cross_entropy},
    {.name = "token_cross_entropy",
     .signature = "logits[.., n], labels[..] [, lse[.., 1]] -> y[..]",
     .meaning = "+0 where the label is `ignore_index`, whatever the row holds. Elsewhere, "
                "`1 - smoothing` times `cross_entropy`, plus, if smoothing is not 0, "
                "`smoothing / classes * sum(lse - logits)`. `classes` counts those of all shards.",
     .ints = {"first", "ignore_index", "classes"},
     .reals = {"smoothing"},
     .min_inputs = 2,
     .max_inputs = 3,
     .flags = LS_OP_PUBLIC | LS_OP_FEATURE,
     .amp = LS_AMP_BLACK_AT_O1,
     .wide_inputs = 1 << 2,
     .infer = infer_token_loss,
     .gradient = cross_entropy_gradient,
     .label = label_cross_entropy,
     .locate = locate_cross_entropy,
     .contract = contract_cross_entropy,
     .kernel = ls_cross_entropy_kernel,
     .sample = sample_cross_entropy},
    {.name = "token_cross_entropy_grad",
     .signature = "dy[..], logits[.., n], labels[..] [, lse[.., 1]] -> dx[.., n]",
     .meaning = "+0 where the label is `ignore_index`, whatever dy and the row hold. Elsewhere, "
                "`dx[j] = dy * (exp(logits[j] - lse) - (1 - smoothing) * (j == label - first) - "
                "smoothing / classes)`.",
     .ints = {"first", "ignore_index", "classes"},
     .reals = {"smoothing"},
     .min_inputs = 3,
     .max_inputs = 4,
     .flags = LS_OP_FEATURE,
     .wide_inputs = 1 << 3,
     .infer = infer_token_loss_grad,
     .kernel = ls_cross_entropy_grad_kernel,
     .sample = sample_cross_entropy},
};

const ls_family ls_cross_entropy_ops = {"Cross entropy", ops, LS_LENGTH(ops)};

/* Cross entropy of logits, whose classes may be split between ranks. Adding a constant to a row
 * changes neither its loss nor its gradient, so the bounds count each logit only by its distance
 * from the row's maximum, or from a given log-sum-exp. */
#include "reference/number/functions.h"
#include "reference/ops/family.h"

#include "reference/ops/exponentials.h"

enum { FIRST };

/* Loads a row of logits, the input before `labels`, and sets e = exp(x - shift). */
static ls_exponentials load_logits(const ls_kernel *kernel, int labels, int64_t index, double *x,
                                   double *e) {
    int64_t n = ls_row_length(&kernel->inputs[labels - 1].type);
    ls_load(kernel, labels - 1, index * n, n, x);
    if (kernel->n_inputs == labels + 1)
        return ls_exponentiate(e, x, n, ls_finite_shift(x, n));
    double given = ls_load_one(kernel, labels + 1, index);
    ls_exponentiate(e, x, n, given);
    return (ls_exponentials){given, 1, 0};
}

static double loss_slack(const ls_kernel *kernel, const ls_exponentials *row, int64_t n,
                         double logit) {
    const double terms = fabs(row->shift - logit) + fabs(row->log_sum);
    const double of_sum = kernel->n_inputs == 2 ? ls_log_sum_slack(kernel, row, n) : 0;
    return ls_unless_overflow(kernel, ls_roundings(kernel, 2) * terms + of_sum, terms);
}

/* y = (max - x[label]) + log(sum(exp(x - max))) */
static void cross_entropy_row(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    int64_t n = ls_row_length(&kernel->inputs[0].type);
    int64_t label = ls_load_index(kernel, 1, index, kernel->attrs->ints[FIRST], n);
    double *x = task->scratch, y = 0, slack = 0;
    if (label >= 0) {
        ls_exponentials row = load_logits(kernel, 1, index, x, x + n);
        y = (row.shift - x[label]) + row.log_sum;
        slack = loss_slack(kernel, &row, n, x[label]);
    }
    ls_store(task, 0, index, 1, &y, &slack);
}

/* Replaces each logit x by the slack of its gradient. An error in the sum scales every p alike. */
static void bound_gradient(const ls_kernel *kernel, const ls_exponentials *row, int64_t label,
                           double dy, const double *p, double *x) {
    const int64_t n = ls_row_length(&kernel->inputs[1].type);
    const double moved = kernel->n_inputs == 3 ? ls_log_sum_slack(kernel, row, n) : 0;
    const double error = moved * (1 + moved) + kernel->function_error;
    const double unit = ls_roundings(kernel, 2), tiny = kernel->underflow * kernel->liberties.ulps;
    const bool is_infinite = isinf(row->shift + row->log_sum);
    for (int64_t i = 0; i < n; i++) {
        double own = p[i] > 0 ? p[i] * (error + unit * fabs(x[i] - row->shift - row->log_sum)) : 0;
        const double reach = ls_reach(dy) * (p[i] + own + 1);
        own += unit * (p[i] + (i == label)) + tiny;
        x[i] = is_infinite ? ls_may_overflow(0) : ls_product_slack(kernel, fabs(dy) * own, reach);
    }
}

/* Sets p to exp(log_softmax(x)), with the row's sum, its logarithm and the result of log_softmax
 * each rounded to the tensor's dtype. Equal rows round alike, so their errors add up, as a device's
 * do. */
static void round_log_softmax(const ls_kernel *kernel, const ls_exponentials *row, const double *x,
                              double *p, int64_t n) {
    const ls_dtype dtype = kernel->outputs[0].type.dtype;
    double log_sum = ls_round_at_random(kernel, dtype, row->sum);
    ls_log(&log_sum, &log_sum, 1);
    log_sum = ls_round_at_random(kernel, dtype, log_sum);
    for (int64_t i = 0; i < n; i++)
        p[i] = ls_round_at_random(kernel, dtype, x[i] - row->shift - log_sum);
    ls_exp(p, p, n);
}

/* dx = dy * (softmax(x) - onehot(label)) */
static void cross_entropy_grad_row(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    int64_t n = ls_row_length(&kernel->inputs[1].type);
    int64_t label = ls_load_index(kernel, 2, index, kernel->attrs->ints[FIRST], n);
    double *x = task->scratch, *p = x + n, *dx = p + n, *slack = x;
    double dy = ls_load_one(kernel, 0, index);
    ls_exponentials row = load_logits(kernel, 2, index, x, p);
    double scale = 1 / row.sum;
    if (kernel->mode == LS_PERTURBED && kernel->rounds_log_softmax &&
        ls_is_half(kernel->outputs[0].type.dtype)) {
        round_log_softmax(kernel, &row, x, p, n);
        scale = 1;
    }
    for (int64_t i = 0; i < n; i++) {
        p[i] *= scale;
        dx[i] = dy * (p[i] - (i == label));
    }
    if (kernel->wants_slack)
        bound_gradient(kernel, &row, label, dy, p, x);
    ls_store(task, 0, index * n, n, dx, slack);
}

static bool cross_entropy_kernel(ls_kernel *kernel, ls_error *error) {
    return ls_run_rows(kernel, 0, cross_entropy_row, error);
}

static bool cross_entropy_grad_kernel(ls_kernel *kernel, ls_error *error) {
    return ls_run_rows(kernel, 1, cross_entropy_grad_row, error);
}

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
        op->args.attrs.ints[FIRST] = logits->region.origin[logits->type.ndim - 1];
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
    return ls_emit_op(builder, "cross_entropy_grad", inputs, op->n_inputs + 1, &args)->outputs[0];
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
        ls_offer(sampler, NULL, inputs + skipped, count);
        /* The middle one of three shards. */
        inputs[2].high = 3 * n;
        ls_offer(sampler, &(ls_args){.attrs.ints = {(int64_t)n}}, inputs + skipped, count + 1);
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
     .kernel = cross_entropy_kernel,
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
     .kernel = cross_entropy_grad_kernel,
     .sample = sample_cross_entropy},
};

const ls_family ls_cross_entropy_ops = {"Cross entropy", ops, LS_LENGTH(ops)};

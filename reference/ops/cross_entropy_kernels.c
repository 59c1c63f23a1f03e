/* Cross entropy of logits, whose classes may be split between ranks. Adding a constant to a row
 * changes neither its loss nor its gradient, so the bounds count each logit only by its distance
 * from the row's maximum, or from a given log-sum-exp. */
#include "reference/ops/cross_entropy_kernels.h"

#include "reference/number/functions.h"
#include "reference/ops/exponentials.h"
#include "reference/ops/rules.h"
#include "reference/ops/terms.h"

/* The distribution that a row is held to. */
typedef struct {
    bool ignored;
    int64_t label;    /* within the shard, or -1 */
    double own, each; /* the label's share, and that which every class has besides */
    int roundings;    /* that weighing by those adds */
} target;

static target target_of(const ls_kernel *kernel, int labels, int64_t index) {
    const ls_attrs *attrs = kernel->attrs;
    const int64_t n = ls_row_length(&kernel->inputs[labels - 1].type);
    const int64_t label = ls_load_index(kernel, labels, index, attrs->ints[LS_FIRST_CLASS], n);
    if (!ls_is_token_loss(kernel->def))
        return (target){false, label, 1};
    const double smoothing = attrs->reals[0];
    return (target){ls_load_integer(kernel, labels, index) == attrs->ints[LS_IGNORE_INDEX], label,
                    1 - smoothing, smoothing / (double)attrs->ints[LS_CLASSES],
                    smoothing > 0 ? 4 : 0};
}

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
                         double logit, int roundings) {
    const double terms = fabs(row->shift - logit) + fabs(row->log_sum);
    const double of_sum = kernel->n_inputs == 2 ? ls_log_sum_slack(kernel, row, n) : 0;
    return ls_unless_overflow(kernel, ls_roundings(kernel, 2 + roundings) * terms + of_sum, terms);
}

/* Adds `each` times the sum of every class's loss. Overwrites x. */
static void add_smoothing(const ls_kernel *kernel, const ls_exponentials *row, const target *wanted,
                          double *x, double *y, double *slack) {
    const int64_t n = ls_row_length(&kernel->inputs[0].type);
    for (int64_t i = 0; i < n; i++)
        x[i] = (row->shift - x[i]) + row->log_sum;
    ls_terms terms;
    ls_start_terms(kernel, &terms, n);
    ls_add_terms(kernel, &terms, x, 1, n);
    *y += wanted->each * terms.sum;
    const double of_sum = kernel->n_inputs == 2 ? ls_log_sum_slack(kernel, row, n) : 0;
    const double error = ls_sum_slack(kernel, &terms, 2 + wanted->roundings) + (double)n * of_sum;
    if (isfinite(*y))
        *slack = *slack < 0 ? LS_UNBOUNDED : *slack + wanted->each * error;
    else
        *slack = ls_may_overflow(0);
    if (*slack != LS_UNBOUNDED)
        *slack = ls_unless_overflow(kernel, *slack, terms.sizes);
}

/* y = (max - x[label]) + log(sum(exp(x - max))) */
static void cross_entropy_row(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    int64_t n = ls_row_length(&kernel->inputs[0].type);
    const target wanted = target_of(kernel, 1, index);
    double *x = task->scratch, y = 0, slack = 0;
    if (!wanted.ignored && (wanted.label >= 0 || (wanted.each > 0 && n > 0))) {
        ls_exponentials row = load_logits(kernel, 1, index, x, x + n);
        if (wanted.label >= 0) {
            y = wanted.own * ((row.shift - x[wanted.label]) + row.log_sum);
            slack = loss_slack(kernel, &row, n, x[wanted.label], wanted.roundings);
        }
        if (wanted.each > 0)
            add_smoothing(kernel, &row, &wanted, x, &y, &slack);
    }
    ls_store(task, 0, index, 1, &y, &slack);
}

/* Replaces each logit x by the slack of its gradient. An error in the sum scales every p alike. */
static void bound_gradient(const ls_kernel *kernel, const ls_exponentials *row,
                           const target *wanted, double dy, const double *p, double *x) {
    const int64_t n = ls_row_length(&kernel->inputs[1].type);
    const double moved = kernel->n_inputs == 3 ? ls_log_sum_slack(kernel, row, n) : 0;
    const double error = moved * (1 + moved) + kernel->function_error;
    const double unit = ls_roundings(kernel, 2), tiny = kernel->underflow * kernel->liberties.ulps;
    const double weighing = ls_roundings(kernel, 2 + wanted->roundings);
    const bool is_infinite = isinf(row->shift + row->log_sum);
    for (int64_t i = 0; i < n; i++) {
        double own = p[i] > 0 ? p[i] * (error + unit * fabs(x[i] - row->shift - row->log_sum)) : 0;
        const double reach = ls_reach(dy) * (p[i] + own + 1);
        own += unit * (p[i] + (i == wanted->label)) + tiny;
        const double of_target =
            wanted->each > 0 ? weighing * ((i == wanted->label) + wanted->each) : 0;
        own += wanted->each > 0 ? weighing * p[i] + of_target : 0;
        x[i] = is_infinite ? ls_may_overflow(fabs(dy) * of_target)
                           : ls_product_slack(kernel, fabs(dy) * own, reach);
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

/* dx = dy * (softmax(x) - target) */
static void cross_entropy_grad_row(ls_task *task, int64_t index) {
    const ls_kernel *kernel = task->kernel;
    int64_t n = ls_row_length(&kernel->inputs[1].type);
    const target wanted = target_of(kernel, 2, index);
    if (wanted.ignored) {
        ls_store_zeros(task, 0, index * n, n);
        return;
    }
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
        dx[i] = dy * (p[i] - wanted.own * (i == wanted.label) - wanted.each);
    }
    if (kernel->wants_slack)
        bound_gradient(kernel, &row, &wanted, dy, p, x);
    ls_store(task, 0, index * n, n, dx, slack);
}

bool ls_cross_entropy_kernel(ls_kernel *kernel, ls_error *error) {
    return ls_run_rows(kernel, 0, cross_entropy_row, error);
}

bool ls_cross_entropy_grad_kernel(ls_kernel *kernel, ls_error *error) {
    return ls_run_rows(kernel, 1, cross_entropy_grad_row, error);
}

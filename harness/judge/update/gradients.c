/* The update judge, from the raw gradients to those that the optimizer takes. */
#include "harness/judge/update/update.h"

#include <math.h>

static bool has_gradient(ls_trace_check *check, const ls_leaf *leaf) {
    return ls_step_find(&check->trace->steps[check->step],
                        ls_check_text(check, LS_TRACE_RAW_GRAD "%s", leaf->name));
}

static ls_values read_stage(ls_trace_check *check, const char *stage, const ls_leaf *leaf) {
    return ls_read_traced(check, check->step, ls_check_text(check, "%s/%s", stage, leaf->name),
                          &leaf->type);
}

/* Returns whether the run's unscaled gradient is finite. */
static bool check_unscaled(ls_updating *updating, const ls_leaf *leaf, const double *scale) {
    const ls_values raw = read_stage(updating->check, "raw_grad", leaf);
    const char *name = ls_check_text(updating->check, LS_TRACE_GRAD "%s", leaf->name);
    if (!scale) {
        ls_check_copy(updating, name, &raw, "the raw gradient, though the job has no loss scale");
        return true;
    }
    ls_expected g;
    if (!raw.x || !ls_expect(updating, name, &leaf->type, &g))
        return true;
    bool finite = true;
    for (int64_t i = 0; i < raw.count; i++) { /* the reciprocal is f32, whatever the gradient */
        g.want[i] = raw.x[i] / *scale;
        g.slack[i] = 3 * ls_unit_roundoff(LS_F32) * fabs(g.want[i]);
        finite &= isfinite(g.got.x[i]) != 0;
    }
    ls_check_expected(updating, &g, "the raw gradient divided by the loss scale");
    return finite;
}

static void check_scaler(ls_updating *updating, double scale) {
    const ls_trace_check *check = updating->check;
    const ls_scaler *scaler = &check->job->amp.scaler;
    if (scaler->kind == LS_STATIC_SCALE) {
        ls_check_scalar(updating, LS_TRACE_SCALE, scale, 0, "the fixed loss scale");
        return;
    }
    updating->good = updating->skipped ? 0 : updating->good + 1;
    updating->bad = updating->skipped ? updating->bad + 1 : 0;
    double next = scale;
    if (updating->bad == scaler->shrink_after) {
        const double floor = check->backend->policy.scale_has_no_floor ? 0 : fmin(scale, 1);
        next = fmax(scale * scaler->shrink, floor);
        updating->bad = 0;
    } else if (updating->good == scaler->grow_after) {
        next = scale * scaler->grow <= ls_largest(LS_F32) ? scale * scaler->grow : scale;
        updating->good = 0;
    }
    ls_check_scalar(updating, LS_TRACE_SCALE, next,
                    next == scale ? 0 : 3 * ls_unit_roundoff(LS_F32) * next,
                    "what the scaler's rules make of this run's overflows");
    ls_check_scalar(updating, LS_TRACE_GOOD_STEPS, updating->good, 0,
                    "the number of good steps since the last overflow or growth");
    if (ls_step_find(&check->trace->steps[0], LS_TRACE_BAD_STEPS))
        ls_check_scalar(updating, LS_TRACE_BAD_STEPS, updating->bad, 0,
                        "the number of overflows since the last good step or shrinking");
}

void ls_check_unscale(ls_updating *updating) {
    ls_trace_check *check = updating->check;
    const ls_job *job = check->job;
    const double *scale = NULL;
    if (job->amp.scaler.kind != LS_NO_SCALER && !job->forward_only) {
        scale = ls_read_traced(check, check->step - 1, LS_TRACE_SCALE, &(ls_type){0}).x;
        if (!scale)
            return;
    }
    updating->skipped = false;
    for (const ls_leaf *leaf = job->leaves; leaf < job->leaves + job->n_leaves; leaf++)
        if (has_gradient(check, leaf) && !check_unscaled(updating, leaf, scale))
            updating->skipped |= leaf->role == LS_PARAM;
    if (!scale)
        return;
    /* The flag may be a sum over ranks, so only whether it is zero counts. */
    const double *flag = ls_read_traced(check, check->step, LS_TRACE_SKIPPED, &(ls_type){0}).x;
    if (flag && (*flag != 0) != updating->skipped)
        ls_check_scalar(updating, LS_TRACE_SKIPPED, updating->skipped, 0,
                        "set exactly when a gradient has overflowed");
    check_scaler(updating, *scale);
}

typedef struct {
    double low, high;
} interval;

/* Adds to `total` the range in which a correct squared norm of g may lie. The sum may run in any
 * order in f32; each square, each tensor's sum and the total may be rounded to g's dtype. */
static void add_squared_norm(interval *total, const ls_values *g, int n_tensors) {
    const ls_dtype dtype = g->type.dtype;
    const double lost = ls_is_half(dtype) ? ls_ulp(dtype, 0) / 2 : ls_smallest_normal(dtype);
    double sum = 0, underflow = 0;
    for (int64_t i = 0; i < g->count; i++) {
        const double square = g->x[i] * g->x[i];
        sum += square;
        underflow += square < lost ? square : lost;
    }
    const double relative =
        4 * ls_unit_roundoff(dtype) +
        (double)(g->count + n_tensors + LS_MAX_RANKS) * ls_unit_roundoff(ls_compute_dtype(dtype));
    total->low += isfinite(sum) ? fmax(0, (sum - underflow) * (1 - relative)) : NAN;
    total->high += (sum + underflow) * (1 + relative);
    if (total->high > ls_largest(dtype))
        total->high = INFINITY;
}

static void check_clipped(ls_updating *updating, const ls_leaf *leaf, const ls_values *g,
                          interval squared) {
    const ls_trace_check *check = updating->check;
    const double limit = check->job->clip.limit, epsilon = check->backend->policy.clip_epsilon;
    const double u = ls_unit_roundoff(g->type.dtype), tiny = ls_ulp(g->type.dtype, 0);
    const double low = fmin(1, limit / (sqrt(squared.high) + epsilon) * (1 - 6 * u) - tiny);
    const double high = fmin(1, limit / (sqrt(squared.low) + epsilon) * (1 + 6 * u) + tiny);
    ls_expected clipped;
    const char *name = ls_check_text(updating->check, LS_TRACE_CLIPPED_GRAD "%s", leaf->name);
    if (!ls_expect(updating, name, &leaf->type, &clipped))
        return;
    const double rounding = 2 * ls_unit_roundoff(ls_compute_dtype(g->type.dtype)) * high;
    for (int64_t i = 0; i < g->count; i++) {
        clipped.want[i] = g->x[i] * ((low + high) / 2);
        clipped.slack[i] = fabs(g->x[i]) * ((high - low) / 2 + rounding);
    }
    ls_check_expected(updating, &clipped, "the gradient times min(1, limit / norm)");
}

void ls_check_clip(ls_updating *updating) {
    ls_trace_check *check = updating->check;
    const ls_job *job = check->job;
    if (job->clip.kind == LS_NO_CLIP || updating->skipped)
        return;
    ls_values *gradients = LS_NEW(&check->arena, ls_values, job->n_leaves);
    interval *norms = LS_NEW(&check->arena, interval, job->n_leaves);
    if (!gradients || !norms) {
        (void)ls_out_of_memory(check->error);
        return;
    }
    const bool global = job->clip.kind == LS_GLOBAL_NORM;
    for (int i = 0; i < job->n_leaves; i++) {
        if (job->leaves[i].role == LS_PARAM && has_gradient(check, &job->leaves[i]))
            gradients[i] = read_stage(check, "grad", &job->leaves[i]);
        if (gradients[i].x)
            add_squared_norm(&norms[global ? 0 : i], &gradients[i], job->n_leaves);
    }
    /* Frameworks differ over what a gradient that is not finite clips to. */
    for (int i = 0; i < job->n_leaves; i++)
        if (gradients[i].x && isfinite(norms[global ? 0 : i].low))
            check_clipped(updating, &job->leaves[i], &gradients[i], norms[global ? 0 : i]);
}

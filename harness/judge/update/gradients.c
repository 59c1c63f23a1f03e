/* The update judge, from the raw gradients to those that the optimizer takes: they are unscaled,
 * the scaler follows their overflows, and they are clipped. */
#include "harness/judge/update/update.h"
#include "reference/ops/chain.h"

#include <math.h>

static const char *stage_name(ls_updating *updating, const char *stage, const ls_leaf *leaf) {
    return ls_check_text(updating->check, "%s%s", stage, leaf->name);
}

static bool has_gradient(ls_updating *updating, const ls_leaf *leaf) {
    const ls_trace_check *check = updating->check;
    return ls_step_find(&check->trace->steps[check->step],
                        stage_name(updating, LS_TRACE_RAW_GRAD, leaf));
}

static bool is_finite(const ls_tensor *tensor) {
    const int64_t count = ls_elements(&tensor->type);
    bool finite = true;
    for (int64_t first = 0; finite && first < count; first += LS_RULE_TILE) {
        const int64_t length = count - first < LS_RULE_TILE ? count - first : LS_RULE_TILE;
        double x[LS_RULE_TILE];
        ls_tensor_read(tensor, first, length, x);
        for (int64_t i = 0; i < length; i++)
            finite &= isfinite(x[i]) != 0;
    }
    return finite;
}

/* The reciprocal is f32, whatever the gradient. */
static void unscaled(const void *scale, ls_rule_tile *tile) {
    const double u = ls_unit_roundoff(LS_F32);
    for (int64_t i = 0; i < tile->count; i++) {
        tile->want[i] = tile->x[0][i] / *(const double *)scale;
        tile->slack[i] = 3 * u * fabs(tile->want[i]);
    }
}

/* Returns whether the run's unscaled gradient is finite. */
static bool check_unscaled(ls_updating *updating, const ls_leaf *leaf, const double *scale) {
    const char *name = stage_name(updating, LS_TRACE_GRAD, leaf);
    ls_tensor raw, g;
    if (!ls_find_now(updating, stage_name(updating, LS_TRACE_RAW_GRAD, leaf), &leaf->type, &raw))
        return true;
    if (!scale)
        ls_check_copy(updating, name, &raw, "the raw gradient, though the job has no loss scale");
    if (!scale || !ls_find_now(updating, name, &leaf->type, &g))
        return true;
    const ls_rule rule = {"the raw gradient divided by the loss scale", unscaled, scale, {&raw}};
    ls_check_rule(updating, name, &g, &rule);
    return is_finite(&g);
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
    const ls_job *job = updating->check->job;
    const bool scaled = job->amp.scaler.kind != LS_NO_SCALER && !job->forward_only;
    ls_tensor scalar;
    if (scaled && !ls_find_before(updating, LS_TRACE_SCALE, &(ls_type){0}, &scalar))
        return;
    const double scale = scaled ? ls_tensor_get(&scalar, 0) : 1;
    updating->skipped = false;
    for (const ls_leaf *leaf = job->leaves; leaf < job->leaves + job->n_leaves; leaf++) {
        if (has_gradient(updating, leaf) && !check_unscaled(updating, leaf, scaled ? &scale : NULL))
            updating->skipped |= leaf->role == LS_PARAM;
        ls_arena_free(&updating->arena);
    }
    if (!scaled)
        return;
    /* The flag may be a sum over ranks, so only whether it is zero counts. */
    if (ls_find_now(updating, LS_TRACE_SKIPPED, &(ls_type){0}, &scalar) &&
        (ls_tensor_get(&scalar, 0) != 0) != updating->skipped)
        ls_check_scalar(updating, LS_TRACE_SKIPPED, updating->skipped, 0,
                        "set exactly when a gradient has overflowed");
    check_scaler(updating, scale);
}

typedef struct {
    double low, high;
} interval;

/* Adds to `total` the range in which a correct squared norm of g may lie. The squares are added in
 * f32 as any reduction's terms are (ops/chain.h), and then the sums of the tensors and of the
 * ranks. Each square, each tensor's sum and the total may be rounded to g's dtype. */
static void add_squared_norm(interval *total, const ls_tensor *g, int n_tensors) {
    const ls_dtype dtype = g->type.dtype;
    const int64_t count = ls_elements(&g->type);
    const double lost = ls_is_half(dtype) ? ls_ulp(dtype, 0) / 2 : ls_smallest_normal(dtype);
    long double wide_sum = 0;
    double underflow = 0;
    for (int64_t first = 0; first < count; first += LS_RULE_TILE) {
        const int64_t length = count - first < LS_RULE_TILE ? count - first : LS_RULE_TILE;
        double x[LS_RULE_TILE], part = 0;
        ls_tensor_read(g, first, length, x);
        for (int64_t i = 0; i < length; i++) {
            const double square = x[i] * x[i];
            part += square;
            underflow += square < lost ? square : lost;
        }
        wide_sum += part;
    }
    const double sum = (double)wide_sum;
    const double additions = ls_sum_depth((double)count) + 1 + n_tensors + LS_MAX_RANKS;
    const double relative =
        4 * ls_unit_roundoff(dtype) + additions * ls_unit_roundoff(ls_compute_dtype(dtype));
    total->low += isfinite(sum) ? fmax(0, (sum - underflow) * (1 - relative)) : NAN;
    total->high += (sum + underflow) * (1 + relative);
    if (total->high > ls_largest(dtype))
        total->high = INFINITY;
}

typedef struct {
    double middle, slack;
} clip_factor;

static void clipped(const void *context, ls_rule_tile *tile) {
    const clip_factor *factor = context;
    for (int64_t i = 0; i < tile->count; i++) {
        tile->want[i] = tile->x[0][i] * factor->middle;
        tile->slack[i] = fabs(tile->x[0][i]) * factor->slack;
    }
}

static void check_clipped(ls_updating *updating, const ls_leaf *leaf, const ls_tensor *g,
                          interval squared) {
    const ls_trace_check *check = updating->check;
    const double limit = check->job->clip.limit, epsilon = check->backend->policy.clip_epsilon;
    const double u = ls_unit_roundoff(g->type.dtype), tiny = ls_ulp(g->type.dtype, 0);
    const double low = fmin(1, limit / (sqrt(squared.high) + epsilon) * (1 - 6 * u) - tiny);
    const double high = fmin(1, limit / (sqrt(squared.low) + epsilon) * (1 + 6 * u) + tiny);
    const double rounding = 2 * ls_unit_roundoff(ls_compute_dtype(g->type.dtype)) * high;
    const clip_factor factor = {(low + high) / 2, (high - low) / 2 + rounding};
    const ls_rule rule = {"the gradient times min(1, limit / norm)", clipped, &factor, {g}};
    const char *name = stage_name(updating, LS_TRACE_CLIPPED_GRAD, leaf);
    ls_tensor got;
    if (ls_find_now(updating, name, &leaf->type, &got))
        ls_check_rule(updating, name, &got, &rule);
}

/* Frees the last leaf's tensors, and finds this one's gradient if it is a parameter's. */
static bool next_gradient(ls_updating *updating, const ls_leaf *leaf, ls_tensor *g) {
    ls_arena_free(&updating->arena);
    return leaf->role == LS_PARAM && has_gradient(updating, leaf) &&
           ls_find_now(updating, stage_name(updating, LS_TRACE_GRAD, leaf), &leaf->type, g);
}

void ls_check_clip(ls_updating *updating) {
    const ls_job *job = updating->check->job;
    if (job->clip.kind == LS_NO_CLIP || updating->skipped)
        return;
    const bool global = job->clip.kind == LS_GLOBAL_NORM;
    const ls_leaf *end = job->leaves + job->n_leaves;
    interval together = {0};
    ls_tensor g;
    for (const ls_leaf *leaf = job->leaves; global && leaf < end; leaf++)
        if (next_gradient(updating, leaf, &g))
            add_squared_norm(&together, &g, job->n_leaves);
    for (const ls_leaf *leaf = job->leaves; leaf < end; leaf++) {
        if (!next_gradient(updating, leaf, &g))
            continue;
        interval squared = together;
        if (!global)
            add_squared_norm(&squared, &g, job->n_leaves);
        if (isfinite(squared.low)) /* frameworks differ over what any other gradient clips to */
            check_clipped(updating, leaf, &g, squared);
    }
}

/* What lies between the backward pass and the optimizer: unscaling, clipping and their state. */
#include "reference/ops/family.h"

static bool infer_unscale(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *g = signature->inputs, *scale = g + 1, *found = g + 2;
    return ls_expect_float(g, "the gradient", error) &&
           ls_expect_wide_scalar(scale, "the scale", error) &&
           ls_expect_wide_scalar(found, "found", error) && ls_yield(outputs, *g) &&
           ls_yield(outputs, *found);
}

static void unscale_tile(ls_task *task, int64_t tile) {
    const ls_kernel *kernel = task->kernel;
    const ls_tensor *output = &kernel->outputs[0];
    int64_t first = tile * LS_TILE;
    int64_t count = ls_block_length(ls_elements(&output->type), first, LS_TILE);
    double g[LS_TILE], factor = ls_round(kernel->compute, 1 / ls_load_one(kernel, 1, 0));
    ls_load(kernel, 0, first, count, g);
    ls_scale(kernel, g, g, factor, count);
    ls_store(task, 0, first, count, g, NULL);
    ls_decode(g, ls_address(output, first), output->type.dtype, count);
    bool finite = true;
    for (int64_t i = 0; i < count; i++)
        finite &= fabs(g[i]) < INFINITY;
    if (!finite) {
#pragma omp atomic write
        *(int *)task->context = 1;
    }
}

static bool unscale_kernel(ls_kernel *kernel, ls_error *error) {
    int found = ls_load_one(kernel, 2, 0) != 0;
    if (!ls_run_tiles(kernel, unscale_tile, ls_elements(&kernel->inputs[0].type), &found, error))
        return false;
    ls_store_scalar(kernel, 1, found, NULL);
    return true;
}

static void sample_unscale(ls_sampler *sampler) {
    ls_type g;
    for (int i = 0; ls_sample_shape(sampler, i, &g); i++) {
        ls_type scalar = ls_scalar_type(i % 2 ? LS_F32 : ls_compute_dtype(g.dtype));
        LS_OFFER(sampler, NULL, {g}, {scalar, LS_DRAW_SETTING, 0.25, i % 3 ? 60000 : 1},
                 {scalar, LS_DRAW_WHOLE, i == 2, i == 2});
    }
}

static bool infer_squared_norm(const ls_signature *signature, ls_outputs *outputs,
                               ls_error *error) {
    return ls_expect_float(signature->inputs, "the gradient", error) &&
           ls_yield(outputs, ls_scalar_type(signature->inputs[0].dtype));
}

static void rounded_squares(const ls_kernel *kernel, ls_tile *tile) {
    ls_dtype dtype = kernel->outputs[0].type.dtype;
    double *squares = tile->x[0], encoded[LS_TILE];
    for (int64_t i = 0; i < tile->count; i++)
        squares[i] *= squares[i];
    ls_encode(encoded, dtype, squares, tile->count);
    ls_decode(tile->y, encoded, dtype, tile->count);
    /* A square that overflows does so in the sum as well, where the peak sees it. */
    for (int64_t i = 0; i < tile->count; i++)
        tile->y[i] = isinf(tile->y[i]) ? squares[i] : tile->y[i];
}

static bool squared_norm_kernel(ls_kernel *kernel, ls_error *error) {
    ls_terms terms;
    if (!ls_sum_of(kernel, 1, rounded_squares, &terms, error))
        return false;
    /* In f32 or f64 a fused multiply-add may leave a square unrounded. */
    double slack = ls_sum_slack(kernel, &terms, 1);
    if (kernel->mode == LS_AUDIT && kernel->liberties.flushes_subnormals)
        slack += terms.count * ls_smallest_normal(kernel->outputs[0].type.dtype);
    ls_store_scalar(kernel, 0, terms.sum, &slack);
    return true;
}

enum { LIMIT, EPSILON };

static bool infer_clip_factor(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    return ls_expect_wide_scalar(signature->inputs, "the squared norm", error) &&
           ls_yield(outputs, signature->inputs[0]);
}

static bool clip_factor_kernel(ls_kernel *kernel, ls_error *error LS_UNUSED) {
    double limit = ls_real_attr(kernel, LIMIT);
    double norm = sqrt(ls_load_one(kernel, 0, 0)) + ls_real_attr(kernel, EPSILON);
    double factor = limit / (norm <= limit ? limit : norm), error_of_norm = ls_roundings(kernel, 3);
    double slack = norm * (1 + error_of_norm) < limit ? 0 : error_of_norm * factor;
    ls_store_scalar(kernel, 0, factor, &slack);
    return true;
}

static void sample_clip_factor(ls_sampler *sampler) {
    static const double settings[][2] = {{0.05, 0}, {0.05, 1e-6}, {1, 0}, {1, 0.125}, {100, 0}};
    for (int i = 0; i < LS_LENGTH(settings) && !ls_is_half(sampler->dtype); i++)
        LS_OFFER(sampler, (&(ls_args){.attrs.reals = {settings[i][LIMIT], settings[i][EPSILON]}}),
                 {ls_scalar_type(sampler->dtype), LS_DRAW_POSITIVE});
}

static bool infer_schedule(const ls_signature *signature, ls_outputs *outputs, ls_error *error) {
    const ls_type *rates = signature->inputs, *count = rates + 1, *skip = rates + 2;
    if (rates->dtype != ls_compute_dtype(rates->dtype) || rates->ndim != 1 || rates->shape[0] == 0)
        return ls_fail(error, LS_INVALID, "the rates must be a list of f32 or f64, not %s",
                       ls_type_text(rates).text);
    return ls_expect_type(count, ls_scalar_type(LS_I64), "the count", error) &&
           ls_expect_type(skip, ls_scalar_type(LS_F32), "skip", error) &&
           ls_yield(outputs, ls_scalar_type(rates->dtype)) && ls_yield(outputs, *count);
}

/* Wraps, as a device's integers do. */
static int64_t successor(int64_t count) {
    return (int64_t)((uint64_t)count + 1);
}

static bool schedule_kernel(ls_kernel *kernel, ls_error *error LS_UNUSED) {
    int64_t count = ls_load_integer(kernel, 1, 0), last = kernel->inputs[0].type.shape[0] - 1;
    int64_t index = count < last ? count : last;
    ls_store_scalar(kernel, 0, ls_load_one(kernel, 0, index < 0 ? 0 : index), NULL);
    ls_store_integer(kernel, 1, ls_load_one(kernel, 2, 0) != 0 ? count : successor(count));
    return true;
}

static void sample_schedule(ls_sampler *sampler) {
    const int64_t n = ls_length_or(sampler, 0, 5);
    for (int i = 0; i < 8 && !ls_is_half(sampler->dtype); i++)
        LS_OFFER(sampler, NULL, {LS_TYPE(sampler->dtype, i < 2 ? 1 : n), LS_DRAW_POSITIVE},
                 {ls_scalar_type(LS_I64), LS_DRAW_WHOLE, i, sampler->lengths ? (double)(n + i) : i},
                 {ls_scalar_type(LS_F32), LS_DRAW_WHOLE, i % 2, i % 2});
}

enum { GROW_AFTER, SHRINK_AFTER };
enum { GROW, SHRINK, FLOOR };

static bool infer_update_scale(const ls_signature *signature, ls_outputs *outputs,
                               ls_error *error) {
    const ls_type *inputs = signature->inputs;
    ls_type real = ls_scalar_type(LS_F32), count = ls_scalar_type(LS_I64);
    return ls_expect_type(&inputs[0], real, "the scale", error) &&
           ls_expect_type(&inputs[1], count, "good", error) &&
           ls_expect_type(&inputs[2], count, "bad", error) &&
           ls_expect_type(&inputs[3], real, "found", error) && ls_yield(outputs, real) &&
           ls_yield(outputs, count) && ls_yield(outputs, count);
}

static bool update_scale_kernel(ls_kernel *kernel, ls_error *error LS_UNUSED) {
    double scale = ls_load_one(kernel, 0, 0);
    bool found = ls_load_one(kernel, 3, 0) != 0;
    int64_t good = found ? 0 : successor(ls_load_integer(kernel, 1, 0));
    int64_t bad = found ? successor(ls_load_integer(kernel, 2, 0)) : 0;
    if (found && bad >= kernel->attrs->ints[SHRINK_AFTER]) {
        double shrunk = ls_round(LS_F32, scale * ls_real_attr(kernel, SHRINK));
        scale = fmax(shrunk, fmin(scale, ls_real_attr(kernel, FLOOR)));
        bad = 0;
    } else if (!found && good >= kernel->attrs->ints[GROW_AFTER]) {
        double grown = ls_round(LS_F32, scale * ls_real_attr(kernel, GROW));
        scale = isinf(grown) ? scale : grown;
        good = 0;
    }
    float stored = (float)scale; /* by its bits: a large scale is not a near overflow */
    ls_task task = {.kernel = kernel};
    ls_store_bits(&task, 0, 0, 1, &stored);
    ls_merge_tally(&kernel->tally, &task.tally);
    ls_store_integer(kernel, 1, good);
    ls_store_integer(kernel, 2, bad);
    return true;
}

static void sample_update_scale(ls_sampler *sampler) {
    /* Ordinary; about to meet the floor; under it; too large to grow. */
    static const double scales[][2] = {{100, 65536}, {1, 1.2}, {0.1, 0.9}, {2e38, 3e38}};
    ls_args args = {.attrs = {{3, 2}, {2, 0.8, 1}}};
    ls_type real = ls_scalar_type(LS_F32), count = ls_scalar_type(LS_I64);
    for (int i = 0; i < 4 * LS_LENGTH(scales) && sampler->dtype == LS_F32; i++) {
        int found = i % 2, is_due = i / 2 % 2;
        LS_OFFER(sampler, &args, {real, LS_DRAW_SETTING, scales[i / 4][0], scales[i / 4][1]},
                 {count, LS_DRAW_WHOLE, 1 + is_due, 1 + is_due},
                 {count, LS_DRAW_WHOLE, is_due, is_due}, {real, LS_DRAW_WHOLE, found, found});
    }
}

#define UPDATE(op, count) .name = #op, LS_INPUTS(count), .infer = infer_##op, .kernel = op##_kernel

static const ls_op_def ops[] = {
    {UPDATE(unscale, 3), .signature = "g, scale, found -> unscaled, next_found",
     .meaning = "`unscaled = g * r`, where r is `1 / scale` rounded to C; the product is rounded "
                "to C and then to T. next_found is 1 if found is not 0 or any element of unscaled "
                "is not finite, else 0. scale and found are scalars of f32 or f64, whatever T; "
                "next_found has found's dtype.",
     .flags = LS_OP_EXACT, .sample = sample_unscale},
    {UPDATE(squared_norm, 1), .signature = "g -> y",
     .meaning = "The scalar `sum(g^2)`. Each square is rounded to T; they are summed in C, and "
                "the sum is rounded to T.",
     .sample = ls_sample_alike},
    {UPDATE(clip_factor, 1), .signature = "squared -> factor",
     .meaning = "With `n = sqrt(squared) + epsilon`, `factor = limit / max(n, limit)`. NaN gives "
                "NaN. Both are scalars of f32, or of f64.",
     .reals = {"limit", "epsilon"}, .sample = sample_clip_factor},
    {UPDATE(schedule, 3), .signature = "rates[n], count, skip -> lr, next_count",
     .meaning = "`lr = rates[min(count, n - 1)]`, a scalar of f32 or f64 as rates is. next_count "
                "is count if skip is not 0, else `count + 1`. count is an i64 scalar, never "
                "negative, and skip an f32 scalar.",
     .flags = LS_OP_EXACT, .sample = sample_schedule},
    {UPDATE(update_scale, 4), .signature = "scale, good, bad, found -> scale, good, bad",
     .meaning = "Scalars: scale and found are f32, good and bad i64. If found is not 0, good "
                "becomes 0 and bad rises by 1; when it reaches `shrink_after` it becomes 0, and "
                "the scale `max(scale * shrink, min(scale, floor))`. Otherwise bad becomes 0 and "
                "good rises by 1; when it reaches `grow_after` it becomes 0, and the scale "
                "`scale * grow`, unless that is infinite.",
     .ints = {"grow_after", "shrink_after"}, .reals = {"grow", "shrink", "floor"},
     .flags = LS_OP_EXACT, .sample = sample_update_scale},
};

const ls_family ls_update_ops = {"Scaling, clipping and schedules", ops, LS_LENGTH(ops)};

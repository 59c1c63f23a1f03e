/* Refusing jobs that make no sense, before any pass sees them. */
#include "reference/base/limits.h"
#include "reference/graph/job.h"
#include "reference/graph/op.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return ls_fail(error, LS_INVALID, __VA_ARGS__);                                        \
    } while (0)

static bool in_range(double x, double lowest, double beyond) {
    return x >= lowest && x < beyond;
}

static bool check_settings(const ls_optimizer *optimizer, ls_error *error) {
    REQUIRE(optimizer->n_rates > 0, "the optimizer has no learning rate");
    for (int i = 0; i < optimizer->n_rates; i++)
        REQUIRE(in_range(optimizer->rates[i], 0, INFINITY), "lr must be finite and not negative");
    REQUIRE(in_range(optimizer->beta1, 0, 1) && in_range(optimizer->beta2, 0, 1),
            "betas must be at least 0 and below 1");
    REQUIRE(in_range(optimizer->momentum, 0, INFINITY) && in_range(optimizer->eps, 0, INFINITY) &&
                in_range(optimizer->weight_decay, 0, INFINITY),
            "momentum, eps and weight_decay must be finite and not negative");
    return true;
}

static bool check_optimizer(const ls_job *job, ls_error *error) {
    REQUIRE(job->clip.kind == LS_NO_CLIP || (job->clip.limit > 0 && isfinite(job->clip.limit)),
            "the clip's limit must be above 0 and finite");
    if (job->optimizer.kind == LS_NO_OPTIMIZER)
        return true;
    for (int group = 0; group <= job->optimizer.n_groups; group++) {
        const ls_optimizer optimizer = ls_group_optimizer(job, group);
        if (!check_settings(&optimizer, error))
            return group > 0 && ls_fail_within(error, "group %d", group);
    }
    return true;
}

static bool check_amp(const ls_job *job, ls_error *error) {
    const ls_amp *amp = &job->amp;
    const ls_scaler *scaler = &amp->scaler;
    REQUIRE(amp->level == LS_NO_AMP || ls_is_half(amp->dtype), "amp.dtype must be f16 or bf16");
    REQUIRE(amp->fp8.scaling == LS_NO_FP8 || amp->level != LS_NO_AMP, "amp.fp8 needs a level");
    REQUIRE(amp->fp8.scaling != LS_DELAYED_SCALING ||
                in_range(amp->fp8.history, 1, LS_MAX_STEPS + 1),
            "amp.fp8.history must be at least 1, and not pass the limit of %d", LS_MAX_STEPS);
    for (int i = 0; i < amp->white.count; i++)
        for (int j = 0; j < amp->black.count; j++)
            REQUIRE(strcmp(amp->white.items[i], amp->black.items[j]) != 0,
                    "'%s' is in both amp.white and amp.black", amp->white.items[i]);
    REQUIRE(scaler->kind == LS_NO_SCALER ||
                in_range(scaler->init, ls_smallest_normal(LS_F32), ls_largest(LS_F32)),
            "the loss scale must be above 0 and finite in f32");
    if (scaler->kind == LS_DYNAMIC_SCALE) {
        REQUIRE(in_range(scaler->grow, 1, INFINITY), "loss_scale.grow must be at least 1");
        REQUIRE(scaler->shrink > 0 && scaler->shrink <= 1, "loss_scale.shrink must be in (0, 1]");
        REQUIRE(scaler->grow_after > 0 && scaler->shrink_after > 0,
                "loss_scale.grow_after and shrink_after must be at least 1");
    }
    return true;
}

static bool check_plan(const ls_job *job, ls_error *error) {
    const ls_parallel *parallel = &job->parallel;
    for (ls_mesh_axis axis = LS_FIRST_RANK_AXIS; axis < LS_MESH_AXES; axis++)
        REQUIRE(in_range(ls_axis_size(job, axis), 1, LS_MAX_RANKS + 1),
                "%s must be at least 1, and not pass the limit of %d ranks", ls_axes[axis].name,
                LS_MAX_RANKS);
    REQUIRE(ls_job_ranks(job) <= LS_MAX_RANKS, "parallel asks for %d, past the limit of %d ranks",
            ls_job_ranks(job), LS_MAX_RANKS);
    REQUIRE(!parallel->has_reduce_dtype || ls_is_float(parallel->reduce_dtype),
            "reduce_dtype must be a floating type");
    REQUIRE(parallel->bucket_bytes >= 0, "bucket_bytes must not be negative");
    REQUIRE(in_range(parallel->zero, 0, 4), "parallel.zero must be 1, 2 or 3");
    /* Where experts take all the ranks, one shard is still scattered and gathered, as in FSDP. */
    REQUIRE(!parallel->zero || parallel->dp > 1 || (parallel->zero >= 2 && parallel->ep > 1),
            "parallel.zero needs dp above 1");
    REQUIRE(parallel->zero < 2 || parallel->sync == LS_SYNC_PLACEMENT,
            "parallel.zero = %d reduces each gradient to its owner, so it takes no other sync",
            parallel->zero);
    REQUIRE(parallel->n_stages == (parallel->pp > 1 ? parallel->pp : 0),
            "pp = %d does not fit %d stages", parallel->pp, parallel->n_stages);
    REQUIRE(!parallel->sequence || parallel->tp > 1, "parallel.sequence needs tp above 1");
    REQUIRE(job->accumulate.count >= 1, "accumulate must be at least 1");
    REQUIRE(job->accumulate.count <= LS_MAX_MICRO_BATCHES,
            "accumulate passes the limit of %d micro-batches", LS_MAX_MICRO_BATCHES);
    for (int i = 0; job->accumulate.sizes && i < job->accumulate.count; i++)
        REQUIRE(in_range((double)job->accumulate.sizes[i], 1, LS_MAX_ELEMENTS),
                "micro-batch %d needs at least one row, and fewer than %" PRId64, i + 1,
                LS_MAX_ELEMENTS);
    return true;
}

static bool check_steps(const ls_job *job, ls_error *error) {
    REQUIRE(job->steps >= 1, "steps must be at least 1");
    REQUIRE(job->steps <= LS_MAX_STEPS, "steps passes the limit of %d", LS_MAX_STEPS);
    REQUIRE(in_range(job->restart_after, 0, job->steps),
            "restart_after must be below steps (%d), or nothing would follow it", job->steps);
    for (int i = 0; i < job->n_overflows; i++) {
        const ls_overflow *overflow = &job->overflows[i];
        const ls_leaf *leaf = ls_find_leaf(job, overflow->param);
        REQUIRE(job->amp.scaler.kind != LS_NO_SCALER, "overflow needs amp.loss_scale");
        REQUIRE(leaf && leaf->role == LS_PARAM, "overflow: no parameter '%s'", overflow->param);
        REQUIRE(!leaf->frozen, "overflow: '%s' is frozen, so it has no gradient", leaf->name);
        REQUIRE(in_range(overflow->step, 1, job->steps + 1), "overflow: no step %d",
                overflow->step);
        REQUIRE(in_range(overflow->rank, 0, ls_job_ranks(job)), "overflow: no rank %d",
                overflow->rank);
    }
    return true;
}

static bool check_leaf(const ls_job *job, const ls_leaf *leaf, ls_error *error) {
    const ls_source *source = &leaf->source;
    REQUIRE(ls_find_leaf(job, leaf->name) == leaf, "the name is used twice");
    REQUIRE(ls_is_float(leaf->type.dtype) || (leaf->role != LS_PARAM && !leaf->grad),
            "only floating tensors have gradients");
    REQUIRE(leaf->tp_axis >= -1 && leaf->tp_axis < leaf->type.ndim, "tp = %d is not an axis of %s",
            leaf->tp_axis, ls_type_text(&leaf->type).text);
    REQUIRE(!leaf->experts || (leaf->role == LS_PARAM && leaf->type.ndim > 0),
            "only a parameter with an axis 0 can hold experts");
    REQUIRE(!leaf->experts || leaf->tp_axis != 0,
            "axis 0 counts its experts, so tp cannot split it");
    REQUIRE(in_range(leaf->group, 0, job->optimizer.n_groups + 1), "the optimizer has no group %d",
            leaf->group);
    REQUIRE(source->kind != LS_LIST || source->values || ls_elements(&leaf->type) == 0,
            "its list of values is missing");
    REQUIRE(source->kind != LS_INTEGERS || (source->a < source->b && source->a >= -0x1p53 &&
                                            source->b <= 0x1p53 && source->b - source->a <= 0x1p32),
            "integers(lo, hi) needs lo < hi, at most 2^32 apart");
    return ls_check_type(&leaf->type, error);
}

/* Indices come from sources through layout ops alone, so their range is known in advance. */
typedef struct {
    double lowest[2], highest[2]; /* the two outermost numbers, since one may be ignored */
} range;

static const range no_numbers = {{INFINITY, INFINITY}, {-INFINITY, -INFINITY}};

static void add_number(range *all, double x) {
    if (x != all->lowest[0])
        all->lowest[1] = fmin(all->lowest[1], fmax(all->lowest[0], x));
    if (x != all->highest[0])
        all->highest[1] = fmax(all->highest[1], fmin(all->highest[0], x));
    all->lowest[0] = fmin(all->lowest[0], x);
    all->highest[0] = fmax(all->highest[0], x);
}

static void add_range(range *all, const range *more) {
    for (int i = 0; i < 2; i++) {
        if (more->lowest[i] < INFINITY)
            add_number(all, more->lowest[i]);
        if (more->highest[i] > -INFINITY)
            add_number(all, more->highest[i]);
    }
}

static range source_range(const ls_leaf *leaf) {
    const ls_source *source = &leaf->source;
    range all = no_numbers;
    if (source->kind == LS_INTEGERS) {
        for (int i = 0; i < 2 && source->a + i < source->b; i++) {
            add_number(&all, source->a + i);
            add_number(&all, source->b - 1 - i);
        }
    } else if (source->kind == LS_FILL) {
        add_number(&all, source->a);
    } else if (source->kind == LS_LIST) {
        for (int64_t i = 0; i < ls_elements(&leaf->type); i++)
            add_number(&all, source->values[i]);
    } else {
        add_number(&all, -INFINITY);
        add_number(&all, INFINITY);
    }
    return all;
}

static bool check_indices(const ls_op *op, const range *all, ls_error *error) {
    const bool lookup = ls_op_is(op, "embedding"), ignores = ls_op_is(op, "token_cross_entropy");
    if (!lookup && !ignores && !ls_op_is(op, "cross_entropy"))
        return true;
    const ls_type *table = &op->inputs[0]->type;
    const double size = (double)table->shape[lookup ? 0 : table->ndim - 1];
    const double ignored = ignores ? (double)op->args.attrs.ints[1] : NAN;
    const double lowest = all->lowest[all->lowest[0] == ignored];
    const double highest = all->highest[all->highest[0] == ignored];
    REQUIRE(lowest >= 0 && highest < size,
            "%s: the indices range from %.0f to %.0f, but must lie in [0, %.0f)", op->def->name,
            lowest, highest, size);
    return true;
}

static bool check_op(const ls_job *job, const ls_op *op, range *ranges, ls_error *error) {
    REQUIRE(op->def->flags & (LS_OP_PUBLIC | LS_OP_MARKER) && !ls_op_is(op, "share"),
            "%s cannot stand in a model", op->def->name);
    range all = no_numbers;
    if (ls_op_is(op, "feed") && strcmp(op->args.name, LS_TRACE_RNG) != 0) {
        const ls_leaf *leaf = ls_leaf_of_feed(job, op->args.name);
        REQUIRE(leaf && ls_same_type(&leaf->type, &op->outputs[0]->type),
                "'%s' is not declared with this type", op->args.name);
        if (leaf->type.dtype == LS_I64)
            all = source_range(leaf);
    }
    for (int i = 0; i < op->n_inputs; i++)
        add_range(&all, &ranges[op->inputs[i]->id]);
    for (int i = 0; i < op->n_outputs; i++)
        ranges[op->outputs[i]->id] = op->outputs[i]->type.dtype == LS_I64 ? all : no_numbers;
    return check_indices(op, &all, error);
}

static bool check_graph(const ls_job *job, ls_error *error) {
    ls_auto_arena scratch = {0};
    range *ranges = LS_NEW(&scratch, range, job->graph->n_values);
    bool ok = ranges || ls_out_of_memory(error);
    for (const ls_op *op = job->graph->first; op && ok; op = op->next)
        ok = check_op(job, op, ranges, error) || ls_fail_within(error, "%s", op->site.source);
    return ok;
}

static bool check_result(const ls_job *job, ls_error *error) {
    const ls_op *result =
        ls_program_find(job->graph, "fetch", job->forward_only ? LS_TRACE_OUT : LS_TRACE_LOSS);
    REQUIRE(result, "the model returns no tensor");
    const ls_type *type = &result->inputs[0]->type;
    REQUIRE(job->forward_only || (ls_is_float(type->dtype) && ls_elements(type) == 1),
            "the loss must be one floating number, not %s; take its mean or sum",
            ls_type_text(type).text);
    return true;
}

static bool check_options(const ls_job *job, ls_error *error) {
    for (int i = 0; i < job->n_leaves; i++)
        if (!check_leaf(job, &job->leaves[i], error))
            return ls_fail_within(error, "%s '%s'", ls_role_name(job->leaves[i].role),
                                  job->leaves[i].name);
    return ls_verify(job->graph, error) && check_result(job, error) && check_plan(job, error) &&
           check_amp(job, error) && check_optimizer(job, error) && check_steps(job, error);
}

bool ls_check_job(const ls_job *job, ls_error *error) {
    if (!check_options(job, error))
        return job->source[0] ? ls_fail_within(error, "%s", job->source) : false;
    return check_graph(job, error);
}

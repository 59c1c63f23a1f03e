#include "harness/judge/features.h"

#include "reference/base/glob.h"
#include "reference/graph/op.h"

#include <string.h>

#define UNUSED __attribute__((unused))
#define USE_OF(name) static ls_use name(const ls_run *run, const ls_feature *feature UNUSED)

static ls_use use_if(bool asked, bool exercised) {
    return !asked ? LS_NOT_ASKED : exercised ? LS_EXERCISED : LS_IDLE;
}

/* A backend that does not list its ops may have run any. */
static bool ran(const ls_run *run, const ls_feature *feature,
                bool (*counts)(const ls_counted_op *op, const ls_feature *feature)) {
    const ls_op_counts *ops = &run->trace->steps[1].op_counts;
    bool found = !ops->entries;
    for (int i = 0; !found && i < ops->count; i++)
        found = counts(&ops->entries[i], feature);
    return found;
}

static bool is_recomputed(const ls_counted_op *op, const ls_feature *feature UNUSED) {
    return op->phase == LS_RECOMPUTE;
}

static bool is_half(const ls_counted_op *op, const ls_feature *feature UNUSED) {
    return op->half;
}

static bool is_collective(const ls_counted_op *op, const ls_feature *feature) {
    return op->mesh_axis == (int)feature->axis;
}

static bool scatters_activations(const ls_counted_op *op, const ls_feature *feature) {
    return is_collective(op, feature) && strcmp(op->op, "reduce_scatter") == 0;
}

/* A forward-only job may end with its result still split, and so use ranks with no collective. */
static bool hides_collectives(const ls_run *run) {
    const ls_step *step = &run->trace->steps[1];
    const ls_piece *out = ls_step_find(step, LS_TRACE_OUT);
    if (!out)
        return step->op_counts.model_only;
    const ls_type global = ls_global_type(&out->tensor.type, out->region);
    return step->op_counts.model_only || !ls_same_shape(&global, &out->tensor.type);
}

/* Whether a rank's PREFIX NAME in one step differs from its OTHER_PREFIX NAME in another. */
static bool changes(const ls_step *step, const char *prefix, const ls_step *other_step,
                    const char *other_prefix) {
    for (const ls_piece *piece = step->pieces; piece < step->pieces + step->n_pieces; piece++) {
        const char *leaf = ls_after_prefix(piece->name, prefix);
        if (!leaf)
            continue;
        char name[LS_FIELD];
        snprintf(name, sizeof name, "%s%s", other_prefix, leaf);
        LS_EACH_PIECE(other, other_step, name)
            if (other->rank == piece->rank && ls_same_place(piece, other) &&
                ls_first_difference(&piece->tensor, &other->tensor) >= 0)
                return true;
    }
    return false;
}

static int count_updates(const ls_run *run) {
    int updates = 0;
    for (int step = 1; step <= run->job->steps; step++)
        updates += !run->verdict.steps[step].skipped;
    return run->job->optimizer.kind == LS_NO_OPTIMIZER ? 0 : updates;
}

USE_OF(recompute) {
    return use_if(run->job->recompute.asked, ran(run, feature, is_recomputed));
}

USE_OF(amp) {
    return use_if(run->job->amp.level != LS_NO_AMP, ran(run, feature, is_half));
}

USE_OF(fp8) {
    const ls_step *step = &run->trace->steps[1];
    bool traced = false;
    for (int i = 0; i < step->n_pieces && !traced; i++)
        traced = ls_after_prefix(step->pieces[i].name, LS_TRACE_FP8);
    return use_if(run->job->amp.fp8.scaling != LS_NO_FP8, traced);
}

USE_OF(parallelism) {
    return use_if(ls_axis_size(run->job, feature->axis) > 1,
                  hides_collectives(run) || ran(run, feature, is_collective));
}

USE_OF(sequence) {
    return use_if(run->job->parallel.sequence,
                  hides_collectives(run) || ran(run, feature, scatters_activations));
}

USE_OF(clip) {
    if (run->job->clip.kind == LS_NO_CLIP)
        return LS_NOT_ASKED;
    bool reached = false;
    for (int i = 1; !reached && i <= run->job->steps; i++) {
        const ls_step *step = &run->trace->steps[i];
        reached = !run->verdict.steps[i].skipped &&
                  changes(step, LS_TRACE_CLIPPED_GRAD, step, LS_TRACE_GRAD);
    }
    return use_if(true, reached);
}

USE_OF(optimizer) {
    const ls_step *first = &run->trace->steps[0], *last = &run->trace->steps[run->job->steps];
    return use_if(count_updates(run) > 0, changes(last, LS_TRACE_WEIGHT, first, LS_TRACE_WEIGHT) ||
                                              changes(last, LS_TRACE_STATE, first, LS_TRACE_STATE));
}

USE_OF(schedule) {
    const ls_optimizer *settings = &run->job->optimizer;
    int same = 0;
    while (same < settings->n_rates && settings->rates[same] == settings->rates[0])
        same++;
    return use_if(same < settings->n_rates, same < count_updates(run));
}

USE_OF(optimizer_state) {
    return use_if(ls_optimizer_state(run->job->optimizer.kind)->name, count_updates(run) > 1);
}

USE_OF(dynamic_scale) {
    const ls_step *steps = run->trace->steps;
    const bool asked = run->job->amp.scaler.kind == LS_DYNAMIC_SCALE;
    bool moved = false;
    for (int i = 1; asked && !moved && i <= run->job->steps; i++)
        moved = changes(&steps[i], LS_TRACE_SCALE, &steps[0], LS_TRACE_SCALE);
    return use_if(asked, moved);
}

USE_OF(overflow) {
    bool skipped = true;
    for (int i = 0; i < run->job->n_overflows; i++)
        skipped &= run->verdict.steps[run->job->overflows[i].step].skipped;
    return use_if(run->job->n_overflows > 0, skipped);
}

USE_OF(accumulate) {
    const ls_job *job = run->job;
    bool splits = false;
    for (const ls_leaf *leaf = job->leaves; leaf < job->leaves + job->n_leaves; leaf++)
        splits |= leaf->role == LS_INPUT && leaf->type.ndim > 0;
    return use_if(job->accumulate.count > 1, splits);
}

USE_OF(zero) {
    const int stage = run->job->parallel.zero;
    return use_if(stage > 0, stage > 1 || run->job->optimizer.kind != LS_NO_OPTIMIZER);
}

USE_OF(shards) {
    return use_if(run->job->parallel.zero > 0, run->job->parallel.dp > 1);
}

USE_OF(gradient_sync) {
    const ls_parallel *plan = &run->job->parallel;
    const bool by_buckets = plan->sync != LS_SYNC_PLACEMENT || plan->bucket_bytes > 0;
    return use_if(by_buckets || plan->has_reduce_dtype,
                  by_buckets ? plan->dp > 1 : ls_job_ranks(run->job) > 1);
}

USE_OF(amp_lists) {
    const ls_names lists[] = {run->job->amp.white, run->job->amp.black};
    bool covered = false;
    LS_EACH_OP(op, run->job->graph)
        for (const ls_names *list = lists; list < lists + LS_LENGTH(lists); list++)
            for (int i = 0; i < list->count; i++)
                covered |=
                    ls_op_is(op, list->items[i]) || ls_glob_covers(list->items[i], op->site.scope);
    return use_if(lists[0].count + lists[1].count > 0, covered);
}

USE_OF(fresh_rng) {
    const ls_recompute *settings = &run->job->recompute;
    return use_if(settings->asked && !settings->preserve_rng,
                  ls_program_find(run->job->graph, "feed", LS_TRACE_RNG));
}

USE_OF(experts) {
    const ls_job *job = run->job;
    bool splits = false;
    for (const ls_leaf *leaf = job->leaves; leaf < job->leaves + job->n_leaves; leaf++)
        splits |= leaf->experts;
    return use_if(job->parallel.ep > 1, splits);
}

#define AXIS_ROW(axis, option, kind, depth, splits_batch)                                          \
    {#option, LS_FAILS_THE_RUN, parallelism,                                                       \
     (axis) != LS_MESH_TP ? kind " parallelism, but no collective ran for it"                      \
                          : kind                                                                   \
         " parallelism, but no collective ran for it (does a parameter have `" #option "`?)",      \
     axis},

const ls_feature ls_features[] = {
    {"recompute", LS_FAILS_THE_RUN, recompute, "recompute, but no op was recomputed"},
    {"amp", LS_FAILS_THE_RUN, amp, "AMP, but no op ran in 16 bits"},
    {"fp8", LS_FAILS_THE_RUN, fp8, "FP8, but has no 16-bit linear layer to run in it"},
    LS_MESH_ROWS(AXIS_ROW) /* one for each axis of ranks */
    {"clip", LS_FAILS_THE_CASE, clip, "a clip, but no gradient reached its limit"},
    {"optimizer", LS_FAILS_THE_CASE, optimizer, "an optimizer, but no weight changed"},
    {"schedule", LS_FAILS_THE_CASE, schedule, "a schedule, but the learning rate never changed"},
    {"overflow", LS_FAILS_THE_CASE, overflow, "an overflow, but that parameter has no gradient"},
    {"accumulate", LS_FAILS_THE_CASE, accumulate, "micro-batches, but has no input to split"},
    {"sequence", LS_FAILS_THE_CASE, sequence, "sequence parallelism, but no activation was split",
     LS_MESH_TP},
    {"experts", LS_FAILS_THE_CASE, experts, "expert parallelism, but no parameter has `experts`"},
    {"zero", LS_FAILS_THE_CASE, zero, "ZeRO, but has no optimizer to split"},
    {"sync", LS_FAILS_THE_CASE, gradient_sync,
     "a way to sum gradients across ranks, but has no such ranks"},
    {"amp lists", LS_FAILS_THE_CASE, amp_lists, "AMP lists, but they name none of its ops"},
    {"preserve_rng", LS_FAILS_THE_CASE, fresh_rng, "preserve_rng = false, but has no dropout"},
    {"loss_scale", LS_FAILS_NOTHING, dynamic_scale, "a dynamic loss scale, but it never moved"},
    {"shards", LS_FAILS_NOTHING, shards, "ZeRO, but dp = 1 leaves one shard"},
    {"state", LS_FAILS_NOTHING, optimizer_state,
     "an optimizer with state, but no update used an earlier one's"},
    {NULL},
};

void ls_note_idle_features(ls_run *run) {
    for (const ls_feature *feature = ls_features; feature->name; feature++)
        if (feature->use(run, feature) == LS_IDLE)
            ls_verdict_note(&run->verdict, LS_JUDGE_UPDATE, "the job asks for %s",
                            feature->complaint);
}

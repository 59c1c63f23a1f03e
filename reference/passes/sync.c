/* The sync pass: sums the gradients of the ranks that split the batch, from local_grad/NAME to
 * raw_grad/NAME, and whatever else they traced as summands. By placement, each gradient has a
 * collective of its own. The other syncs do as the frameworks' wrappers do: they pack gradients
 * into buckets and average each. There the backward pass has started from dp times the loss, so the
 * average is again the sum. Last, the stages that hold copies of a tied parameter add theirs. */
#include "reference/base/glob.h"
#include "reference/passes/partition.h"

#include <stdlib.h>

/* The axes of ranks along which gradients are summands. */
enum { SUMMED = LS_BATCH_AXES & ~(1U << LS_MESH_MICRO) };

/* Paddle's limits. A bucket closes once it has reached its limit. */
enum { FIRST_BUCKET_BYTES = 1 << 20, BUCKET_BYTES = 25 << 20, FUSED_BYTES = 128 << 20 };

/* Gradients of one dtype that are averaged in one collective. */
typedef struct {
    ls_gradient **members;
    int count;
    int64_t bytes, limit;
} gradient_bucket;

/* Parameters in the job's order, then the parts of the inputs' gradients. */
static int by_leaf(const void *left, const void *right) {
    const ls_gradient *a = left, *b = right;
    if (a->leaf->role != b->leaf->role)
        return a->leaf->role == LS_PARAM ? -1 : 1;
    return a->leaf != b->leaf ? (a->leaf < b->leaf ? -1 : 1) : a->position - b->position;
}

static void collect_gradients(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    const ls_job *job = compilation->job;
    compilation->gradients =
        ls_builder_alloc(builder, job->n_leaves * job->accumulate.count, sizeof(ls_gradient));
    if (!compilation->gradients)
        return;
    int position = 0;
    LS_EACH_OP(op, builder->program) {
        position++;
        if (!ls_op_is(op, "fetch"))
            continue;
        const char *name = ls_after_prefix(op->args.name, LS_TRACE_LOCAL_GRAD);
        name = name ? name : ls_after_prefix(op->args.name, LS_TRACE_RAW_GRAD);
        if (name)
            compilation->gradients[compilation->n_gradients++] =
                (ls_gradient){ls_find_leaf(job, name), op->inputs[0], op, position};
        else if (op->inputs[0]->partial & SUMMED) {
            ls_emit_before(builder, op);
            op->inputs[0] = ls_emit_all_reduce(compilation, op->inputs[0], op->inputs[0]->partial);
        }
    }
    qsort(compilation->gradients, (size_t)compilation->n_gradients, sizeof(ls_gradient), by_leaf);
}

/* The executor feeds overflow/NAME as -inf at the chosen step and rank, and as 0 otherwise.
 * Subtracting +0 changes no bit. */
static void plant_overflow(ls_compilation *compilation, ls_gradient *gradient) {
    const ls_job *job = compilation->job;
    ls_builder *builder = &compilation->builder;
    bool chosen = false;
    for (int i = 0; i < job->n_overflows; i++)
        chosen |= ls_find_leaf(job, job->overflows[i].param) == gradient->leaf;
    if (!chosen)
        return;
    ls_emit_before(builder, gradient->fetch);
    ls_value *g = gradient->value;
    const char *name = ls_builder_text(builder, "overflow/%s", gradient->leaf->name);
    ls_value *spike = ls_emit_feed(builder, name, &(ls_type){g->type.dtype, 1, {1}});
    spike = ls_emit_pad(builder, spike, 0, 0, ls_elements(&g->type));
    spike = ls_emit_reshape(builder, spike, &g->type);
    gradient->value = ls_placed_like(LS_EMIT(builder, "sub", NULL, g, spike), g);
    gradient->fetch->inputs[0] = gradient->value;
}

static void sum_by_placement(ls_compilation *compilation, ls_gradient *gradient) {
    const int zero = compilation->job->parallel.zero;
    ls_value *g = gradient->value;
    ls_emit_at_end(compilation, LS_BACKWARD, gradient->fetch);
    if (zero == 3) /* at once, so that the whole gradients are never all alive */
        compilation->builder.before = gradient->fetch->next;
    if (zero >= 2 && g->type.ndim > 0) {
        const ls_partition rows = ls_partition_of(compilation, LS_MESH_DP, g->type.shape[0]);
        g = ls_emit_reduce_scatter(compilation, g, 0, &rows);
    }
    gradient->value = ls_emit_all_reduce(compilation, g, g->partial);
}

/* Whatever came before, the copies end with the same bits. */
static void sum_tied_copies(ls_compilation *compilation, ls_gradient *gradient) {
    const unsigned holders = ls_holders(compilation, gradient->leaf);
    const unsigned earlier = holders & ((1U << compilation->index[LS_MESH_PP]) - 1);
    const ls_args group = {.attrs.ints = {[LS_COLLECTIVE_AXIS] = LS_MESH_PP,
                                          [LS_COLLECTIVE_SIZE] = __builtin_popcount(holders),
                                          [LS_COLLECTIVE_INDEX] = __builtin_popcount(earlier),
                                          [LS_COLLECTIVE_AMONG] = holders}};
    ls_value *g = gradient->value;
    if (__builtin_popcount(holders) > 1)
        gradient->value =
            ls_placed_like(LS_EMIT(&compilation->builder, "all_reduce", &group, g), g);
}

/* Multiplies by 1 / dp before it sums, as Paddle and PyTorch do. */
static void average_bucket(ls_compilation *compilation, const gradient_bucket *bucket) {
    ls_builder *builder = &compilation->builder;
    ls_value **rows = ls_builder_alloc(builder, bucket->count, sizeof(ls_value *));
    if (!rows)
        return;
    for (int i = 0; i < bucket->count; i++) {
        ls_value *g = bucket->members[i]->value;
        rows[i] =
            ls_emit_reshape(builder, g, &(ls_type){g->type.dtype, 1, {ls_elements(&g->type)}});
    }
    ls_value *flat = ls_emit_op(builder, "concat", rows, bucket->count, NULL)->outputs[0];
    flat = ls_emit_times(builder, flat, 1.0 / compilation->size[LS_MESH_DP]);
    flat = ls_emit_all_reduce(compilation, flat, 1U << LS_MESH_DP);
    int64_t start = 0;
    for (int i = 0; i < bucket->count; i++) {
        const ls_value *local = bucket->members[i]->value;
        const int64_t end = start + ls_elements(&local->type);
        ls_value *g = ls_emit_slice(builder, flat, 0, start, end);
        g = LS_EMIT(builder, "reshape", &(ls_args){.result = local->type}, g);
        bucket->members[i]->value = ls_placed_like(g, local);
        g->partial &= ~(1U << LS_MESH_DP);
        start = end;
    }
}

/* The order in which a collective adds an element may depend on its place in the buffer. So where
 * tensor-parallel ranks hold parts of unequal size, the parts go into buckets of their own: else
 * the gradients that those ranks share would lie in different places, and their copies would drift.
 */
static bool has_unequal_parts(const ls_compilation *compilation) {
    for (int i = 0; i < compilation->n_params; i++) {
        const ls_leaf *leaf = compilation->gradients[i].leaf;
        if (leaf->tp_axis >= 0 && leaf->type.shape[leaf->tp_axis] % compilation->size[LS_MESH_TP])
            return true;
    }
    return false;
}

/* DataParallel keeps one bucket open for each dtype; the manual all-reduce starts a new one when
 * the dtype changes. Takes the gradients that go `apart`, or the others, and returns the new number
 * of buckets. */
static int fill_buckets(ls_compilation *compilation, bool apart, gradient_bucket *buckets,
                        int count) {
    const ls_parallel *parallel = &compilation->job->parallel;
    const bool manual = parallel->sync == LS_SYNC_MANUAL, unequal = has_unequal_parts(compilation);
    gradient_bucket *open[LS_DTYPES] = {0};
    for (int i = 0; i < compilation->n_params; i++) {
        ls_gradient *gradient = &compilation->gradients[i];
        if ((unequal && gradient->leaf->tp_axis >= 0) != apart)
            continue;
        gradient_bucket **into = &open[gradient->value->type.dtype];
        if (!*into || (*into)->bytes >= (*into)->limit ||
            (manual && *into != &buckets[count - 1])) {
            const int64_t usual = manual ? FUSED_BYTES : *into ? BUCKET_BYTES : FIRST_BUCKET_BYTES;
            *into = &buckets[count++];
            (*into)->limit = parallel->bucket_bytes ? parallel->bucket_bytes : usual;
            (*into)->members =
                ls_builder_alloc(&compilation->builder, compilation->n_params - i, sizeof(void *));
            if (!(*into)->members)
                return 0;
        }
        (*into)->members[(*into)->count++] = gradient;
        (*into)->bytes += (int64_t)ls_bytes(&gradient->value->type);
    }
    return count;
}

static void average_in_buckets(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    gradient_bucket *buckets = ls_builder_alloc(builder, compilation->n_params, sizeof *buckets);
    int count = 0;
    for (int apart = 0; apart < 2 && ls_builder_ok(builder); apart++)
        count = fill_buckets(compilation, apart, buckets, count);
    if (compilation->job->parallel.sync == LS_SYNC_MANUAL) {
        ls_emit_at_end(compilation, LS_UPDATE, NULL);
        for (int i = 0; i < count; i++)
            average_bucket(compilation, &buckets[i]);
        return;
    }
    /* In reverse order, each as soon as it and those before it are ready. */
    ls_emit_at_end(compilation, LS_BACKWARD, NULL);
    int ready = 0;
    for (int i = count - 1; i >= 0; i--) {
        for (int member = 0; member < buckets[i].count; member++) {
            const ls_gradient *gradient = buckets[i].members[member];
            if (gradient->position > ready) {
                ready = gradient->position;
                builder->before = gradient->fetch->next;
            }
        }
        average_bucket(compilation, &buckets[i]);
    }
}

/* Makes every sum of gradients across ranks, tensor-parallel ones too, run in reduce_dtype. */
static void apply_reduce_dtype(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    const ls_dtype dtype = compilation->job->parallel.reduce_dtype;
    LS_EACH_OP(op, builder->program) {
        const bool sums = ls_op_is(op, "all_reduce") || ls_op_is(op, "reduce_scatter");
        if (!sums || op->site.phase < LS_BACKWARD || op->inputs[0]->type.dtype == dtype)
            continue;
        ls_emit_before(builder, op);
        ls_value *x = ls_emit_cast(builder, op->inputs[0], dtype);
        /* The op becomes the cast back, so that its readers keep their input. */
        op->inputs[0] = LS_EMIT(builder, op->def->name, &op->args, x);
        op->def = ls_find_op("cast");
        op->args = (ls_args){.result.dtype = op->outputs[0]->type.dtype};
    }
}

void ls_sync_gradients(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    collect_gradients(compilation);
    for (int i = 0; i < compilation->n_gradients; i++) {
        ls_gradient *gradient = &compilation->gradients[i];
        if (gradient->leaf->role != LS_PARAM)
            continue;
        compilation->n_params++;
        gradient->value->partial &= ~gradient->value->split; /* an expert has seen all its tokens */
        compilation->update_dtype =
            ls_promote(compilation->update_dtype, gradient->value->type.dtype);
        plant_overflow(compilation, gradient);
    }

    const bool averaged = ls_averages_gradients(compilation->job);
    if (averaged)
        average_in_buckets(compilation);
    for (int i = 0; i < compilation->n_params; i++) {
        ls_gradient *gradient = &compilation->gradients[i];
        if (!averaged)
            sum_by_placement(compilation, gradient);
        ls_emit_at_end(compilation, LS_BACKWARD, gradient->fetch);
        if (averaged)
            gradient->value =
                ls_emit_all_reduce(compilation, gradient->value, gradient->value->partial);
        sum_tied_copies(compilation, gradient);
        ls_emit_fetch_as(builder, LS_TRACE_RAW_GRAD, gradient->leaf->name, gradient->value);
    }
    if (compilation->job->parallel.has_reduce_dtype)
        apply_reduce_dtype(compilation);
}

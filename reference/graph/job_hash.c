/* A job's hash. Every field that can change a run must be folded in. */
#include "reference/graph/job.h"
#include "reference/graph/op.h"
#include "reference/number/random.h"

/* Small integers and flags are exact as doubles, so one list holds them all. */
#define FOLD(hash, ...)                                                                            \
    ls_hash_bytes(hash, (const double[]){__VA_ARGS__}, sizeof((const double[]){__VA_ARGS__}))

static uint64_t fold_array(uint64_t hash, const void *items, int64_t count, size_t size) {
    hash = ls_hash_word(hash, (uint64_t)count);
    return items ? ls_hash_bytes(hash, items, (size_t)count * size) : hash;
}

static uint64_t fold_type(uint64_t hash, const ls_type *type) {
    return fold_array(FOLD(hash, type->dtype), type->shape, type->ndim, sizeof(int64_t));
}

static uint64_t fold_names(uint64_t hash, const ls_names *names) {
    for (int i = 0; i < names->count; i++)
        hash = ls_hash_text(hash, names->items[i]);
    return FOLD(hash, names->count);
}

static uint64_t fold_graph(uint64_t hash, const ls_program *graph) {
    LS_EACH_OP(op, graph) {
        hash = ls_hash_text(ls_hash_text(hash, op->def->name), op->site.scope);
        hash = ls_hash_text(hash, op->args.name ? op->args.name : "");
        hash = ls_hash_bytes(hash, &op->args.attrs, sizeof op->args.attrs);
        hash = FOLD(hash, op->site.phase, op->site.custom, op->n_inputs);
        for (int i = 0; i < op->n_inputs; i++)
            hash = FOLD(hash, op->inputs[i]->id);
        for (int i = 0; i < op->n_outputs; i++)
            hash = fold_type(FOLD(hash, op->outputs[i]->id), &op->outputs[i]->type);
    }
    return hash;
}

static uint64_t fold_leaf(uint64_t hash, const ls_leaf *leaf) {
    const ls_source *source = &leaf->source;
    hash = fold_type(ls_hash_text(hash, leaf->name), &leaf->type);
    hash = FOLD(hash, leaf->role, leaf->fixed, leaf->grad, leaf->tp_axis, source->kind, source->a,
                source->b);
    return source->kind == LS_LIST
               ? fold_array(hash, source->values, ls_elements(&leaf->type), sizeof(double))
               : hash;
}

static uint64_t fold_update(uint64_t hash, const ls_job *job) {
    const ls_optimizer *optimizer = &job->optimizer;
    const ls_scaler *scaler = &job->amp.scaler;
    hash = fold_array(hash, optimizer->rates, optimizer->n_rates, sizeof(double));
    for (int i = 0; i < job->n_overflows; i++)
        hash = ls_hash_text(FOLD(hash, job->overflows[i].step, job->overflows[i].rank),
                            job->overflows[i].param);
    return FOLD(hash, optimizer->kind, optimizer->momentum, optimizer->beta1, optimizer->beta2,
                optimizer->eps, optimizer->weight_decay, job->clip.kind, job->clip.limit,
                scaler->kind, scaler->init, scaler->grow, scaler->shrink, scaler->grow_after,
                scaler->shrink_after);
}

static uint64_t fold_plan(uint64_t hash, const ls_job *job) {
    const ls_amp *amp = &job->amp;
    const ls_parallel *parallel = &job->parallel;
    hash = fold_names(fold_names(hash, &amp->white), &amp->black);
    for (int i = 0; i < job->recompute.n_regions; i++)
        hash = fold_names(hash, &job->recompute.regions[i]);
    hash = fold_array(hash, job->accumulate.sizes, job->accumulate.count, sizeof(int64_t));
    return FOLD(hash, amp->level, amp->dtype, amp->promote, amp->cast_params, amp->master_weights,
                amp->master_grad, job->recompute.asked, job->recompute.preserve_rng, parallel->dp,
                parallel->tp, parallel->sync, parallel->has_reduce_dtype, parallel->reduce_dtype,
                (double)parallel->bucket_bytes, parallel->uneven, parallel->sequence,
                parallel->zero);
}

uint64_t ls_job_hash(const ls_job *job) {
    uint64_t hash = FOLD(job->seed, job->forward_only, job->steps, job->restart_after);
    for (int i = 0; i < job->n_leaves; i++)
        hash = fold_leaf(hash, &job->leaves[i]);
    return fold_plan(fold_update(fold_graph(hash, job->graph), job), job);
}

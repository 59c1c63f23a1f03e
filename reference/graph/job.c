/* Facts about a job, and the jobs that judges derive from it. */
#include "reference/graph/job.h"

#include "reference/base/glob.h"
#include "reference/graph/op.h"

#include <string.h>

#define ONE_RANK(axis, option, ...) .option = 1,

ls_job ls_default_job(void) {
    return (ls_job){.source = "",
                    .steps = 1,
                    .recompute.preserve_rng = true,
                    .parallel = {LS_MESH_ROWS(ONE_RANK)},
                    .accumulate.count = 1};
}

const char *const ls_role_names[] = {"input", "param", "constant", NULL};
const char *const ls_optimizer_names[] = {"none", "sgd", "momentum", "adam", "adamw", NULL};
const char *const ls_sync_names[] = {"placement", "buckets", "manual", NULL};

const ls_state_slot *ls_optimizer_state(ls_optimizer_kind kind) {
    static const ls_state_slot none[] = {{NULL}}, momentum[] = {{"velocity"}, {NULL}};
    static const ls_state_slot adam[] = {
        {"m"}, {"v"}, {"beta1_power", true}, {"beta2_power", true}, {NULL}};
    return kind == LS_ADAM || kind == LS_ADAMW ? adam : kind == LS_MOMENTUM ? momentum : none;
}

ls_optimizer ls_group_optimizer(const ls_job *job, int group) {
    ls_optimizer optimizer = job->optimizer;
    if (group > 0) {
        optimizer.rates = optimizer.groups[group - 1].rates;
        optimizer.n_rates = optimizer.groups[group - 1].n_rates;
        optimizer.weight_decay = optimizer.groups[group - 1].weight_decay;
    }
    return optimizer;
}

bool ls_names_contain(const ls_names *names, const char *name) {
    for (int i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) == 0)
            return true;
    return false;
}

const ls_leaf *ls_find_leaf(const ls_job *job, const char *name) {
    if (job->leaf_places.count > 0) {
        const int place = ls_index_find(&job->leaf_places, name);
        return place < 0 ? NULL : &job->leaves[place];
    }
    for (int i = 0; i < job->n_leaves; i++)
        if (strcmp(job->leaves[i].name, name) == 0)
            return &job->leaves[i];
    return NULL;
}

const ls_leaf *ls_leaf_of_feed(const ls_job *job, const char *feed) {
    const char *slash = strchr(feed, '/');
    const ls_leaf *leaf = slash ? ls_find_leaf(job, slash + 1) : NULL;
    return leaf && ls_after_prefix(feed, ls_role_name(leaf->role)) == slash ? leaf : NULL;
}

bool ls_leaf_has_gradient(const ls_leaf *leaf) {
    return ls_is_float(leaf->type.dtype) && (leaf->role == LS_PARAM || leaf->grad) && !leaf->frozen;
}

ls_job ls_plain_job(const ls_job *job) {
    const ls_job defaults = ls_default_job();
    ls_job plain = *job;
    plain.recompute = defaults.recompute;
    plain.parallel = defaults.parallel;
    plain.accumulate = defaults.accumulate;
    plain.n_overflows = 0;
    plain.restart_after = 0;
    return plain;
}

static void widen(ls_type *type) {
    if (ls_is_float(type->dtype))
        type->dtype = LS_F64;
}

bool ls_widen_job(const ls_job *job, ls_job *wide, ls_arena *arena, ls_error *error) {
    ls_program *graph = ls_program_copy(job->graph, arena, error);
    ls_leaf *leaves = LS_NEW(arena, ls_leaf, job->n_leaves);
    if (!graph || !leaves)
        return ls_out_of_memory(error);
    LS_EACH_OP(op, graph) {
        widen(&op->args.result);
        for (int i = 0; i < op->n_outputs; i++)
            widen(&op->outputs[i]->type);
    }
    for (int i = 0; i < job->n_leaves; i++) {
        leaves[i] = job->leaves[i];
        widen(&leaves[i].type);
    }
    *wide = *job;
    wide->graph = graph;
    wide->leaves = leaves;
    wide->amp = (ls_amp){0};
    wide->parallel.has_reduce_dtype = false;
    wide->n_overflows = 0;
    return true;
}

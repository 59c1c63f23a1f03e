#include "harness/backend/adapter_features.h"

#include "reference/graph/op.h"

static bool expect(const ls_names *features, const char *name, ls_error *error) {
    return ls_names_contain(features, name) ||
           ls_fail(error, LS_UNSUPPORTED, "the adapter does not name %s among its features", name);
}

static bool check_options(const ls_job *job, const ls_names *features, ls_error *error) {
    bool frozen = false;
    for (int i = 0; i < job->n_leaves; i++)
        frozen |= job->leaves[i].frozen;
    const struct {
        const char *name;
        bool needed;
    } options[] = {
        {"frozen", frozen},
        {"groups", job->optimizer.n_groups > 0},
        {"fp8", job->amp.fp8.scaling != LS_NO_FP8},
        {"zero3", job->parallel.zero == 3},
        {"pipeline", job->parallel.pp > 1},
        {"experts", job->parallel.ep > 1},
    };
    for (int i = 0; i < LS_LENGTH(options); i++)
        if (options[i].needed && !expect(features, options[i].name, error))
            return false;
    return true;
}

/* Devices always had `expand`, and never see `detach`, but a graph could hold neither. */
static bool is_new_in_graphs(const ls_op *op) {
    return op->def->flags & LS_OP_FEATURE || ls_op_is(op, "expand") || ls_op_is(op, "detach");
}

bool ls_check_adapter_features(const ls_job *job, const ls_names *features, ls_error *error) {
    LS_EACH_OP(op, job->graph) {
        if (is_new_in_graphs(op) && !expect(features, op->def->name, error))
            return false;
        const ls_dtype dtype = op->n_outputs ? op->outputs[0]->type.dtype : LS_F32;
        if (dtype > LS_U8 && !expect(features, ls_dtype_name(dtype), error))
            return false;
    }
    return check_options(job, features, error);
}

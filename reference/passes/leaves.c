#include "reference/passes/leaves.h"

static void refuse_split(ls_splitter *splitter, const ls_leaf *leaf, const ls_type *type,
                         int axis) {
    const ls_compilation *compilation = splitter->compilation;
    const int parts = compilation->size[splitter->mesh];
    const int64_t length = axis < type->ndim ? type->shape[axis] : 0;
    const char *advice = length < parts                    ? ""
                         : splitter->mesh != LS_MESH_MICRO ? "; parallel.uneven = true allows that"
                         : compilation->job->accumulate.sizes
                             ? " of these sizes"
                             : "; a list of sizes allows uneven micro-batches";
    const char *part = ls_same_shape(type, &leaf->type) ? ""
                       : splitter->mesh == LS_MESH_EP   ? " in a part of the batch"
                                                        : " in a micro-batch";
    ls_builder_fail(&splitter->compilation->builder, LS_INVALID,
                    "%s = %d cannot split %s '%s', %s%s: axis %d does not divide into %d parts%s",
                    splitter->mesh == LS_MESH_MICRO ? "accumulate" : ls_axes[splitter->mesh].name,
                    parts, ls_role_name(leaf->role), leaf->name, ls_type_text(type).text, part,
                    axis, parts, advice);
}

/* The axis of a leaf that a mesh axis splits, or -1. */
static int axis_to_split(ls_splitter *splitter, const ls_leaf *leaf) {
    switch (splitter->mesh) {
    case LS_MESH_MICRO:
    case LS_MESH_DP:
        return leaf->role == LS_INPUT ? 0 : -1;
    case LS_MESH_EP:
        return leaf->role == LS_INPUT || leaf->experts ? 0 : -1;
    case LS_MESH_TP:
        return leaf->tp_axis;
    default:
        ls_builder_fail(&splitter->compilation->builder, LS_UNSUPPORTED,
                        "the shard pass has no rule for axis %d of the mesh", splitter->mesh);
        return -1;
    }
}

void ls_split_feed(ls_splitter *splitter, ls_op *op) {
    const ls_job *job = splitter->compilation->job;
    const ls_leaf *leaf = ls_leaf_of_feed(job, op->args.name);
    if (!leaf)
        return;
    ls_value *x = op->outputs[0];
    splitter->values[x->id].trainable = ls_leaf_has_gradient(leaf) && !job->forward_only;
    splitter->values[x->id].from_inputs = leaf->role == LS_INPUT;
    const int axis = axis_to_split(splitter, leaf);
    if (axis < 0)
        return;

    const int64_t length = axis < x->type.ndim ? x->type.shape[axis] : 0;
    const ls_partition partition = ls_partition_of(splitter->compilation, splitter->mesh, length);
    const bool may_be_uneven = splitter->mesh != LS_MESH_MICRO && job->parallel.uneven;
    const bool divides = partition.sizes ? length % partition.cells == 0
                                         : length % partition.parts == 0 || may_be_uneven;
    if (length < partition.parts || !divides) {
        refuse_split(splitter, leaf, &x->type, axis);
        return;
    }
    ls_place_split(splitter, x, axis, &partition);
    op->args.result = x->type;
}

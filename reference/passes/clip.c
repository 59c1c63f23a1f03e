/* The clip pass: from grad/NAME to clipped_grad/NAME. Norms are those of the global tensors: parts
 * are summed across ranks, and copies count once. As in Paddle, 16-bit gradients are squared and
 * summed in their own dtype, and the factor is rounded to it. */
#include "reference/passes/pass.h"

static bool summed_together(const ls_value *a, const ls_value *b) {
    return a->type.dtype == b->type.dtype && a->split == b->split;
}

/* The sum of the squared norms of gradients[0] and of those like it, over all ranks. */
static ls_value *sum_alike(ls_compilation *compilation, const ls_gradient *gradients, int count,
                           ls_dtype dtype) {
    ls_builder *builder = &compilation->builder;
    const ls_value *model = gradients[0].value;
    ls_value **norms = ls_builder_alloc(builder, count, sizeof(ls_value *));
    if (!norms)
        return &builder->placeholder;
    int n_norms = 0;
    for (int i = 0; i < count; i++) {
        const ls_args args = {.name = gradients[i].leaf->name};
        if (summed_together(gradients[i].value, model))
            norms[n_norms++] = LS_EMIT(builder, "squared_norm", &args, gradients[i].value);
    }
    ls_value *sum = norms[0];
    if (n_norms > 1) {
        for (int i = 0; i < n_norms; i++)
            norms[i] = ls_emit_reshape(builder, norms[i], &(ls_type){model->type.dtype, 1, {1}});
        ls_value *all = ls_emit_op(builder, "concat", norms, n_norms, NULL)->outputs[0];
        sum = LS_EMIT(builder, "sum", &((ls_args){.attrs.ints = {0, 1}}), all);
    }
    return ls_emit_all_reduce(compilation, ls_emit_cast(builder, sum, dtype), model->split);
}

/* The sum of the gradients' squared norms, over the ranks of this stage. */
static ls_value *sum_squares(ls_compilation *compilation, const ls_gradient *gradients, int count,
                             ls_dtype dtype) {
    ls_builder *builder = &compilation->builder;
    ls_value *total = NULL;
    for (int i = 0; i < count; i++) {
        int first_alike = 0;
        while (!summed_together(gradients[first_alike].value, gradients[i].value))
            first_alike++;
        if (first_alike < i)
            continue;
        ls_value *sum = sum_alike(compilation, gradients + i, count - i, dtype);
        total = total ? LS_EMIT(builder, "add", NULL, total, sum) : sum;
    }
    return total ? total : ls_emit_scalar(builder, dtype, 0);
}

static void clip_by(ls_compilation *compilation, ls_gradient *gradients, int count,
                    ls_value *squares) {
    ls_builder *builder = &compilation->builder;
    const ls_args limit = {
        .attrs.reals = {compilation->job->clip.limit, compilation->policy->clip_epsilon}};
    ls_value *factor = LS_EMIT(builder, "clip_factor", &limit, squares);

    for (ls_gradient *gradient = gradients; gradient < gradients + count; gradient++) {
        ls_value *g = gradient->value;
        ls_emit_at_end(compilation, LS_UPDATE, gradient->fetch);
        const ls_args args = {.name = gradient->leaf->name};
        ls_value *rounded = ls_emit_cast(builder, factor, g->type.dtype);
        gradient->value = ls_placed_like(LS_EMIT(builder, "mul", &args, g, rounded), g);
        ls_emit_fetch_as(builder, LS_TRACE_CLIPPED_GRAD, gradient->leaf->name, gradient->value);
    }
}

/* A tied parameter counts in the first stage that holds it. */
static void clip_by_global_norm(ls_compilation *compilation) {
    ls_gradient *counted =
        ls_builder_alloc(&compilation->builder, compilation->n_params, sizeof *counted);
    if (!counted || (compilation->n_params == 0 && compilation->size[LS_MESH_PP] == 1))
        return;
    int count = 0;
    for (int i = 0; i < compilation->n_params; i++)
        if (__builtin_ctz(ls_holders(compilation, compilation->gradients[i].leaf)) ==
            compilation->index[LS_MESH_PP])
            counted[count++] = compilation->gradients[i];
    ls_emit_at_end(compilation, LS_UPDATE, NULL);
    ls_value *squares = sum_squares(compilation, counted, count, compilation->update_dtype);
    clip_by(compilation, compilation->gradients, compilation->n_params,
            ls_emit_all_reduce(compilation, squares, 1U << LS_MESH_PP));
}

void ls_clip_gradients(ls_compilation *compilation) {
    const ls_clip_kind kind = compilation->job->clip.kind;
    if (kind == LS_GLOBAL_NORM)
        clip_by_global_norm(compilation);
    for (int i = 0; kind == LS_TENSOR_NORM && i < compilation->n_params; i++) {
        ls_gradient *gradient = &compilation->gradients[i];
        const ls_dtype dtype = ls_promote(LS_F32, gradient->value->type.dtype);
        ls_emit_at_end(compilation, LS_UPDATE, NULL);
        clip_by(compilation, gradient, 1, sum_squares(compilation, gradient, 1, dtype));
    }
}

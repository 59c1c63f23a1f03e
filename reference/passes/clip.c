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

static void clip_together(ls_compilation *compilation, ls_gradient *gradients, int count) {
    ls_builder *builder = &compilation->builder;
    ls_dtype dtype = LS_F32;
    for (int i = 0; i < count; i++)
        dtype = ls_promote(dtype, gradients[i].value->type.dtype);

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
    const ls_args limit = {
        .attrs.reals = {compilation->job->clip.limit, compilation->policy->clip_epsilon}};
    ls_value *factor = LS_EMIT(builder, "clip_factor", &limit, total);

    for (ls_gradient *gradient = gradients; gradient < gradients + count; gradient++) {
        ls_value *g = gradient->value;
        ls_emit_at_end(compilation, LS_UPDATE, gradient->fetch);
        const ls_args args = {.name = gradient->leaf->name};
        ls_value *rounded = ls_emit_cast(builder, factor, g->type.dtype);
        gradient->value = ls_placed_like(LS_EMIT(builder, "mul", &args, g, rounded), g);
        ls_emit_fetch_as(builder, LS_TRACE_CLIPPED_GRAD, gradient->leaf->name, gradient->value);
    }
}

void ls_clip_gradients(ls_compilation *compilation) {
    const ls_clip_kind kind = compilation->job->clip.kind;
    const int together = kind == LS_GLOBAL_NORM ? compilation->n_params : 1;
    for (int i = 0; kind != LS_NO_CLIP && i < compilation->n_params; i += together) {
        ls_emit_at_end(compilation, LS_UPDATE, NULL);
        clip_together(compilation, compilation->gradients + i, together);
    }
}

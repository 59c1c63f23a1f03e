/* The unscale pass: from raw_grad/NAME to grad/NAME. With a scaler, it also finds out whether any
 * parameter's gradient overflowed on any rank, and moves a dynamic scale on. */
#include "reference/passes/pass.h"

static void update_scale(ls_compilation *compilation, ls_value *scale) {
    ls_builder *builder = &compilation->builder;
    const ls_scaler *scaler = &compilation->job->amp.scaler;
    if (scaler->kind == LS_STATIC_SCALE) {
        ls_emit_fetch(builder, LS_TRACE_SCALE, scale);
        return;
    }
    const ls_type counter = {LS_I64};
    ls_value *good = ls_emit_feed(builder, LS_TRACE_GOOD_STEPS, &counter);
    ls_value *bad = ls_emit_feed(builder, LS_TRACE_BAD_STEPS, &counter);
    const ls_args args = {.attrs = {.ints = {scaler->grow_after, scaler->shrink_after},
                                    .reals = {scaler->grow, scaler->shrink,
                                              !compilation->policy->scale_has_no_floor}}};
    ls_value *inputs[] = {scale, good, bad, compilation->overflowed};
    const ls_op *op = ls_emit_op(builder, "update_scale", inputs, LS_LENGTH(inputs), &args);
    ls_emit_fetch(builder, LS_TRACE_SCALE, op->outputs[0]);
    ls_emit_fetch(builder, LS_TRACE_GOOD_STEPS, op->outputs[1]);
    ls_emit_fetch(builder, LS_TRACE_BAD_STEPS, op->outputs[2]);
}

void ls_unscale_gradients(ls_compilation *compilation) {
    ls_builder *builder = &compilation->builder;
    const ls_job *job = compilation->job;
    const bool scaled = job->amp.scaler.kind != LS_NO_SCALER && !job->forward_only;
    ls_emit_at_end(compilation, LS_UPDATE, NULL);
    ls_value *scale = scaled ? ls_emit_feed(builder, LS_TRACE_SCALE, &(ls_type){LS_F32}) : NULL;
    ls_value *found = scaled ? ls_emit_scalar(builder, LS_F32, 0) : NULL;

    unsigned split = 0;
    for (int i = 0; i < compilation->n_gradients; i++) {
        ls_gradient *gradient = &compilation->gradients[i];
        ls_emit_at_end(compilation, LS_UPDATE, gradient->fetch);
        if (scaled) {
            ls_value *inputs[] = {gradient->value, scale, found};
            const ls_op *op = ls_emit_op(builder, "unscale", inputs, LS_LENGTH(inputs),
                                         &(ls_args){.name = gradient->leaf->name});
            gradient->value = ls_placed_like(op->outputs[0], gradient->value);
            if (gradient->leaf->role == LS_PARAM) {
                found = op->outputs[1];
                split |= gradient->value->split;
            }
        }
        ls_emit_fetch_as(builder, LS_TRACE_GRAD, gradient->leaf->name, gradient->value);
    }
    if (!scaled)
        return;
    ls_emit_at_end(compilation, LS_UPDATE, NULL);
    /* Stages split their gradients along different axes, so each first agrees with itself. */
    found = ls_emit_all_reduce(compilation, found, split);
    compilation->overflowed = ls_emit_all_reduce(compilation, found, 1U << LS_MESH_PP);
    ls_emit_fetch(builder, LS_TRACE_SKIPPED, compilation->overflowed);
    update_scale(compilation, scale);
}

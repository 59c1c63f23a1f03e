#include "reference/ops/sample.h"

#include "reference/ops/rules.h"

static bool has_length(const ls_type *type, int64_t length) {
    for (int axis = 0; axis < type->ndim; axis++)
        if (type->shape[axis] == length)
            return true;
    return false;
}

/* Calls of a fixed shape, and those that have no use for the longest axis, were not asked for. */
static bool was_asked_for(const ls_sampler *sampler, const ls_sample *sample) {
    int64_t longest = 0;
    for (int axis = 0; sampler->lengths && axis < LS_SAMPLE_AXES; axis++)
        longest = sampler->lengths[axis] > longest ? sampler->lengths[axis] : longest;
    bool found = !sampler->lengths || has_length(&sample->outputs.types[0], longest);
    for (int i = 0; i < sample->n_inputs; i++)
        found = found || has_length(&sample->inputs[i].type, longest);
    return found;
}

void ls_offer(ls_sampler *sampler, const ls_args *args, const ls_sample_input *inputs, int count) {
    if (sampler->failed)
        return;
    ls_sample sample = {.n_inputs = count, .args = args ? *args : (ls_args){.name = NULL}};
    ls_type types[LS_MAX_SAMPLE_INPUTS];
    for (int i = 0; i < count; i++) {
        sample.inputs[i] = inputs[i];
        types[i] = inputs[i].type;
    }
    ls_signature signature = {count, types, &sample.args};
    sampler->failed = !ls_infer(sampler->def, &signature, false, &sample.outputs, sampler->error);
    if (sampler->failed || !was_asked_for(sampler, &sample))
        return;
    ls_samples *samples = sampler->samples;
    samples->items = ls_arena_grow(sampler->arena, samples->items, samples->count, sizeof sample);
    if (samples->items)
        samples->items[samples->count++] = sample;
    else
        sampler->failed = !ls_out_of_memory(sampler->error);
}

bool ls_list_samples_at(const ls_op_def *def, ls_dtype dtype, const int64_t lengths[LS_SAMPLE_AXES],
                        ls_samples *samples, ls_arena *arena, ls_error *error) {
    ls_sampler sampler = {def, dtype, samples, arena, error, lengths};
    *samples = (ls_samples){0};
    if (def->sample && ((ls_is_float(dtype) && !ls_is_fp8(dtype)) || def->flags & LS_OP_ANY_DTYPE))
        def->sample(&sampler);
    return !sampler.failed;
}

bool ls_list_samples(const ls_op_def *def, ls_dtype dtype, ls_samples *samples, ls_arena *arena,
                     ls_error *error) {
    return ls_list_samples_at(def, dtype, NULL, samples, arena, error);
}

static bool pick_shape(const ls_sampler *sampler, const ls_type *shapes, int count, int index,
                       ls_type *type) {
    if (sampler->lengths) {
        *type = LS_TYPE(sampler->dtype, sampler->lengths[0], sampler->lengths[1]);
        return index < 2; /* ops alternate their settings from one shape to the next */
    }
    if (index < count)
        *type = ls_with_dtype(shapes[index], sampler->dtype);
    return index < count;
}

bool ls_sample_shape(const ls_sampler *sampler, int index, ls_type *type) {
    static const ls_type shapes[] = {
        {.ndim = 0},
        {.ndim = 1, {0}},
        {.ndim = 1, {1}},
        {.ndim = 2, {3, 11}},
        {.ndim = 3, {2, 0, 3}},
        {.ndim = 1, {257}},
        {.ndim = 3, {5, 5, 41}},
    };
    return pick_shape(sampler, shapes, LS_LENGTH(shapes), index, type);
}

bool ls_sample_rows(const ls_sampler *sampler, int index, ls_type *type) {
    static const ls_type shapes[] = {
        {.ndim = 1, {1}},     {.ndim = 2, {0, 5}},  {.ndim = 2, {3, 0}},   {.ndim = 3, {2, 3, 7}},
        {.ndim = 2, {65, 2}}, {.ndim = 2, {5, 33}}, {.ndim = 2, {3, 129}}, {.ndim = 2, {2, 1025}},
    };
    return pick_shape(sampler, shapes, LS_LENGTH(shapes), index, type);
}

void ls_sample_alike(ls_sampler *sampler) {
    ls_type x;
    for (int i = 0; ls_sample_shape(sampler, i, &x); i++)
        ls_offer(sampler, NULL, (ls_sample_input[]){{x}, {x}}, sampler->def->min_inputs);
}

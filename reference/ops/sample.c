#include "reference/ops/sample.h"

#include "reference/number/random.h"
#include "reference/ops/kernel.h"
#include "reference/ops/rules.h"

#include <string.h>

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
    if (def->sample && (ls_is_float(dtype) || def->flags & LS_OP_ANY_DTYPE))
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

/* Uniform in [0, 1), with all the bits of a double. Draw at most once in an expression: compilers
 * evaluate its parts in different orders. */
static double next_unit(uint64_t *state) {
    *state = ls_hash_word(*state, 1);
    return (double)(*state >> 11) * 0x1p-53;
}

static int next_below(uint64_t *state, int limit) {
    return (int)(next_unit(state) * limit);
}

static double ordinary_value(const ls_sample_input *input, uint64_t *state) {
    double unit = next_unit(state);
    switch (input->domain) {
    case LS_DRAW_ANY:
        if (!ls_is_float(input->type.dtype))
            return floor(unit * 2);
        unit += next_unit(state);
        return 2 * (unit + next_unit(state) - 1.5);
    case LS_DRAW_BETWEEN:
    case LS_DRAW_SETTING:
        return input->low + unit * (input->high - input->low);
    case LS_DRAW_WHOLE:
        return input->low + floor(unit * (input->high - input->low + 1));
    default:
        return ldexp(1 + unit, next_below(state, 6) - 4);
    }
}

/* Any of the dtype's binades, subnormal ones included. */
static int any_exponent(ls_dtype dtype, uint64_t *state) {
    int lowest = ilogb(ls_ulp(dtype, 0));
    return lowest + next_below(state, ilogb(ls_largest(dtype)) - lowest + 1);
}

static double special_value(ls_dtype dtype, bool finite, uint64_t *state) {
    double normal = ls_smallest_normal(dtype), largest = ls_largest(dtype);
    const int exponent = any_exponent(dtype, state);
    double scattered = ldexp(1 + next_unit(state), exponent);
    double moderate = 128 * next_unit(state); /* where exp and its kin saturate */
    double values[] = {0,         1,        ls_ulp(dtype, 0), normal,  normal * next_unit(state),
                       scattered, moderate, sqrt(largest),    largest, scattered,
                       INFINITY,  NAN};
    double value = values[next_below(state, LS_LENGTH(values) - (finite ? 2 : 0))];
    return next_unit(state) < 0.5 ? -value : value;
}

/* A single NaN hides the rest of its row, so some seeds lace thinly, some keep to finite values,
 * and some move the whole tensor to another binade. */
static void lace(const ls_sample_input *input, double *values, int64_t count, uint64_t *state) {
    static const double densities[] = {0.002, 0.03, 0.3};
    ls_dtype dtype = input->type.dtype;
    double density = fmax(densities[next_below(state, LS_LENGTH(densities))], 0.5 / (double)count);
    bool finite = next_unit(state) < 0.5, moved = next_unit(state) < 0.25;
    int exponent = any_exponent(dtype, state);
    for (int64_t i = 0; i < count; i++) {
        if (moved)
            values[i] = ldexp(values[i], exponent);
        else if (next_unit(state) < density)
            values[i] = special_value(dtype, finite, state);
        if (input->domain == LS_DRAW_SIZE)
            values[i] = fabs(values[i]);
    }
}

static void normalise_rows(double *values, int64_t count, int64_t length) {
    for (int64_t first = 0; first < count; first += length) {
        double sum = 0;
        for (int64_t i = 0; i < length; i++)
            sum += values[first + i];
        for (int64_t i = 0; i < length; i++)
            values[first + i] /= sum;
    }
}

/* Integers of every size, most of which no double holds. */
static void draw_wide_integers(const ls_tensor *tensor, uint64_t *state) {
    for (int64_t i = 0; i < ls_elements(&tensor->type); i++) {
        int shift = next_below(state, 64);
        *state = ls_hash_word(*state, 1);
        uint64_t bits = *state & 1 ? ~(*state >> shift) : *state >> shift;
        memcpy(ls_address(tensor, i), &bits, sizeof bits);
    }
}

bool ls_draw_sample(const ls_sample *sample, uint64_t seed, bool special, ls_tensor *inputs,
                    ls_arena *arena, ls_error *error) {
    for (int index = 0; index < sample->n_inputs; index++) {
        const ls_sample_input *input = &sample->inputs[index];
        ls_dtype dtype = input->type.dtype;
        int64_t count = ls_elements(&input->type);
        uint64_t state = ls_hash_word(ls_hash_word(seed, (uint64_t)index), (uint64_t)count);
        double *values = LS_NEW(arena, double, count);
        if (!values)
            return ls_out_of_memory(error);
        if (!ls_tensor_new(&inputs[index], &input->type, arena, error))
            return false;
        for (int64_t i = 0; i < count; i++)
            values[i] = ordinary_value(input, &state);
        if (input->domain == LS_DRAW_PROBABILITIES)
            normalise_rows(values, count, ls_row_length(&input->type));
        if (special && ls_is_float(dtype) && input->domain != LS_DRAW_SETTING &&
            input->domain != LS_DRAW_WHOLE)
            lace(input, values, count, &state);
        ls_encode(inputs[index].data, dtype, values, count);
        if (dtype == LS_I64 && input->domain == LS_DRAW_ANY)
            draw_wide_integers(&inputs[index], &state);
    }
    return true;
}

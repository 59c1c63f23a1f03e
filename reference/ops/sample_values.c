/* Seeded inputs for a sample. */
#include "reference/number/random.h"
#include "reference/ops/kernel.h"
#include "reference/ops/rules.h"
#include "reference/ops/sample.h"

#include <stdlib.h>
#include <string.h>

/* A floating tensor of more than POOL elements is put together from windows into that many drawn
 * numbers, which costs no more than copying. Both are prime, so that no tile sees a period. */
enum { POOL = 16381, WINDOW = 509 };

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

static void copy_windows(const ls_tensor *tensor, const void *pool, uint64_t key) {
    const int64_t count = ls_elements(&tensor->type);
    const size_t size = ls_dtype_size(tensor->type.dtype);
#pragma omp parallel for if (count > 1 << 20)
    for (int64_t first = 0; first < count; first += WINDOW) {
        const uint64_t start = ls_hash_word(key, (uint64_t)first) % (POOL - WINDOW);
        memcpy(ls_address(tensor, first), (const char *)pool + start * size,
               (size_t)ls_block_length(count, first, WINDOW) * size);
    }
}

static void draw_integers(const ls_sample_input *input, const ls_tensor *tensor, uint64_t *state) {
    const int64_t count = ls_elements(&tensor->type);
    for (int64_t first = 0; first < count; first += LS_TILE) {
        double values[LS_TILE];
        const int64_t length = ls_block_length(count, first, LS_TILE);
        for (int64_t i = 0; i < length; i++)
            values[i] = ordinary_value(input, state);
        ls_encode(ls_address(tensor, first), tensor->type.dtype, values, length);
    }
}

/* `values` has room for POOL. */
static void draw_input(const ls_sample_input *input, const ls_tensor *tensor, bool special,
                       uint64_t state, double *values, void *pool) {
    const ls_dtype dtype = input->type.dtype;
    const int64_t whole = ls_elements(&input->type), count = whole < POOL ? whole : POOL;
    if (input->domain == LS_DRAW_WHOLE && whole > POOL) { /* ids come from the whole table */
        draw_integers(input, tensor, &state);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        values[i] = ordinary_value(input, &state);
    if (input->domain == LS_DRAW_PROBABILITIES && count == whole)
        normalise_rows(values, count, ls_row_length(&input->type));
    for (int64_t i = 0; input->domain == LS_DRAW_PROBABILITIES && count < whole && i < count; i++)
        values[i] /= (double)ls_row_length(&input->type); /* their mean is near 1 */
    if (special && ls_takes_any_value(input))
        lace(input, values, count, &state);
    const ls_tensor drawn = {LS_TYPE(dtype, count), count < whole ? pool : tensor->data};
    ls_encode(drawn.data, dtype, values, count);
    if (dtype == LS_I64 && input->domain == LS_DRAW_ANY)
        draw_wide_integers(&drawn, &state);
    if (count < whole)
        copy_windows(tensor, pool, state);
}

bool ls_draw_sample(const ls_sample *sample, uint64_t seed, bool special, ls_tensor *inputs,
                    ls_arena *arena, ls_error *error) {
    ls_auto_free double *room = malloc(sizeof *room * 2 * POOL);
    bool ok = room || ls_out_of_memory(error);
    for (int index = 0; ok && index < sample->n_inputs; index++) {
        const ls_sample_input *input = &sample->inputs[index];
        const uint64_t count = (uint64_t)ls_elements(&input->type);
        ok = ls_tensor_new(&inputs[index], &input->type, arena, error);
        if (ok)
            draw_input(input, &inputs[index], special,
                       ls_hash_word(ls_hash_word(seed, (uint64_t)index), count), room, room + POOL);
    }
    return ok;
}

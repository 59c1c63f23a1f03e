#include "harness/audit/probe.h"

#include "harness/audit/hint.h"
#include "harness/audit/observe.h"
#include "reference/number/random.h"
#include "reference/number/round.h"
#include "reference/ops/fp8.h"

#include <math.h>

enum {
    SPARE_BITS = 2, /* of an accumulator, which a tensor core may lose in aligning its terms */
    SPIKES = 4,
    LARGEST_FILLER = 7,
};

/* An operand's entries: whole numbers of either sign, times `unit`. */
typedef struct {
    double largest, unit;
    int64_t spacing; /* each line keeps one entry in so many, and has zeros between */
    double spike;    /* if not 0, each line has SPIKES odd entries in [spike, 2 * spike) */
} recipe;

static double unit_of(uint64_t hash) {
    return (double)(int64_t)(hash >> 11) * 0x1p-53;
}

/* In [1, largest], and of either sign. */
static double whole_number(uint64_t hash, double largest) {
    const int64_t size = 1 + (int64_t)(unit_of(hash) * largest);
    return (double)(size * (1 - 2 * (int64_t)(hash & 1)));
}

static void fill_operand(const ls_tensor *wide, const ls_lines *lines, const recipe *how,
                         uint64_t seed) {
    double *x = wide->data;
    const int64_t count = ls_elements(&wide->type), k = lines->length;
    for (int64_t i = 0; i < count; i++)
        x[i] = whole_number(ls_hash_word(seed, (uint64_t)i), how->largest) * how->unit;
    for (int64_t line = 0; count > 0 && line < lines->count; line++) {
        double *entries = x + ls_line_start(lines, line);
        /* Line 0 keeps its last term, and each further line the terms one place on. */
        for (int64_t i = 0; how->spacing > 1 && i < k; i++)
            if ((k - 1 - i + line) % how->spacing != 0)
                entries[i * lines->stride] = 0;
        uint64_t hash = ls_hash_word(~seed, (uint64_t)line);
        for (int i = 0; how->spike > 0 && i < SPIKES; i++) {
            hash = ls_hash_word(hash, 1);
            double *entry = &entries[(int64_t)(hash % (uint64_t)k) * lines->stride];
            *entry = copysign(how->spike + 2 * floor(unit_of(hash) * how->spike / 2) + 1, *entry);
        }
    }
}

/* Chooses entries that fill the operands' significands, while the sizes of each element's terms add
 * up to no more than the device's sums hold exactly. Returns whether the two recipes differ in
 * kind, so that each operand needs a turn with each. */
static bool choose_recipes(const ls_liberties *liberties, ls_dtype dtype, double k,
                           recipe recipes[2]) {
    const bool narrow_sums =
        ls_is_half(dtype) && (liberties->half_accumulator || liberties->half_split_k);
    const double room = ldexp(1, narrow_sums ? ls_precision(dtype)
                                             : ls_precision(ls_compute_dtype(dtype)) - SPARE_BITS);
    const bool tf32 = dtype == LS_F32 && liberties->tf32;
    if (!ls_is_half(dtype) && !tf32 && LARGEST_FILLER * k <= room / 2) {
        recipes[0] = (recipe){LARGEST_FILLER, 1, 1, room / (4 * SPIKES)};
        recipes[1] = (recipe){1, 1, 1};
        return true;
    }
    const double widest = ldexp(1, ls_precision(tf32 ? LS_F16 : dtype)) - 1;
    /* The unit keeps an f16 result in range. */
    recipes[0] = recipes[1] = (recipe){fmax(1, fmin(widest, floor(sqrt(room / k)))), 1.0 / 16, 1};
    recipes[0].spacing = (int64_t)ceil(k / room);
    return false;
}

/* The sums must be exact both in the FP8 adder, over its span, and in f32, after the scales of
 * blocks have made some of them four times as large. */
static void choose_fp8_recipes(const ls_liberties *liberties, const ls_op_call *call, double k,
                               recipe recipes[2]) {
    const bool has_blocks = call->attrs.ints[LS_SCALED_LINES];
    double per_term = ldexp(1, ls_precision(LS_F32) - SPARE_BITS - 2 * has_blocks) / k;
    if (liberties->fp8_sum_bits) {
        const double span = fmin(has_blocks ? fmin(k, LS_FP8_BLOCK) : k,
                                 liberties->fp8_sum_span ? liberties->fp8_sum_span : k);
        per_term = fmin(per_term, ldexp(1, liberties->fp8_sum_bits) / span);
    }
    for (int operand = 0; operand < 2; operand++) {
        const double widest = ldexp(1, ls_precision(call->inputs[operand].type.dtype)) - 1;
        recipes[operand] = (recipe){fmax(1, fmin(widest, floor(sqrt(per_term)))), 1, 1};
    }
    recipes[0].spacing = (int64_t)ceil(1 / per_term);
}

/* Zeroed f64 tensors of the same shapes. */
static ls_tensor *widened(ls_op_check *check, const ls_tensor *tensors, int count) {
    ls_tensor types[LS_MAX_RANKS];
    for (int i = 0; i < count; i++) {
        types[i] = tensors[i];
        types[i].type.dtype = LS_F64;
    }
    return ls_tensors_like(types, count, &check->arena, check->error);
}

static ls_tensor *narrowed(ls_op_check *check, const ls_tensor *wide, const ls_tensor *models,
                           int count) {
    ls_tensor *tensors = ls_tensors_like(models, count, &check->arena, check->error);
    for (int i = 0; tensors && i < count; i++)
        ls_encode(tensors[i].data, tensors[i].type.dtype, wide[i].data, ls_elements(&wide[i].type));
    return tensors;
}

/* The sign of a zero is left to the audit. */
static int64_t first_other_value(const ls_tensor *got, const ls_tensor *want) {
    int64_t index = ls_first_difference(got, want);
    const int64_t count = ls_elements(&got->type);
    while (index >= 0 && index < count && ls_tensor_get(got, index) == ls_tensor_get(want, index))
        index++;
    return index < count ? index : -1;
}

/* `call` has the probe's numbers, and their one right result. */
static bool try_call(ls_op_check *check, const ls_op_call *call) {
    ls_op_call seen;
    if (!ls_try_call(check, call, &seen))
        return false;
    seen.inputs = call->inputs; /* those of absent members too */
    for (int i = 0; i < call->n_outputs; i++) {
        const ls_tensor *got = &seen.outputs[i], *want = &call->outputs[i];
        const int64_t index = ls_is_absent(call, i) ? -1 : first_other_value(got, want);
        if (index >= 0)
            return ls_blame_output(check, &seen, &(ls_finding){"output", i, got, want, index},
                                   "is wrong on numbers whose sums are exact in any order");
    }
    return true;
}

/* `wide_inputs` are the probe's numbers in f64, where their sums are exact too. */
static bool try_numbers(ls_op_check *check, const ls_op_call *model, const ls_tensor *wide_inputs) {
    ls_op_call wide = *model, call = *model;
    wide.inputs = wide_inputs;
    wide.outputs = widened(check, model->outputs, model->n_outputs);
    if (!wide.outputs || !ls_evaluate_call(&wide, &(ls_evaluation){LS_NEAREST}, check->error))
        return false;
    call.inputs = narrowed(check, wide.inputs, model->inputs, model->n_inputs);
    call.outputs = narrowed(check, wide.outputs, model->outputs, model->n_outputs);
    return call.inputs && call.outputs && try_call(check, &call);
}

void ls_fill_inverses(const ls_tensor *inverses, int exponent, uint64_t seed) {
    const uint64_t varies = inverses->type.ndim > 0;
    for (int64_t i = 0, count = ls_elements(&inverses->type); i < count; i++)
        ((float *)inverses->data)[i] =
            ldexpf(1, exponent + (int)(ls_hash_word(seed, (uint64_t)i) & varies));
}

bool ls_fill_probe(const ls_liberties *liberties, const ls_op_call *matmul, const ls_tensor wide[2],
                   uint64_t seed, int turn) {
    const ls_lines lines[2] = {ls_operand_lines(matmul, 0), ls_operand_lines(matmul, 1)};
    recipe recipes[2];
    const double k = fmax((double)lines[0].length, 1);
    bool swaps = false;
    if (ls_is_scaled_matmul(matmul))
        choose_fp8_recipes(liberties, matmul, k, recipes);
    else
        swaps = choose_recipes(liberties, matmul->inputs[0].type.dtype, k, recipes);
    for (int operand = 0; operand < 2; operand++)
        fill_operand(&wide[operand], &lines[operand], &recipes[operand ^ turn],
                     ls_hash_word(seed, (uint64_t)turn * 2 + (uint64_t)operand));
    return swaps;
}

static bool probe_matmul(ls_op_check *check, const ls_op_call *model, uint64_t seed) {
    const ls_tensor *wide = widened(check, model->inputs, 2);
    for (int turn = 0, last = 0; wide && turn <= last; turn++) {
        last = ls_fill_probe(&check->device->liberties, model, wide, seed, turn);
        if (!try_numbers(check, model, wide))
            return false;
    }
    return wide;
}

/* The scales keep an f16 result in range. */
static bool probe_scaled_matmul(ls_op_check *check, const ls_op_call *model, uint64_t seed) {
    const ls_tensor *wide = widened(check, model->inputs, model->n_inputs);
    if (!wide)
        return false;
    ls_fill_probe(&check->device->liberties, model, wide, seed, 0);
    ls_op_call call = *model;
    call.inputs = narrowed(check, wide, model->inputs, model->n_inputs);
    call.outputs = ls_tensors_like(model->outputs, 1, &check->arena, check->error);
    if (!call.inputs || !call.outputs)
        return false;
    ls_fill_inverses(&call.inputs[2], -3, seed + 2);
    ls_fill_inverses(&call.inputs[3], -5, seed + 3);
    return ls_evaluate_call(&call, &(ls_evaluation){LS_NEAREST}, check->error) &&
           try_call(check, &call);
}

/* A collective may round to its own dtype after every addition. */
static bool probe_collective(ls_op_check *check, const ls_op_call *model, uint64_t seed) {
    const ls_dtype dtype = model->inputs[0].type.dtype;
    const double largest =
        floor(ldexp(1, ls_precision(ls_is_float(dtype) ? dtype : LS_F64)) / model->n_inputs);
    const ls_tensor *wide = widened(check, model->inputs, model->n_inputs);
    for (int member = 0; wide && member < model->n_inputs; member++) {
        double *x = wide[member].data;
        const int64_t count = ls_elements(&wide[member].type);
        seed = ls_hash_word(seed, 1);
        for (int64_t i = 0; i < count; i++) {
            const uint64_t hash = ls_hash_word(seed, (uint64_t)i);
            x[i] = dtype == LS_U8 ? (double)(hash & 1) : whole_number(hash, largest);
        }
    }
    return wide && try_numbers(check, model, wide);
}

bool ls_probe(ls_op_check *check, const ls_op_call *model, uint64_t seed) {
    if (ls_is_scaled_matmul(model))
        return probe_scaled_matmul(check, model, seed);
    return ls_is_collective(model) ? probe_collective(check, model, seed)
                                   : probe_matmul(check, model, seed);
}

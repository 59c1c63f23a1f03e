/* Known patterns of wrong outputs. A matmul's liberties are not guessed from its errors: each is
 * shown by an experiment, on the same shapes, that only that liberty fails. */
#include "harness/audit/hint.h"

#include "harness/audit/adder.h"
#include "harness/audit/observe.h"

#include <math.h>
#include <string.h>

enum {
    LARGEST_BLOCK = 32, /* of terms that a tensor core adds before it rounds */
    FEW_SPLITS = 8,
    ENOUGH_FOR_A_FACTOR = 3, /* elements that share it */
};

typedef struct {
    ls_op_check check; /* an own one: what goes wrong in an experiment is not reported */
    const ls_op_call *seen;
    const ls_finding *site;
} hint_search;

static bool is_poison(const ls_tensor *tensor, int64_t index) {
    const size_t size = ls_dtype_size(tensor->type.dtype);
    const unsigned char *bytes = (const unsigned char *)tensor->data + (size_t)index * size;
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != LS_POISON)
            return false;
    return true;
}

/* Truncation leaves about half of the inexact results one step nearer to zero, and moves none the
 * other way. Errors from before the rounding may add a few exceptions. */
static bool is_truncated(const hint_search *self) {
    const ls_finding *site = self->site;
    const ls_dtype dtype = site->got->type.dtype;
    int64_t non_zero = 0, inward = 0, other = 0;
    for (int64_t i = 0; ls_is_float(dtype) && i < ls_elements(&site->got->type); i++) {
        const double got = ls_tensor_get(site->got, i), want = ls_tensor_get(site->want, i);
        if (!isfinite(want))
            continue;
        non_zero += want != 0;
        if (fabs(got) < fabs(want) && fabs(got - want) == ls_ulp(dtype, got))
            inward++;
        else
            other += got != want;
    }
    const int64_t least = strcmp(self->seen->def->name, "cast") == 0 ? 1 : 3;
    return inward >= least && 16 * inward >= non_zero && 16 * other <= inward;
}

static bool is_flushed(hint_search *self) {
    ls_liberties liberties = self->check.device->liberties;
    if (liberties.flushes_subnormals || self->check.judge != LS_JUDGE_AUDIT)
        return false;
    liberties.flushes_subnormals = true;
    ls_evaluation evaluation = {LS_AUDIT, &liberties};
    return ls_evaluate_call(self->seen, &evaluation, self->check.error) && evaluation.n_wrong == 0;
}

typedef struct {
    int64_t position;
    double value;
} term;

/* What the device makes of a sum of these terms and zeros, at the wrong element. NaN on an error.
 */
static double sum_on_device(hint_search *self, const term *terms, int count) {
    ls_op_check *check = &self->check;
    ls_op_call call = *self->seen, seen;
    call.inputs = ls_tensors_like(call.inputs, 2, &check->arena, check->error);
    for (int operand = 0; call.inputs && operand < 2; operand++) {
        const ls_lines lines = ls_operand_lines(&call, operand);
        for (int64_t line = 0; line < lines.count; line++)
            for (int i = 0; i < count; i++)
                ls_tensor_set(&call.inputs[operand],
                              ls_line_start(&lines, line) + terms[i].position * lines.stride,
                              operand ? 1 : terms[i].value);
    }
    const double sum = call.inputs && ls_try_call(check, &call, &seen)
                           ? ls_tensor_get(&seen.outputs[0], self->site->index)
                           : NAN;
    ls_arena_free(&check->arena);
    return sum;
}

/* 4096 + 1 - 4096 comes to 0 if the sum is rounded to 16 bits before the last term joins it. */
static const char *find_narrow_sums(hint_search *self, int64_t k) {
    for (int64_t reach = 2; k > 2 && reach < 2 * k; reach *= 2) {
        const int64_t last = reach < k ? reach : k - 1;
        if (sum_on_device(self, (term[]){{0, 4096}, {1, 1}, {last, -4096}}, 3) != 0)
            continue;
        if (reach > LARGEST_BLOCK || (reach > 2 && reach * FEW_SPLITS >= k))
            return "partial sums are rounded to 16 bits, as in a 16-bit split-K; a device that "
                   "means this declares half_split_k";
        return "the running sum is kept in a 16-bit accumulator; a device that means this "
               "declares half_accumulator";
    }
    return NULL;
}

static const char *find_matmul_liberty(hint_search *self) {
    const ls_liberties *liberties = &self->check.device->liberties;
    const ls_dtype dtype = self->site->got->type.dtype;
    const int64_t k = ls_operand_lines(self->seen, 0).length;
    if (k == 0 || sum_on_device(self, &(term){0, 1}, 1) != 1)
        return NULL;
    if (sum_on_device(self, &(term){k - 1, 1}, 1) == 0)
        return "the tail of the sum is dropped: its last term does not reach the result";
    if (dtype == LS_F32 && !liberties->tf32 &&
        sum_on_device(self, &(term){0, 1 + 0x1p-12}, 1) == 1 &&
        sum_on_device(self, &(term){0, 1 + 0x1p-10}, 1) > 1)
        return "f32 inputs are cut to 10 fraction bits, which is TF32; a device that means this "
               "declares tf32";
    if (ls_is_half(dtype) && !liberties->half_accumulator && !liberties->half_split_k)
        return find_narrow_sums(self, k);
    return NULL;
}

/* The factor by which elements [first, first + count) are wrong, or NaN if no one factor explains
 * most of their error, both in total and element by element. */
static double common_factor(const ls_finding *site, int64_t first, int64_t count) {
    double along = 0, squares = 0, misfit = 0;
    for (int64_t i = first; i < first + count; i++) {
        const double got = ls_tensor_get(site->got, i), want = ls_tensor_get(site->want, i);
        along += isfinite(want) ? got * want : 0;
        squares += isfinite(want) ? want * want : 0;
    }
    const double factor = along / squares, tolerance = fabs(factor - 1) / 2;
    int64_t non_zero = 0, fitting = 0;
    for (int64_t i = first; i < first + count; i++) {
        const double got = ls_tensor_get(site->got, i), want = ls_tensor_get(site->want, i);
        const double rest = isfinite(want) ? got - factor * want : 0;
        misfit += rest * rest;
        non_zero += isfinite(want) && want != 0;
        fitting += isfinite(want) && fabs(rest) < tolerance * fabs(want);
    }
    const bool fits = non_zero >= ENOUGH_FOR_A_FACTOR && 4 * fitting >= 3 * non_zero &&
                      misfit <= tolerance * tolerance * squares;
    return fits ? factor : NAN;
}

static void find_factor(const ls_finding *site, char *hint, size_t size) {
    const ls_type *type = &site->got->type;
    if (!ls_is_float(type->dtype) || type->ndim == 0)
        return;
    const int64_t n = type->shape[type->ndim - 1], row = site->index / n;
    const double of_all = common_factor(site, 0, ls_elements(type));
    const double factor = isnan(of_all) ? common_factor(site, row * n, n) : of_all;
    if (isnan(factor))
        return;
    char where[32] = "the whole tensor";
    if (isnan(of_all))
        snprintf(where, sizeof where, "row %lld", (long long)row);
    const int digits = 3 + (int)fmax(0, -floor(log10(fabs(factor - 1))));
    if (factor == 0)
        snprintf(hint, size, "%s is zero", where);
    else
        snprintf(hint, size, "%s is wrong by a constant factor of %.*g", where, digits, factor);
}

static const char *find_pattern(hint_search *self) {
    if (is_poison(self->site->got, self->site->index))
        return "the element was never written: it still holds the poison that was put there";
    const char *liberty = ls_is_matmul(self->seen) ? find_matmul_liberty(self) : NULL;
    if (liberty)
        return liberty;
    if (is_flushed(self))
        return "subnormal numbers are flushed to zero; a device that means this declares "
               "flushes_subnormals";
    if (is_truncated(self))
        return "a truncating cast: results are rounded toward zero, not to nearest";
    return NULL;
}

static bool find_narrow_adder(hint_search *self, char *hint, size_t size) {
    const ls_dtype dtype = self->seen->inputs[0].type.dtype;
    ls_adder adder;
    const bool found = ls_measure_adder(&self->check, dtype, &adder) && adder.bits >= 0 &&
                       !ls_declares_adder(&self->check.device->liberties, dtype, adder);
    ls_arena_free(&self->check.arena);
    if (!found)
        return false;
    char words[96];
    ls_describe_adder(adder, words, sizeof words);
    snprintf(hint, size,
             "the adder %s; a device that means this declares fp8_sum_bits and fp8_sum_span",
             words);
    return true;
}

bool ls_blame_output(ls_op_check *check, const ls_op_call *seen, const ls_finding *site,
                     const char *problem) {
    if (check->failure.failed)
        return true;
    if (!ls_blame(check, seen, site, problem))
        return false;
    ls_error ignored;
    hint_search self = {{check->device, NULL, check->judge, .error = &ignored}, seen, site};
    if (ls_is_scaled_matmul(seen) &&
        find_narrow_adder(&self, check->failure.hint, sizeof check->failure.hint))
        return true;
    const char *hint = find_pattern(&self);
    if (hint)
        snprintf(check->failure.hint, sizeof check->failure.hint, "%s", hint);
    else
        find_factor(site, check->failure.hint, sizeof check->failure.hint);
    return true;
}

/* Known patterns of wrong outputs. A matmul's habits are not guessed from its errors: each is shown
 * by an experiment, on the same shapes, that only that habit fails. */
#include "harness/judge/blame.h"
#include "harness/judge/probe.h"

#include <math.h>
#include <string.h>

enum {
    LARGEST_BLOCK = 32, /* of terms that a tensor core adds before it rounds */
    FEW_SPLITS = 8,
};

typedef struct {
    ls_bench bench; /* an own one: what goes wrong in an experiment is not reported */
    const ls_work *seen;
    const ls_finding *site;
} inquiry;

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
static bool is_truncated(const inquiry *self) {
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

static bool is_flushed(inquiry *self) {
    ls_liberties liberties = self->bench.device->liberties;
    if (liberties.flushes_subnormals || self->bench.judge != LS_JUDGE_AUDIT)
        return false;
    liberties.flushes_subnormals = true;
    ls_evaluation evaluation = {LS_AUDIT, &liberties};
    return ls_evaluate_work(self->seen, &evaluation, self->bench.error) && evaluation.n_wrong == 0;
}

typedef struct {
    int64_t position;
    double value;
} term;

/* What the device makes of a sum of these terms and zeros, at the wrong element. NaN on an error.
 */
static double sum_on_device(inquiry *self, const term *terms, int count) {
    ls_bench *bench = &self->bench;
    ls_work work = *self->seen, seen;
    work.inputs = ls_tensors_like(work.inputs, 2, &bench->arena, bench->error);
    for (int operand = 0; work.inputs && operand < 2; operand++) {
        const ls_lines lines = ls_operand_lines(&work, operand);
        for (int64_t line = 0; line < lines.count; line++)
            for (int i = 0; i < count; i++)
                ls_tensor_set(&work.inputs[operand],
                              ls_line_start(&lines, line) + terms[i].position * lines.stride,
                              operand ? 1 : terms[i].value);
    }
    const double sum = work.inputs && ls_try_work(bench, &work, &seen)
                           ? ls_tensor_get(&seen.outputs[0], self->site->index)
                           : NAN;
    ls_arena_free(&bench->arena);
    return sum;
}

/* 4096 + 1 - 4096 comes to 0 if the sum is rounded to 16 bits before the last term joins it. */
static const char *find_narrow_sums(inquiry *self, int64_t k) {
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

static const char *find_matmul_habit(inquiry *self) {
    const ls_liberties *liberties = &self->bench.device->liberties;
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

static const char *find_pattern(inquiry *self) {
    if (is_poison(self->site->got, self->site->index))
        return "the element was never written: it still holds the poison that was put there";
    const char *habit = ls_is_matmul(self->seen) ? find_matmul_habit(self) : NULL;
    if (habit)
        return habit;
    if (is_flushed(self))
        return "subnormal numbers are flushed to zero; a device that means this declares "
               "flushes_subnormals";
    if (is_truncated(self))
        return "a truncating cast: results are rounded toward zero, not to nearest";
    return NULL;
}

const char *ls_find_hint(const ls_bench *bench, const ls_work *seen, const ls_finding *site) {
    ls_error ignored;
    inquiry self = {{bench->device, NULL, bench->judge, .error = &ignored}, seen, site};
    return find_pattern(&self);
}

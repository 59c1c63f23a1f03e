/* Where exact values meet an output: rounded into it, perturbed into it, or held against it.
 *
 * A device computes a number within the slack of the exact value, and rounds it once. So the audit
 * allows the slack plus half an ULP, taken at the larger of the two numbers in case they lie on
 * either side of a power of two. A tile is first tried in vector code, which can only accept; NaN,
 * infinities, flushed results and errors all go to the loop that looks at each element. */
#include "reference/ops/kernel.h"

#include "reference/number/format.h"
#include "reference/number/random.h"

#include <string.h>

void ls_note_peak(ls_evaluation *tally, ls_dtype dtype, double size) {
    /* An infinity that is exact, as in an attention mask, is no overflow. Nor is saturation. */
    double peak = isfinite(size) && dtype != LS_E4M3 ? size / ls_largest(dtype) : 0;
    if (peak > tally->peak)
        tally->peak = peak;
}

LS_VECTORISED static double largest_finite_size(const double *values, int64_t count) {
    int64_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++) {
        int64_t size = ls_bits(values[i]) & INT64_MAX;
        size = ls_select(size < LS_EXPONENT_MASK, size, 0);
        largest = size > largest ? size : largest;
    }
    return ls_from_bits(largest);
}

double ls_largest_finite_size(const double *values, int64_t count) {
    return largest_finite_size(values, count);
}

/* A number in [0, 1) from 24 of a hash's bits. Bits from 0 decide a rounding, from 32 noise. */
LS_INLINE double chance(uint64_t hash, int lowest) {
    return ls_from_bits(ls_power_bits(0) | (int64_t)(hash >> lowest & 0xffffff) << 28) - 1;
}

double ls_round_at_random(const ls_kernel *kernel, ls_dtype dtype, double x) {
    uint64_t hash = ls_hash_word(kernel->salt, (uint64_t)ls_bits(x));
    return ls_round_stochastic(dtype, x, chance(hash, 0));
}

/* `slack` may be NULL. Equal values err alike in an exact op, and mostly in others too. But a
 * kernel may take another path at the edge of a tile, so under half of all salts their places
 * count. */
LS_VECTORISED static void perturb_tile(uint64_t salt, ls_dtype dtype, int64_t first, int64_t count,
                                       const double *values, const double *slack, double *to) {
    static const double no_slack[LS_TILE];
    const double *widths = slack ? slack : no_slack;
    const int64_t is_narrow = dtype != LS_F64; /* else the rounding is worked out and not used */
    const ls_format format = ls_format_of(is_narrow ? dtype : LS_F32);
    const uint64_t places = slack && salt & 1 ? UINT64_MAX : 0;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        uint64_t hash =
            ls_hash_word(salt + ((uint64_t)(first + i) & places), (uint64_t)ls_bits(values[i]));
        int64_t width = ls_bits(widths[i]) & INT64_MAX;
        double noisy = values[i] + ls_from_bits(width) * (2 * chance(hash, 32) - 1);
        int64_t has_noise = (width > 0) & (width < LS_EXPONENT_MASK);
        double x = ls_from_bits(ls_select(has_noise, ls_bits(noisy), ls_bits(values[i])));
        double rounded = ls_round_by_chance(format, x, chance(hash, 0));
        to[i] = ls_from_bits(ls_select(is_narrow, ls_bits(rounded), ls_bits(x)));
    }
}

static void err_near_zero(const ls_kernel *kernel, int64_t count, const double *values,
                          const double *slack, double *perturbed) {
    const double least = ls_smallest_normal(kernel->compute);
    for (int64_t i = 0; i < count; i++) {
        const double size = fabs(values[i]);
        if (kernel->loses_small_results && size <= fabs(slack[i]) + least && isfinite(slack[i]))
            perturbed[i] = copysign(0, values[i]);
        else if (!kernel->loses_small_results && size * kernel->unit < least)
            perturbed[i] =
                copysign(fabs(perturbed[i]) + least * chance(kernel->salt, 8), values[i]);
    }
}

LS_VECTORISED static bool any_is_negative(const double *slack, int64_t count) {
    int64_t found = 0;
#pragma omp simd reduction(| : found)
    for (int64_t i = 0; i < count; i++)
        found |= slack[i] < 0;
    return found;
}

static void flush_tile(ls_dtype dtype, int64_t count, double *values) {
    const double smallest = ls_is_float(dtype) ? ls_smallest_normal(dtype) : 0;
    for (int64_t i = 0; i < count; i++)
        values[i] = fabs(values[i]) < smallest ? copysign(0, values[i]) : values[i];
}

static bool is_flushed(const ls_kernel *kernel, ls_dtype dtype, double got, double size) {
    return got == 0 && kernel->liberties.flushes_subnormals && size < ls_smallest_normal(dtype);
}

/* These two return the element's error over its bound. */
static double hold_exactly(const ls_kernel *kernel, ls_dtype dtype, ls_element *element) {
    double exact = element->want, got = element->got, want = ls_round(dtype, exact);
    element->want = want;
    if ((got == want && !signbit(got) == !signbit(want)) || (isnan(got) && isnan(want)))
        return 0;
    return exact != 0 && is_flushed(kernel, dtype, got, fabs(exact)) ? 0 : INFINITY;
}

/* Every op may end on a few operations, or a function, whose results underflow. */
static double least_slack(const ls_kernel *kernel) {
    return (2 + kernel->liberties.ulps) * kernel->underflow;
}

static double hold_to_bound(const ls_kernel *kernel, ls_dtype dtype, ls_element *element,
                            double slack) {
    double got = element->got, want = element->want;
    if (got == want || (isnan(got) && isnan(want)) || slack == LS_UNBOUNDED ||
        (slack < 0 && !isfinite(got)))
        return 0;
    if (!isfinite(want))
        return INFINITY;
    slack = (isnan(slack) ? 0 : fabs(slack)) + least_slack(kernel);
    element->bound =
        ls_last_rounding(ls_format_of(dtype), isfinite(got) ? got : want, want) + slack;
    if (isinf(got))
        return ls_round(dtype, want + copysign(slack, got)) == got ? 0 : INFINITY;
    if (isnan(got))
        return INFINITY;
    double error = fabs(got - want);
    if (error <= element->bound)
        return isinf(error) ? 0 : error / element->bound;
    if (is_flushed(kernel, dtype, got, fabs(want) - slack))
        return 0;
    return fmax(error / element->bound, nextafter(1, 2));
}

static void record(ls_task *task, int output, ls_element element, double share) {
    const ls_kernel *kernel = task->kernel;
    if (kernel->passed) {
        unsigned char *passed = &kernel->passed[output][element.index];
        if (*passed)
            return;
        *passed = share <= 1;
    }
    if (share <= 1) {
        task->tally.share = share > task->tally.share ? share : task->tally.share;
        return;
    }
    *(kernel->def->flags & LS_OP_COLLECTIVE ? &element.member : &element.output) = output;
    ls_merge_tally(&task->tally, &(ls_evaluation){.share = share, .n_wrong = 1, .first = element});
}

/* The largest of a tile's errors over their bounds. Above 1 or NaN, each element needs a look. */
LS_VECTORISED static double largest_plain_share(ls_dtype dtype, int64_t count, const double *got,
                                                const double *want, const double *slack,
                                                double least) {
    const ls_format format = ls_format_of(dtype);
    int64_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++) {
        double bound = ls_last_rounding(format, got[i], want[i]) + (fabs(slack[i]) + least);
        int64_t share = ls_bits((got[i] - want[i]) / bound) & INT64_MAX;
        largest = share > largest ? share : largest;
    }
    return ls_from_bits(largest);
}

/* Rounding is monotonic, so the ends of the slack round to the ends of the range. */
void ls_note_range(const ls_kernel *kernel, int64_t first, int64_t count, const double *values,
                   const double *slack) {
    const ls_dtype dtype = kernel->outputs[0].type.dtype;
    for (int64_t i = 0; i < count; i++) {
        const double reach = slack ? fabs(slack[i]) + least_slack(kernel) : 0;
        kernel->least[first + i] = ls_round(dtype, values[i] - reach);
        kernel->greatest[first + i] = ls_round(dtype, values[i] + reach);
    }
}

static void audit(ls_task *task, int output, int64_t first, int64_t count, const double *values,
                  const double *slack) {
    const ls_kernel *kernel = task->kernel;
    ls_dtype dtype = kernel->outputs[output].type.dtype;
    const void *stored = ls_address(&kernel->outputs[output], first);
    double got[LS_TILE];
    if (kernel->least && output == 0)
        ls_note_range(kernel, first, count, values, slack);
    if (!slack && !kernel->passed) {
        ls_encode(got, dtype, values, count);
        if (memcmp(got, stored, (size_t)count * ls_dtype_size(dtype)) == 0)
            return;
    }
    ls_decode(got, stored, dtype, count);
    if (slack && !kernel->passed) {
        double share = largest_plain_share(dtype, count, got, values, slack, least_slack(kernel));
        if (share <= 1) {
            task->tally.share = fmax(task->tally.share, share);
            return;
        }
    }
    for (int64_t i = 0; i < count; i++) {
        ls_element element = {.index = first + i, .got = got[i], .want = values[i]};
        double share = slack ? hold_to_bound(kernel, dtype, &element, slack[i])
                             : hold_exactly(kernel, dtype, &element);
        record(task, output, element, share);
    }
}

void ls_store(ls_task *task, int output, int64_t first, int64_t count, const double *values,
              const double *slack) {
    const ls_kernel *kernel = task->kernel;
    const ls_tensor *tensor = &kernel->outputs[output];
    ls_dtype dtype = tensor->type.dtype;
    for (int64_t done = 0; done < count; done += LS_TILE) {
        int64_t length = ls_block_length(count, done, LS_TILE);
        const double *part = values + done, *part_slack = slack ? slack + done : NULL;
        double perturbed[LS_TILE];
        if (kernel->mode == LS_AUDIT) {
            audit(task, output, first + done, length, part, part_slack);
            continue;
        }
        ls_note_peak(&task->tally, dtype, ls_largest_finite_size(part, length));
        if (kernel->mode == LS_PERTURBED) {
            perturb_tile(kernel->salt, dtype, first + done, length, part, part_slack, perturbed);
            if (slack && kernel->underflow > 0)
                err_near_zero(kernel, length, part, part_slack, perturbed);
            part = perturbed;
            task->tally.may_overflow |= slack && any_is_negative(part_slack, length);
            if (kernel->flush == LS_FLUSH_ALL)
                flush_tile(dtype, length, perturbed);
        }
        ls_encode(ls_address(tensor, first + done), dtype, part, length);
    }
}

void ls_store_bits(ls_task *task, int output, int64_t first, int64_t count, const void *from) {
    const ls_kernel *kernel = task->kernel;
    const ls_tensor *tensor = &kernel->outputs[output];
    ls_dtype dtype = tensor->type.dtype;
    size_t size = ls_dtype_size(dtype);
    if (count == 0)
        return;
    char *to = ls_address(tensor, first);
    if (kernel->mode != LS_AUDIT) {
        memcpy(to, from, (size_t)count * size);
        return;
    }
    if (memcmp(to, from, (size_t)count * size) == 0)
        return;
    for (int64_t i = 0; i < count; i++) {
        const char *got = to + (size_t)i * size, *want = (const char *)from + (size_t)i * size;
        if (memcmp(got, want, size) == 0)
            continue;
        ls_element element = {.index = first + i};
        ls_decode(&element.got, got, dtype, 1);
        ls_decode(&element.want, want, dtype, 1);
        double share = ls_is_float(dtype) ? hold_exactly(kernel, dtype, &element) : INFINITY;
        record(task, output, element, share);
    }
}

void ls_store_zeros(ls_task *task, int output, int64_t first, int64_t count) {
    static const int64_t zeros[LS_TILE];
    for (int64_t done = 0; done < count; done += LS_TILE)
        ls_store_bits(task, output, first + done, ls_block_length(count, done, LS_TILE), zeros);
}

void ls_store_scalar(ls_kernel *kernel, int output, double value, const double *slack) {
    ls_task task = {.kernel = kernel};
    ls_store(&task, output, 0, 1, &value, slack);
    ls_merge_tally(&kernel->tally, &task.tally);
}

void ls_store_integer(ls_kernel *kernel, int output, int64_t value) {
    ls_task task = {.kernel = kernel};
    ls_store_bits(&task, output, 0, 1, &value);
    ls_merge_tally(&kernel->tally, &task.tally);
}

/* Where exact values meet an output: rounded into it, perturbed into it, or held against it. */
#include "reference/ops/kernel.h"

#include "reference/number/random.h"

#include <string.h>

void ls_note_peak(ls_evaluation *tally, ls_dtype dtype, double size) {
    /* An infinity that is exact, as in an attention mask, is no overflow. */
    double peak = isfinite(size) ? size / ls_largest(dtype) : 0;
    if (peak > tally->peak)
        tally->peak = peak;
}

static double largest_finite_size(const double *values, int64_t count) {
    double largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++) {
        double size = fabs(values[i]);
        size = size < INFINITY ? size : 0;
        largest = size > largest ? size : largest;
    }
    return largest;
}

/* The low half of a value's hash decides its rounding, and the high half its noise. */
static uint64_t hash_value(const ls_kernel *kernel, double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return ls_hash_word(kernel->salt, bits);
}

double ls_round_at_random(const ls_kernel *kernel, ls_dtype dtype, double x) {
    return ls_round_stochastic(dtype, x, ls_random_unit((uint32_t)hash_value(kernel, x)));
}

static void perturb(const ls_kernel *kernel, ls_dtype dtype, int64_t count, const double *values,
                    const double *slack, double *to) {
    for (int64_t i = 0; i < count; i++) {
        double x = values[i];
        uint64_t hash = hash_value(kernel, x);
        if (slack && slack[i] != 0 && isfinite(slack[i]))
            x += fabs(slack[i]) * (2 * ls_random_unit((uint32_t)(hash >> 32)) - 1);
        to[i] = ls_round_stochastic(dtype, x, ls_random_unit((uint32_t)hash));
    }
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

static double hold_to_bound(const ls_kernel *kernel, ls_dtype dtype, ls_element *element,
                            double slack) {
    double got = element->got, want = element->want;
    if (got == want || (isnan(got) && isnan(want)) || slack == LS_UNBOUNDED ||
        (slack < 0 && !isfinite(got)))
        return 0;
    if (!isfinite(want))
        return INFINITY;
    /* Every op may end on a few operations, or a function, whose results underflow. */
    slack = (isnan(slack) ? 0 : fabs(slack)) + (2 + kernel->liberties.ulps) * kernel->underflow;
    double size = fabs(isfinite(got) && fabs(got) > fabs(want) ? got : want);
    /* In f64 the reference's value has been rounded as well. */
    double ulps = dtype == LS_F64 ? 1 : 0.5, largest = ls_largest(dtype);
    element->bound = ulps * ls_ulp(dtype, size < largest ? size : largest) + slack;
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

static void audit(ls_task *task, int output, int64_t first, int64_t count, const double *values,
                  const double *slack) {
    const ls_kernel *kernel = task->kernel;
    ls_dtype dtype = kernel->outputs[output].type.dtype;
    double got[LS_TILE];
    ls_decode(got, ls_address(&kernel->outputs[output], first), dtype, count);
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
        ls_note_peak(&task->tally, dtype, largest_finite_size(part, length));
        if (kernel->mode == LS_PERTURBED) {
            perturb(kernel, dtype, length, part, part_slack, perturbed);
            part = perturbed;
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

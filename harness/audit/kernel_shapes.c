/* Kernels change their algorithm with the size, and their bugs sit at the changes: a tail that is
 * dropped once rows are split into blocks, an index that wraps. No list of shapes foresees where a
 * device changes, so the sweep gives each axis lengths from every octave: one that is aligned, one
 * just past an aligned one, and an odd one. The other axes stay short, which keeps the cost near
 * that of the longest call. Whatever rule picks an algorithm from one length, each of its ranges
 * that spans an octave is then met in all three ways, on every seed. */
#include "harness/audit/kernel_shapes.h"

#include "reference/number/random.h"

#include <inttypes.h>
#include <math.h>

enum {
    ALL_INPUTS = (1 << LS_MAX_SAMPLE_INPUTS) - 1,
    SMALL = 1 << 9,         /* elements up to which other axes grow, and every setting is tried */
    LONGEST_MASK = 1 << 18, /* past the largest vocabularies */
    COSTLY = 1 << 18,       /* from here, lengths come from the start of their octave */
    MATMUL_K = 2,
    MIXED_SHAPES = 8,
};

static int64_t draw_below(ls_kernel_test *test, int64_t limit) {
    test->seed = ls_hash_word(test->seed, 2);
    return (int64_t)(test->seed % (uint64_t)limit);
}

/* Bits: the inputs that hold the op's rows, and its ids. An infinite gain or upstream gradient
 * would leave nothing to see in the rows. */
static unsigned main_inputs(const ls_sample *sample) {
    int64_t most = 0;
    for (int i = 0; i < sample->n_inputs; i++)
        if (ls_elements(&sample->inputs[i].type) > most)
            most = ls_elements(&sample->inputs[i].type);
    unsigned inputs = ALL_INPUTS;
    for (int i = 0; i < sample->n_inputs; i++)
        if (ls_takes_any_value(&sample->inputs[i]) && ls_elements(&sample->inputs[i].type) < most)
            inputs &= ~(1U << i);
    return inputs;
}

static bool try_some(ls_kernel_test *test, const int64_t *lengths, ls_drawing drawing, int most,
                     const ls_sample **last) {
    ls_samples samples;
    ls_arena_free(&test->arena);
    bool ok = ls_list_kernel(test, lengths, &samples);
    const int64_t first = ok && samples.count > 0 ? draw_below(test, samples.count) : 0;
    for (int i = 0; ok && i < samples.count && i < most; i++) {
        const ls_sample *sample = &samples.items[(first + i) % samples.count];
        if (drawing.patterned && drawing.pattern != LS_PATTERN_LOUD_END)
            drawing.patterned = main_inputs(sample);
        ok = ls_try_sample(test, sample, drawing);
        if (last)
            *last = sample;
    }
    return ok;
}

bool ls_try_lengths(ls_kernel_test *test, const int64_t lengths[LS_SAMPLE_AXES], ls_drawing drawing,
                    int most) {
    const ls_sample *sample = NULL;
    if (!try_some(test, lengths, drawing, most, &sample))
        return false;
    const ls_type *largest = sample ? &sample->outputs.types[0] : NULL;
    for (int i = 0; sample && i < sample->n_inputs; i++)
        if (ls_elements(&sample->inputs[i].type) > ls_elements(largest))
            largest = &sample->inputs[i].type;
    if (largest)
        snprintf(test->verdict.ran, sizeof test->verdict.ran, "%s on %s%s%s", test->name,
                 ls_type_text(largest).text, drawing.patterned ? ", with the pattern " : "",
                 drawing.patterned ? ls_pattern_names[drawing.pattern] : "");
    return true;
}

static bool try_pattern(ls_kernel_test *test, const ls_sample *sample, ls_pattern pattern) {
    int takers = 0;
    bool ok = true;
    for (int i = 0; ok && i < sample->n_inputs; i++) {
        if (!ls_takes_pattern(&sample->inputs[i], pattern))
            continue;
        takers++;
        ok = ls_try_sample(test, sample, (ls_drawing){.patterned = 1U << i, pattern});
    }
    const bool several = takers > 1 || (takers > 0 && test->def->flags & LS_OP_COLLECTIVE);
    return ok &&
           (!several ||
            ls_try_sample(test, sample, (ls_drawing){.patterned = main_inputs(sample), pattern}));
}

bool ls_try_patterns(ls_kernel_test *test) {
    static const int64_t rows[LS_SAMPLE_AXES] = {LS_PATTERN_ROWS, 131, 3, 1};
    static const int64_t one_axis[LS_SAMPLE_AXES] = {131, 1, 1, 1};
    ls_samples samples;
    bool ok = ls_list_kernel(test, rows, &samples) &&
              (samples.count > 0 || ls_list_kernel(test, one_axis, &samples));
    for (int i = 0; ok && i < samples.count; i++)
        for (ls_pattern pattern = 0; ok && pattern < LS_PATTERNS; pattern++)
            ok = try_pattern(test, &samples.items[i], pattern);
    return ok;
}

typedef struct {
    ls_kernel_test *test;
    int64_t beside;
    int axes[LS_SAMPLE_AXES], n_axes; /* those that the kernel has */
} sweep;

int ls_find_axes(ls_kernel_test *test, int axes[LS_SAMPLE_AXES]) {
    int count = 0;
    for (int axis = 0; axis < LS_SAMPLE_AXES; axis++) {
        int64_t lengths[LS_SAMPLE_AXES] = {2, 2, 2, 2};
        lengths[axis] = 1009; /* which no fixed shape has */
        ls_samples samples;
        if (!ls_list_kernel(test, lengths, &samples))
            return -1;
        if (samples.count > 0)
            axes[count++] = axis;
    }
    return count;
}

/* The other axes take turns to grow, for as long as the call stays small. */
static bool try_length(const sweep *self, int axis, int64_t length, ls_drawing drawing) {
    int64_t lengths[LS_SAMPLE_AXES] = {1, 1, 1, 1}, others = 1;
    const int64_t most = SMALL / length > self->beside ? SMALL / length : self->beside;
    lengths[axis] = length;
    const int64_t start = draw_below(self->test, self->n_axes);
    const int64_t turns = self->n_axes * (1 + draw_below(self->test, 8));
    for (int64_t turn = start; turn < start + turns; turn++) {
        int64_t *other = &lengths[self->axes[turn % self->n_axes]];
        if (other != &lengths[axis] && others / *other * (*other + 1) <= most) {
            others = others / *other * (*other + 1);
            ++*other;
        }
    }
    drawing.short_sums = length > SMALL && axis != MATMUL_K;
    const bool masked = drawing.patterned && drawing.pattern == LS_PATTERN_MASK;
    return try_some(self->test, lengths, drawing, length <= SMALL / 8 ? 4 : masked ? 2 : 1, NULL);
}

static bool try_octave(const sweep *self, int axis, int64_t low, int64_t longest) {
    const ls_drawing plain = {0}, loud = {.patterned = ALL_INPUTS, LS_PATTERN_LOUD_END};
    const ls_drawing masked = {.patterned = ALL_INPUTS, LS_PATTERN_MASK};
    const bool is_last = 2 * low > longest;
    const int64_t span = is_last ? 1 : low < COSTLY ? low : low / 16;
    const int64_t quarter = low < 4 ? 1 : low / 4;
    const int64_t aligned = low + draw_below(self->test, span) / quarter * quarter;
    const int64_t odd = (low + draw_below(self->test, span)) | 1;
    return try_length(self, axis, aligned, plain) && try_length(self, axis, low + 1, loud) &&
           (is_last || try_length(self, axis, odd, plain)) &&
           (axis != 1 || low > LONGEST_MASK || try_length(self, axis, odd, masked));
}

/* Some rules look at two lengths. These shapes share out up to `elements` among all the axes. */
static bool try_mixed(const sweep *self, double elements) {
    double shares[LS_SAMPLE_AXES], sum = 0;
    for (int i = 0; i < self->n_axes; i++)
        sum += shares[i] = (double)(1 + draw_below(self->test, 16));
    int64_t lengths[LS_SAMPLE_AXES] = {1, 1, 1, 1};
    for (int i = 0; i < self->n_axes; i++) {
        const int64_t low = INT64_C(1) << (int)(log2(elements) * shares[i] / sum);
        const int64_t extras[] = {0, 1, draw_below(self->test, low)};
        lengths[self->axes[i]] = low + extras[draw_below(self->test, LS_LENGTH(extras))];
    }
    return try_some(self->test, lengths, (ls_drawing){0}, 1, NULL);
}

bool ls_try_sweep(ls_kernel_test *test, int64_t longest, int64_t beside) {
    sweep self = {test, beside};
    self.n_axes = ls_find_axes(test, self.axes);
    bool ok = self.n_axes >= 0;
    int64_t low = 1;
    for (; ok && low <= longest; low *= 2)
        for (int i = 0; ok && i < self.n_axes; i++)
            ok = try_octave(&self, self.axes[i], low, longest);
    for (int i = 0; ok && self.n_axes > 1 && i < MIXED_SHAPES; i++)
        ok = try_mixed(&self, fmax(1, ldexp((double)longest, -(i / 2))));
    snprintf(test->verdict.ran, sizeof test->verdict.ran,
             "%d calls of %s, with each of %d lengths up to %" PRId64, test->n_calls, test->name,
             self.n_axes, low / 2 + 1);
    return ok;
}

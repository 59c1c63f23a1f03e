#include "reference/ops/data_kinds.h"

#include "reference/number/random.h"

#include <math.h>

static const struct {
    const char *name;
    ls_data_kind other_factor;
} kinds[LS_DATA_KINDS] = {
    [LS_DATA_NORMAL] = {"normal", LS_DATA_NORMAL},
    [LS_DATA_HEAVY_TAILED] = {"heavy-tailed", LS_DATA_HEAVY_TAILED},
    [LS_DATA_POSITIVE] = {"positive", LS_DATA_POSITIVE},
    [LS_DATA_EQUAL] = {"equal", LS_DATA_EQUAL},
    [LS_DATA_ONE_LARGE] = {"one-large", LS_DATA_POSITIVE},
    [LS_DATA_HALVES] = {"halves", LS_DATA_POSITIVE},
    [LS_DATA_ALTERNATING] = {"alternating", LS_DATA_POSITIVE},
};

const char *ls_data_kind_name(ls_data_kind kind) {
    return kinds[kind].name;
}

ls_data_kind ls_other_factor(ls_data_kind kind) {
    return kinds[kind].other_factor;
}

/* In (0, 1]. */
static double uniform(uint64_t hash) {
    return (double)(int64_t)((hash >> 40) + 1) * 0x1p-24;
}

/* Nearly normal, and never 0: the sum of eight uniform numbers needs no libm, whose bits vary. */
static double normal(uint64_t hash) {
    const uint64_t more = ls_hash_word(hash, 1);
    int64_t sum = 0;
    for (int shift = 0; shift < 64; shift += 16)
        sum += (int64_t)((hash >> shift & 0xffff) + (more >> shift & 0xffff));
    return ((double)(sum - 4 * INT64_C(0xffff)) + 0.5) * (sqrt(1.5) / 0x10000);
}

static double term(ls_data_kind kind, uint64_t seed, int64_t index, int64_t count) {
    if (kind == LS_DATA_EQUAL)
        return 0.5 + uniform(seed);
    const uint64_t hash = ls_hash_word(seed, (uint64_t)index);
    const double x = normal(hash);
    if (kind == LS_DATA_HEAVY_TAILED)
        return x / sqrt(uniform(ls_hash_word(hash, 2)));
    if (kind == LS_DATA_NORMAL || kind == LS_DATA_ONE_LARGE)
        return x;
    const int is_negative = (kind == LS_DATA_HALVES && index >= count / 2) ||
                            (kind == LS_DATA_ALTERNATING && index % 2 == 1);
    return is_negative ? -fabs(x) : fabs(x);
}

void ls_fill_data(double *x, int64_t stride, int64_t count, ls_data_kind kind, uint64_t seed) {
    seed = ls_hash_word(seed, kind);
    for (int64_t i = 0; i < count; i++)
        x[i * stride] = term(kind, seed, i, count);
    if (kind == LS_DATA_ONE_LARGE && count > 0)
        x[(int64_t)(seed % (uint64_t)count) * stride] =
            fmin(32 * sqrt((double)count), 0x1p14) * (1 + uniform(seed));
}

#include "kernels/cpu/tests/orders.h"

#include "reference/number/random.h"
#include "reference/number/round.h"
#include "reference/ops/kernel.h"

#include <stdlib.h>

const order orders[] = {
    {"in order", 1, 1},
    {"backwards", 1, 1, .backwards = true},
    {"2 lanes", 1, 2},
    {"16 lanes", 1, 16},
    {"split in 3", 3, 1},
    {"split in 8, 8 lanes", 8, 8},
    {"a grid of 768 threads", 1, 768},
    {"blocks of 4096", -4096, 1},
    {"16 lanes of 4096", -65536, 16},
    {"pairwise", -2, 1},
    {"Kahan", 1, 1, .compensated = true},
    {"truncating", 1, 1, .truncates = true},
    {"truncating, split in 2", 2, 1, .truncates = true},
    {"truncating, 2 lanes", 1, 2, .truncates = true},
};
const int n_orders = LS_LENGTH(orders);

static float add_toward_zero(float a, float b) {
    const double exact = (double)a + b;
    const float nearest = (float)exact;
    return fabsf(nearest) > fabs(exact) ? nextafterf(nearest, 0) : nearest;
}

static float add_chain(const order *how, const float *terms, int64_t stride, int64_t count) {
    float sum = 0, lost = 0;
    for (int64_t i = 0; i < count; i++) {
        const float term = terms[(how->backwards ? count - 1 - i : i) * stride] - lost;
        const float next = how->truncates ? add_toward_zero(sum, term) : sum + term;
        lost = how->compensated ? (next - sum) - term : 0;
        sum = next;
    }
    return sum;
}

static int64_t piece_length(const order *how, int64_t count) {
    return how->pieces < 0 ? -how->pieces : ls_blocks(count, how->pieces);
}

/* The sum of chains [from, to), numbered by piece and then by lane. */
// NOLINTNEXTLINE(misc-no-recursion)
static float add_chains(const order *how, const float *terms, int64_t count, int64_t from,
                        int64_t to) {
    if (to - from > 1)
        return add_chains(how, terms, count, from, (from + to) / 2) +
               add_chains(how, terms, count, (from + to) / 2, to);
    const int64_t piece = piece_length(how, count), first = from / how->lanes * piece;
    const int64_t lane = from % how->lanes, length = ls_block_length(count, first, piece);
    return lane < length ? add_chain(how, terms + first + lane, how->lanes,
                                     ls_blocks(length - lane, how->lanes))
                         : 0;
}

float add_in_order(const order *how, const float *terms, int64_t count) {
    return add_chains(how, terms, count, 0,
                      ls_blocks(count, piece_length(how, count)) * how->lanes);
}

int64_t longest_chain(const order *how, int64_t count) {
    return how->compensated ? 1 : ls_blocks(piece_length(how, count), how->lanes);
}

void fill_lines(const ls_tensor *matrix, bool columns, ls_data_kind kind, uint64_t seed,
                bool alike) {
    const int64_t count = ls_elements(&matrix->type), width = matrix->type.shape[1];
    const int64_t lines = columns ? width : count / width, length = count / lines;
    double *x = malloc((size_t)count * sizeof *x);
    ck_assert_ptr_nonnull(x);
    for (int64_t line = 0; line < lines; line++)
        ls_fill_data(x + (columns ? line : line * width), columns ? width : 1, length, kind,
                     ls_hash_word(seed, alike ? 0 : (uint64_t)line));
    for (int64_t i = 0; i < count; i++)
        x[i] /= 16;
    ls_encode(matrix->data, matrix->type.dtype, x, count);
    free(x);
}

bool is_soak(void) {
    return getenv("LOCKSTEP_TEST_LONG") != NULL;
}

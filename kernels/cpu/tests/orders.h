/* The orders in which real libraries add f32 numbers, and the settings of the long-sum tests. */
#ifndef LS_CPU_TESTS_ORDERS_H
#define LS_CPU_TESTS_ORDERS_H

#include "reference/ops/data_kinds.h"
#include "reference/ops/tests/trial.h"

typedef struct {
    const char *name;
    int64_t pieces; /* that are summed apart; if negative, the length of each */
    int64_t lanes;  /* within a piece */
    bool backwards, compensated, truncates;
} order;

extern const order orders[];
extern const int n_orders;

/* Pieces and lanes are joined pairwise. */
float add_in_order(const order *how, const float *terms, int64_t count);
/* The most terms that it adds one after another, uncompensated. */
int64_t longest_chain(const order *how, int64_t count);

/* Fills each line of a matrix with its own data, or with `alike` all with the same, times 1/16 so
 * that long sums fit f16. */
void fill_lines(const ls_tensor *matrix, bool columns, ls_data_kind kind, uint64_t seed,
                bool alike);

/* With LOCKSTEP_TEST_LONG set, the tests try more lengths and seeds and print what they used. */
bool is_soak(void);

#endif
